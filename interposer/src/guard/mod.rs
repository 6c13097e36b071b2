//! Under `--guard`: tells the registration caches of the releases that they have missed.
//!
//! This calls into the caches' hooks, so it runs only where the program itself could release
//! memory: outside the tracker, and outside the MPI library and the GPU driver.
//! The CUDA hooks have the repairs that go through that driver.

mod placeholders;

use pinwatch_trace::{Pinner, Span};
use pinwatch_tracker::Delivery;

use crate::dispatch::{Import, invoke};
use crate::host::HINTS;
use crate::os::thread::{Scoped, Thread};
use crate::os::{arch, elf, options};
use crate::session;

static MUNMAP: Import = Import::new("munmap");
/// Where each set of hooks announces a release, by [`pinwatch_trace::Hooks`].
static ANNOUNCERS: [Import; 2] =
    [Import::new("opal_mem_hooks_release_hook"), Import::new("ucm_vm_munmap")];

pub fn forget_addresses() {
    ANNOUNCERS.iter().chain([&MUNMAP]).for_each(Import::forget);
}

/// For the hooks of calls that may release memory. One that comes from inside another release
/// may come from a cache's own hook, which holds its lock.
#[inline]
pub fn after_release() {
    let is_outermost =
        |it: &Thread| !it.is_in_library() && !it.releasing.get() && !it.telling.get();
    if HINTS.is_repair_due(Pinner::Network) && is_outermost(Thread::current()) {
        tell_caches();
    }
}

/// For the hooks of MPI calls, just before or after the real call.
#[inline]
pub fn around_transfer() {
    if HINTS.is_repair_due(Pinner::Network) {
        tell_caches();
    }
}

/// For the hooks of calls that map memory at the address that the program names.
#[inline]
pub fn before_mapping_at(span: Span) {
    if options::guards() {
        session::record(|tracker| {
            placeholders::remove(&tracker.give_back_addresses(span).unwrap_or_default())
        });
    }
}

#[cold]
fn tell_caches() {
    let notices = session::record(|tracker| {
        let (notices, unneeded) = tracker.notices()?;
        placeholders::remove(&unneeded);
        Some(notices)
    });
    for notice in notices.flatten().unwrap_or_default() {
        let delivery = announce(notice.span);
        session::record(|tracker| tracker.delivered(notice, delivery, placeholders::place));
    }
}

/// What [`announce`] would come to, without troubling any cache.
pub fn try_hooks() -> Delivery {
    let is_hooked = is_munmap_hooked() || ANNOUNCERS.iter().any(|it| it.address().is_some());
    Delivery { is_hooked, ..Delivery::default() }
}

/// A `munmap` of an odd address: the hooks hear it, and then the kernel refuses it. Open MPI ends
/// the job if a release begins at the very start of a registration in use, which this never does.
fn announce(span: Span) -> Delivery {
    let (thread, start) = (Thread::current(), span.start as usize | 1);
    let arguments = [start, (span.end as usize).saturating_sub(start).max(1), 1];
    let _telling = Scoped::set(&thread.telling, true);
    thread.reached.set([false; 2]);
    thread.preserving_errno(|| {
        // SAFETY: the address is not that of a page, so nothing is unmapped.
        unsafe { MUNMAP.succeeds(arguments) };
        // Whoever patches libc last displaces the others' hooks, but their caches still listen.
        for (hooks, announcer) in ANNOUNCERS.iter().enumerate() {
            if let Some(function) = announcer.address().filter(|_| !thread.reached.get()[hooks]) {
                // SAFETY: both take an address and a length. Open MPI's also takes whether the
                // allocator may be running, which it may.
                unsafe { invoke(function, arguments) };
            }
        }
    });
    Delivery { reached: thread.reached.get(), is_hooked: is_munmap_hooked() }
}

/// Whether a library has overwritten libc's function, or stands in front of it.
fn is_munmap_hooked() -> bool {
    MUNMAP.address().is_some_and(|munmap| {
        let is_libcs =
            elf::with_object_at(munmap, |it| it.symbol("gnu_get_libc_version").is_some());
        // SAFETY: it is the address of a function.
        is_libcs != Some(true) || unsafe { arch::begins_with_jump(munmap) }
    })
}

//! Opens the trace at the first MPI or CUDA call or registration, and again in a forked child.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use pinwatch_trace::{DEFAULT_DIRECTORY, Stop, facts};
use pinwatch_tracker::Options;

use super::{ACTIVE, DORMANT, HEADER, LOCK, STATE, STOPPED, TRACKER, Tracker};
use super::{alarms, early, endings, flush, flusher, identity, is_active, locked, modules};
use crate::host::storage::Storage;
use crate::host::{Process, monitor, signals, watch, witness};
use crate::os::thread::Thread;
use crate::os::{arena, descriptors, options, side_stack, sys, warning};

/// CUDA's small pinned blocks share the pages of one unit of this size.
const PINNED_UNIT: u64 = 2 << 20;

/// The process whose trace this is, or that this one was forked from.
pub(super) static OWNER: AtomicU32 = AtomicU32::new(0);

#[cold]
pub fn start() {
    if !arena::reserve() {
        STATE.store(STOPPED, Relaxed);
        return warning::print(
            "pinwatch: warning: no address space to trace in. The job runs on untraced.\n",
        );
    }
    let _ = side_stack::run(|| {
        install_handlers();
        monitor::look_for_obstacles();
    });
    locked(0, |shared| {
        if STATE.load(Relaxed) == DORMANT {
            *shared = without_cancellation(open_trace).map_or(std::ptr::null_mut(), Box::into_raw);
            STATE.store(if shared.is_null() { STOPPED } else { ACTIVE }, Relaxed);
        }
    });
    modules::refresh_modules();
    early::hand_over();
    if is_active() {
        signals::take_fatal();
    }
}

fn install_handlers() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.swap(true, Relaxed) {
        std::panic::set_hook(Box::new(|_| side_stack::abandon(Stop::Panic)));
        endings::listen_for_exit();
        // SAFETY: the handlers are functions of a library that is never unloaded.
        unsafe {
            libc::pthread_atfork(
                Some(witness::note_fork),
                Some(witness::note_fork),
                Some(in_forked_child),
            )
        };
    }
}

fn open_trace() -> Option<Box<Tracker>> {
    let directory = std::env::var_os("PINWATCH_DIR").filter(|directory| !directory.is_empty());
    let directory = directory.map_or(PathBuf::from(DEFAULT_DIRECTORY), PathBuf::from);
    options::read();
    let (host, pid) = (sys::text_of(&sys::system_names().nodename), std::process::id());
    let parent = Some(OWNER.swap(pid, Relaxed)).filter(|&parent| parent != 0);
    let storage = Storage::create(&directory, &format!("{}.{pid}", host.replace('/', "_")))
        .inspect_err(|error| {
            warning::warn(&format!("cannot write a trace in {directory:?}: {error}"), true)
        })
        .ok()?;
    HEADER.store(storage.base(), Relaxed);
    let options = Options {
        page: sys::page(),
        verified_messages: options::verified_messages(),
        guard_bound: options::guards().then(options::guard_bound),
        measures: options::measures(),
        watches_accesses: options::watches_accesses(),
        witnesses: witness::budget(),
        pinned_unit: PINNED_UNIT,
    };
    let mut tracker = Box::new(Tracker::new(Process::new(), storage, pid, options));
    identity::describe_process(&mut tracker, &host, parent);
    alarms::prepare(&mut tracker, directory);
    if !tracker.ring().memory().is_mapped() {
        tracker.fact(facts::UNMAPPED, "");
        monitor::allows_threads().then(flusher::start);
    }
    flush(&mut tracker);
    Some(tracker)
}

/// Opening files through libc would act on a pending cancellation while the lock is held.
fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, before: *mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    let mut before = 0;
    // SAFETY: `before` is writable, and the state is restored to what it was.
    unsafe {
        pthread_setcancelstate(DISABLE, &mut before);
        let result = work();
        pthread_setcancelstate(before, &mut before);
        result
    }
}

/// The child must not write to its parent's trace. It gets its own if it calls MPI or CUDA.
///
/// # Safety
/// It must be the first thing to run in a forked child.
pub unsafe extern "C" fn in_forked_child() {
    // SAFETY: this is the only thread. The tracker may be half updated, so it is not dropped.
    unsafe { *TRACKER.0.get() = std::ptr::null_mut() };
    STATE.store(DORMANT, Relaxed);
    LOCK.0.reset();
    side_stack::reset();
    Thread::current().forget_id();
    watch::reset();
    signals::give_back_all();
    descriptors::close_all();
    monitor::reset();
    modules::forget();
}

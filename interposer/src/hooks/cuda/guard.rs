//! Under `--guard`: the repairs that go through the driver.
//!
//! A release may happen inside an allocator or a callback, where the driver must not be called.
//! So its registration is ended at the start of the next driver call, before that can use it.

use std::sync::atomic::{AtomicBool, Ordering::*};

use pinwatch_trace::{Pinner, Remedy, Span};
use pinwatch_tracker::{NewBlock, Outlived};

use super::contexts;
use crate::dispatch::{Call, Import, invoke};
use crate::host::HINTS;
use crate::os::sys;
use crate::os::thread::{Scoped, Thread};
use crate::{guard, session};

const ERROR_DEINITIALIZED: i32 = 4;
const ERROR_CONTEXT_IS_DESTROYED: i32 = 709;
/// How long a thread waits for another's repair, in naps of 100 µs.
const NAPS: u32 = 100_000;

static UNREGISTER: Import = Import::new("cuMemHostUnregister");
static REGISTER: Import = Import::new("cuMemHostRegister_v2");
static FREE: Import = Import::new("cuMemFreeHost");
static SET_CONTEXT: Import = Import::new("cuCtxSetCurrent");
static SYNCHRONIZE: Import = Import::new("cuCtxSynchronize");
pub static IMPORTS: &[&Import] = &[&UNREGISTER, &REGISTER, &FREE, &SET_CONTEXT, &SYNCHRONIZE];

/// A second thread would end a registration that the program has made anew in between.
static IS_REPAIRING: AtomicBool = AtomicBool::new(false);

/// Before a call that copies or registers `spans`. A witness may show them to be stale only now.
pub fn before_use(call: &Call, spans: impl Iterator<Item = Span>) {
    session::observe(call.name(), |tracker, seen| {
        spans.for_each(|span| tracker.before_gpu_use(seen, span))
    });
    end_outlived_registrations();
}

#[inline]
pub fn end_outlived_registrations() {
    let thread = Thread::current();
    if HINTS.is_repair_due(Pinner::GpuDriver) && !thread.repairing.get() && !thread.is_in_driver() {
        let _repairing = Scoped::set(&thread.repairing, true);
        thread.preserving_errno(end_in_turn);
    }
}

#[cold]
fn end_in_turn() {
    let mut naps = 0..NAPS;
    while IS_REPAIRING.swap(true, Acquire) {
        let Some(_) = naps.next() else { return };
        sys::nap(100);
    }
    for outlived in
        session::record(|it| it.outlived_gpu_registrations()).flatten().unwrap_or_default()
    {
        let (error, renewed) = in_context(outlived.context, || end(outlived));
        let remedy = match error {
            0 if renewed => Some(Remedy::Renewed),
            0 => Some(Remedy::Unregistered),
            ERROR_DEINITIALIZED | ERROR_CONTEXT_IS_DESTROYED => None,
            _ => Some(Remedy::Refused),
        };
        session::record(|tracker| tracker.gpu_repair_made(outlived, remedy, error));
    }
    IS_REPAIRING.store(false, Release);
}

/// Returns the driver's error, and whether the address is registered again.
fn end(Outlived { span, renewal, .. }: Outlived) -> (i32, bool) {
    let (start, length) = (span.start as usize, span.len() as usize);
    let unregister = UNREGISTER.address();
    // SAFETY: the functions take an address; and an address, a length and flags. Neither writes there.
    unsafe {
        let error = unregister.map_or(super::ERROR_NOT_FOUND, |it| invoke(it, [start])) as i32;
        let renew = |flags: u32| REGISTER.succeeds([start, length, flags as usize]);
        (error, error == 0 && renewal.is_some_and(renew))
    }
}

fn in_context<R>(context: u64, work: impl FnOnce() -> R) -> R {
    let current = contexts::current();
    // SAFETY: the function takes a context, or null. The tracker forgets those that have ended.
    let set = |context: u64| unsafe { SET_CONTEXT.succeeds([context as usize]) };
    let has_switched = context != 0 && context != current && set(context);
    let result = work();
    if has_switched {
        set(current);
    }
    result
}

/// Before the program frees the pinned `block`, if that is known. Returns whether to put that off.
pub fn keeps(call: &Call, block: Option<NewBlock>) -> bool {
    let again = call.word(0);
    for unneeded in
        session::record(|it| it.take_unneeded_blocks(again)).flatten().unwrap_or_default()
    {
        // SAFETY: the program has freed this block, and the driver has not been told yet.
        unsafe { FREE.succeeds([unneeded.start as usize]) };
    }
    let Some(block) = block else { return false };
    let hooks = guard::try_hooks();
    let is_kept = session::observe(call.name(), |it, seen| it.keep_block(seen, block, hooks))
        .flatten()
        == Some(true);
    if is_kept {
        // SAFETY: takes no arguments. The program may rely on the wait that a free brings.
        unsafe { SYNCHRONIZE.succeeds([]) };
    }
    is_kept
}

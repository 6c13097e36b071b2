//! Contexts. When one ends, its pinned blocks and registrations end with no call of their own.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pinwatch_trace::Chance;
use pinwatch_tracker::Wait;

use super::{
    Finished, accesses, arguments, checksums, driver_hooks, lifetime_call, lookup, made, markers,
    on_success, readback,
};
use crate::dispatch::{Call, Import};
use crate::host::monitor::Obstacle;
use crate::os::sys;
use crate::os::thread::Thread;
use crate::session;

static VERSION: Import = Import::new("cuDriverGetVersion");
static GET_CURRENT: Import = Import::new("cuCtxGetCurrent");
static PRIMARY_STATE: Import = Import::new("cuDevicePrimaryCtxGetState");
static DEVICE_COUNT: Import = Import::new("cuDeviceGetCount");
static DEVICE_ATTRIBUTE: Import = Import::new("cuDeviceGetAttribute");
pub static IMPORTS: &[&Import] =
    &[&VERSION, &GET_CURRENT, &PRIMARY_STATE, &DEVICE_COUNT, &DEVICE_ATTRIBUTE];

const PAGEABLE_MEMORY_ACCESS: usize = 88;
const SYNC_MEMOPS: u32 = 0x80;

/// Each device's primary context.
static PRIMARY: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
static HAS_GREEN_CONTEXTS: AtomicBool = AtomicBool::new(false);

driver_hooks! {
    "cuInit" [""] => initialize,
    "cuCtxCreate" ["_v2"] => |call| create(call, 1),
    "cuCtxCreate" ["_v3"] => |call| create(call, 3),
    "cuCtxCreate" ["_v4"] => |call| create(call, 2),
    "cuCtxFromGreenCtx" [""] => |call| on_success(call, |_, _| HAS_GREEN_CONTEXTS.store(true, Relaxed)),
    "cuCtxSetFlags" [""] => |call| set_flags(call, current(), 0),
    "cuDevicePrimaryCtxSetFlags" ["", "_v2"] => |call| set_flags(call, primary(call), 1),
    "cuCtxDestroy" ["", "_v2"] => |call| tearing_down(call, |finished| ended(finished, call.word(0))),
    "cuDevicePrimaryCtxRetain" [""] => retain_primary,
    "cuDevicePrimaryCtxRelease" ["", "_v2"] => release_primary,
    "cuDevicePrimaryCtxReset" ["", "_v2"] => |call| tearing_down(call, |finished| ended(finished, primary(call))),
}

/// A kernel that reaches pageable memory would fault in a mapping that the monitor watches.
fn initialize(call: &mut Call) -> usize {
    let (result, mut count) = (call.forward(), 0i32);
    let is_confined = |device: i32| {
        let mut reaches = 1i32;
        let arguments =
            [sys::address_of_mut(&mut reaches), PAGEABLE_MEMORY_ACCESS, device as usize];
        // SAFETY: the function takes a pointer to an integer, an attribute and a device.
        unsafe { DEVICE_ATTRIBUTE.succeeds(arguments) && reaches == 0 }
    };
    // SAFETY: the function takes a pointer to an integer.
    let mut has_count = || unsafe { DEVICE_COUNT.succeeds([sys::address_of_mut(&mut count)]) };
    if result as i32 == 0 && !(has_count() && (0..count).all(is_confined)) {
        session::end_monitor(Obstacle::Gpu);
    }
    result
}

pub fn has_driver() -> bool {
    GET_CURRENT.address().is_some()
}

/// The calling thread's context, or zero.
pub fn current() -> u64 {
    let mut context = 0;
    // SAFETY: the function takes a pointer to a context handle.
    unsafe { GET_CURRENT.succeeds([sys::address_of_mut(&mut context)]) };
    context
}

/// The context by which the tracker groups streams. A green context's work is waited for with its
/// primary context's, so once there are any, no two are told apart.
#[inline]
pub fn of_streams(context: u64) -> u64 {
    if HAS_GREEN_CONTEXTS.load(Relaxed) { 0 } else { context }
}

/// How plain copies and memsets wait, once this thread has turned `SYNC_MEMOPS` on or off.
pub fn wait_of(is_on: bool) -> Wait {
    match Thread::current().mpi_call.get() {
        _ if !is_on => Wait::No,
        Some(_) => Wait::ByChance(Chance::LibrarySetting),
        None => Wait::Promised,
    }
}

fn note_flags(context: u64, flags: u32) {
    session::record(|it| {
        it.set_context_wait(of_streams(context), wait_of(flags & SYNC_MEMOPS != 0))
    });
}

fn set_flags(call: &Call, context: u64, flags: usize) -> usize {
    let result = call.forward();
    if result as i32 == 0 && context != 0 && session::begin() {
        note_flags(context, call.int(flags) as u32);
    }
    result
}

/// This starts the trace, so that a program which pins nothing still leaves one that says so.
fn create(call: &Call, flags: usize) -> usize {
    lifetime_call(call, |finished| {
        if finished.error == 0 {
            began(made(call), call.int(flags) as u32);
        }
    })
}

fn began(context: u64, flags: u32) {
    let mut version = 0;
    // SAFETY: the function takes a pointer to an integer.
    if unsafe { VERSION.succeeds([sys::address_of_mut::<i32>(&mut version)]) }
        && version > lookup::KNOWN_VERSION
    {
        session::record(|tracker| tracker.report(&lookup::NEWER_DRIVER));
    }
    note_flags(context, flags);
}

/// The flags of a device's primary context, and whether that is active.
fn primary_state(device: usize) -> Option<(u32, bool)> {
    let (mut flags, mut active) = (0u32, 1i32);
    let arguments = [device, sys::address_of_mut(&mut flags), sys::address_of_mut(&mut active)];
    // SAFETY: the function takes a device and pointers to two integers.
    unsafe { PRIMARY_STATE.succeeds(arguments) }.then_some((flags, active != 0))
}

fn primary(call: &Call) -> u64 {
    PRIMARY.get(call.int(0) as usize).map_or(0, |context| context.load(Relaxed))
}

fn tearing_down(call: &Call, after: impl FnOnce(&Finished)) -> usize {
    let mark = |is_on| session::record(|tracker| tracker.set_tearing_down(is_on));
    accesses::before_teardown(call);
    mark(true);
    let result = lifetime_call(call, after);
    mark(false);
    result
}

fn ended(finished: &Finished, context: u64) {
    if context != 0 {
        arguments::forget_kernels();
        finished.record_success(|tracker, seen| {
            tracker.gpu_context_ended(seen, context, finished.cutoff)
        });
        if finished.error == 0 {
            checksums::context_ended(context);
            markers::context_ended(context);
            readback::context_ended(context);
        }
    }
}

fn retain_primary(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        if let Some(primary) = PRIMARY.get(call.int(1) as usize).filter(|_| finished.error == 0) {
            // Later, the flags may be those that a library has set.
            if primary.swap(made(call), Relaxed) == 0 {
                began(made(call), primary_state(call.arguments[1]).map_or(0, |(flags, _)| flags));
            }
        }
    })
}

/// Only the last release ends the context, and libraries retain it by routes that are not seen.
fn release_primary(call: &mut Call) -> usize {
    tearing_down(call, |finished| {
        if finished.error == 0
            && primary_state(call.arguments[0]).is_some_and(|(_, is_active)| !is_active)
        {
            ended(finished, primary(call));
        }
    })
}

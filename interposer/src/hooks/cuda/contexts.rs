//! Contexts. When one ends, its pinned blocks and registrations end with no call of their own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Finished, driver_hooks, launches, lifetime_call};
use crate::dispatch::{Call, Import};
use crate::host::monitor::Obstacle;
use crate::os::sys;
use crate::session;

static GET_CURRENT: Import = Import::new("cuCtxGetCurrent");
static PRIMARY_STATE: Import = Import::new("cuDevicePrimaryCtxGetState");
static DEVICE_COUNT: Import = Import::new("cuDeviceGetCount");
static DEVICE_ATTRIBUTE: Import = Import::new("cuDeviceGetAttribute");
pub static IMPORTS: &[&Import] = &[&GET_CURRENT, &PRIMARY_STATE, &DEVICE_COUNT, &DEVICE_ATTRIBUTE];

const PAGEABLE_MEMORY_ACCESS: usize = 88;

/// Each device's primary context.
static PRIMARY: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

driver_hooks! {
    "cuInit" [""] => initialize,
    // Hooked so that a program that pins nothing still leaves a trace which says so.
    "cuCtxCreate" ["_v2", "_v3", "_v4"] => |call| lifetime_call(call, |_| {}),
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

/// The calling thread's context, or zero.
pub fn current() -> u64 {
    let mut context = 0;
    // SAFETY: the function takes a pointer to a context handle.
    unsafe { GET_CURRENT.succeeds([sys::address_of_mut(&mut context)]) };
    context
}

fn primary(call: &Call) -> u64 {
    PRIMARY.get(call.int(0) as usize).map_or(0, |context| context.load(Relaxed))
}

fn tearing_down(call: &Call, after: impl FnOnce(&Finished)) -> usize {
    let mark = |is_on| session::record(|tracker| tracker.set_tearing_down(is_on));
    mark(true);
    let result = lifetime_call(call, after);
    mark(false);
    result
}

fn ended(finished: &Finished, context: u64) {
    if context != 0 {
        launches::forget_kernels();
        finished.record_success(|tracker, seen| {
            tracker.gpu_context_ended(seen, context, finished.cutoff)
        });
    }
}

fn retain_primary(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        if let Some(primary) = PRIMARY.get(call.int(1) as usize).filter(|_| finished.error == 0) {
            // SAFETY: the call has just written the context there.
            primary.store(unsafe { call.pointee(0) }.unwrap_or(0), Relaxed);
        }
    })
}

/// Only the last release ends the context, and libraries retain it by routes that are not seen.
fn release_primary(call: &mut Call) -> usize {
    tearing_down(call, |finished| {
        let (mut flags, mut active) = (0u32, 1i32);
        let arguments =
            [call.arguments[0], sys::address_of_mut(&mut flags), sys::address_of_mut(&mut active)];
        // SAFETY: the function takes a device and pointers to two integers.
        if finished.error == 0 && unsafe { PRIMARY_STATE.succeeds(arguments) } && active == 0 {
            ended(finished, primary(call));
        }
    })
}

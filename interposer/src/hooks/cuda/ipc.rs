//! IPC handles of device memory.

use std::hash::BuildHasher;

use pinwatch_trace::Span;
use pinwatch_tracker::StreamEvent;
use rustc_hash::FxBuildHasher;

use super::{driver_hooks, lifetime_call, made};
use crate::dispatch::{Call, Import, entry};
use crate::os::sys;
use crate::session;

static ADDRESS_RANGE: Import = Import::new("cuMemGetAddressRange_v2");
pub static IMPORTS: &[&Import] = &[&ADDRESS_RANGE];

/// `CUipcMemHandle`.
type Handle = [usize; 8];

driver_hooks! {
    "cuIpcGetMemHandle" [""] => get_handle,
    "cuIpcOpenMemHandle" ["", "_v2"] => open,
    "cuIpcCloseMemHandle" [""] => close,
}

/// The trace must not hold the handle itself, which opens the memory.
fn token(handle: &[usize]) -> u64 {
    FxBuildHasher.hash_one(handle)
}

fn get_handle(call: &mut Call) -> usize {
    let result = call.forward();
    if session::begin() {
        session::observe(call.name(), |tracker, seen| match result as i32 {
            0 => {
                // SAFETY: the call has just written the handle there.
                if let Some(handle) = unsafe { call.pointee::<Handle>(0) } {
                    tracker.exported(seen, call.word(1), token(&handle));
                }
            }
            error => tracker.export_refused(seen, call.word(1), error),
        });
    }
    result
}

fn open(call: &mut Call) -> usize {
    // SAFETY: the second argument is the handle, which is passed by value.
    let token = token(&unsafe { entry::large_argument(call, 1) });
    lifetime_call(call, |finished| {
        let span = if finished.error == 0 { mapping_at(made(call)) } else { Span::default() };
        session::observe(call.name(), |tracker, seen| {
            tracker.imported(seen, span, token, finished.error)
        });
    })
}

fn mapping_at(address: u64) -> Span {
    let (mut start, mut length) = (address, 1u64);
    let arguments =
        [sys::address_of_mut(&mut start), sys::address_of_mut(&mut length), address as usize];
    // SAFETY: the function takes pointers to an address and a size, and an address.
    unsafe { ADDRESS_RANGE.succeeds(arguments) };
    Span::new(start, length)
}

fn close(call: &mut Call) -> usize {
    session::observe(call.name(), |tracker, seen| {
        tracker.stream(seen, StreamEvent::UnknownWait);
        tracker.import_closed(call.word(0));
    });
    call.forward()
}

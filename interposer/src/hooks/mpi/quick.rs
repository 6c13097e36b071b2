//! The calls that programs make by the million: plain sends and receives, and waits.
//!
//! Their exports come straight here and try the recorder's lane. Whatever that cannot do goes on
//! to the ordinary hook, which may open the lane for next time.

use arrayvec::ArrayVec;
use pinwatch_trace::Hold;

use super::Inside;
use super::abi::Abi;
use super::completion::{self, FEW, Requests};
use super::transfer::{self, Describe, caller};
use crate::hook::{Call, QuickCall};
use crate::recorder::{Outcome, Pass, Shortcut, Tickets, cutoff, wants_sizes};
use crate::thread::Thread;
use crate::{arch, guard, options, session, sys};

/// The position of a nonblocking call's request.
const REQUEST: usize = 6;

arch::quick_entry!(blocking, try_blocking);
arch::quick_entry!(nonblocking, try_nonblocking);
arch::quick_entry!(wait, try_wait);
arch::quick_entry!(wait_all, try_wait_all);

/// The first four arguments say all: address, count, datatype and peer.
#[inline(always)]
fn shortcut(binding: usize, return_address: usize, arguments: &[usize]) -> Shortcut {
    // The upper half of an `int` count may be garbage, which at worst hides the shortcut.
    let (address, count, datatype, peer) =
        (arguments[0], arguments[1], arguments[2], arguments[3] as i32);
    Shortcut { binding, return_address, address, count, datatype, peer }
}

#[inline(always)]
fn enter_lane(thread: &'static Thread, call: &QuickCall) -> Option<Pass> {
    let shortcut = shortcut(sys::address_of(call.binding), call.return_address, &call.arguments);
    if thread.mpi_call.get().is_some() {
        return None;
    }
    session::record_in_lane(
        thread,
        #[inline(always)]
        |recorder| recorder.enter_lane(&shortcut),
    )
}

#[inline(always)]
fn forward(thread: &'static Thread, call: &QuickCall, real: usize) -> usize {
    let here = 0u8;
    let _inside = Inside::enter(thread, call.binding.hook(), sys::address_of(&here));
    // SAFETY: `real` is the function that the program meant to call.
    unsafe { call.forward_to(real) }
}

#[inline(always)]
fn try_blocking(call: QuickCall) -> usize {
    let thread = Thread::current();
    let Some(real) = call.binding.known_real() else { return call.dispatch() };
    let Some(pass) = enter_lane(thread, &call) else { return call.dispatch() };
    let result = forward(thread, &call, real);
    if session::record_in_lane(thread, |recorder| recorder.finish_in_lane(pass)).is_none() {
        end_slowly(pass, None, result);
    }
    result
}

#[inline(always)]
fn try_nonblocking(call: QuickCall) -> usize {
    let thread = Thread::current();
    let Some((real, abi)) = call.binding.known_real().zip(Abi::known()) else {
        return call.dispatch();
    };
    let Some(pass) = enter_lane(thread, &call) else { return call.dispatch() };
    let result = forward(thread, &call, real);
    if result as i32 != 0 {
        end_slowly(pass, None, result);
        return result;
    }
    // SAFETY: the call has succeeded, so it has written a request there.
    let handle = unsafe { abi.handle_at(call.arguments[REQUEST], 0) };
    if session::record_in_lane(thread, |recorder| recorder.request_started_in_lane(pass, handle))
        .is_none()
    {
        end_slowly(pass, Some(handle), result);
    }
    result
}

#[cold]
fn end_slowly(pass: Pass, request: Option<usize>, result: usize) {
    session::record(|recorder| match request {
        Some(handle) => recorder.request_started(handle, pass.tickets()),
        None => recorder
            .finish_transfers(&pass.tickets(), Outcome { error: result as i32, received: None }),
    });
}

#[inline(always)]
fn try_wait(call: QuickCall) -> usize {
    wait_for(Requests::new(call.arguments[0], 1), call)
}

#[inline(always)]
fn try_wait_all(call: QuickCall) -> usize {
    wait_for(Requests::new(call.arguments[1], call.arguments[0] as i32), call)
}

#[inline(always)]
fn wait_for(requests: Requests, call: QuickCall) -> usize {
    let thread = Thread::current();
    let is_plain = session::is_active()
        && thread.mpi_call.get().is_none()
        && !wants_sizes()
        && options::allows_lane();
    let known = call.binding.known_real().zip(Abi::known());
    let Some((real, abi)) = known.filter(|_| is_plain && requests.count <= FEW) else {
        return call.dispatch();
    };
    let mut before = ArrayVec::<usize, FEW>::new();
    requests.handles(abi).for_each(|handle| _ = before.try_push(handle));
    let (cutoff, result) = (cutoff(), forward(thread, &call, real));
    match result as i32 {
        0 => completion::note_completed(thread, abi, &before, cutoff),
        error => completion::note_failure(abi, requests, &before, cutoff, error),
    }
    result
}

/// Begins a plain send or receive the ordinary way.
fn begin(call: &Call, abi: &Abi, hold: Hold, describe: Describe) -> Option<Tickets> {
    let buffers = transfer::buffers(call, abi, hold, describe);
    let (buffer, shortcut) = (
        buffers.first()?,
        shortcut(sys::address_of(call.binding), call.return_address, &call.arguments),
    );
    let ticket =
        session::record(|recorder| recorder.begin_repeatable(caller(call), buffer, shortcut));
    guard::around_transfer();
    Some(Tickets::from_iter([ticket??]))
}

/// The ordinary hook behind [`blocking`]. `status` is the position of a receive's status.
#[inline(never)]
pub fn blocking_slowly(
    call: &mut Call,
    abi: &Abi,
    status: Option<usize>,
    describe: Describe,
) -> usize {
    let Some(tickets) = begin(call, abi, Hold::Call, describe) else { return call.forward() };
    transfer::finish_after(call, abi, status, &tickets)
}

/// The ordinary hook behind [`nonblocking`].
#[inline(never)]
pub fn nonblocking_slowly(call: &mut Call, abi: &Abi, describe: Describe) -> usize {
    transfer::await_request(call, abi, REQUEST, begin(call, abi, Hold::Request, describe))
}

//! The ways in which a call that takes buffers begins and ends its use of them.

use pinwatch_trace::{Access, Hold};

use super::abi::Abi;
use super::arguments::Arguments;
use super::queries;
use crate::hook::Call;
use crate::recorder::{Buffers, Caller, Outcome, Recorder, Shortcut, Ticket, Tickets};
use crate::{session, sys};

/// Lists the buffers of a call. It may stop early, where an argument is not valid.
pub type Describe = fn(&mut Arguments) -> Option<()>;

/// Room for a status of any interface.
pub type Status = [u64; 4];

pub fn caller(call: &Call) -> Caller {
    Caller { name: call.name(), return_address: call.return_address }
}

fn buffers(call: &Call, abi: &Abi, hold: Hold, describe: Describe) -> Buffers {
    let mut arguments = Arguments::new(call, abi);
    describe(&mut arguments);
    for buffer in arguments.buffers.iter_mut().filter(|buffer| buffer.hold == Hold::Call) {
        // What the library may both read and write for a whole epoch is a window or the like.
        let is_exposed = hold == Hold::Epoch && buffer.access == Access::ReadWrite;
        buffer.hold = if is_exposed { Hold::Exposure } else { hold };
    }
    arguments.buffers
}

/// Recorded before the call, which may be the one that kills the job.
fn begin(call: &Call, abi: &Abi, hold: Hold, describe: Describe) -> Option<Tickets> {
    let buffers = buffers(call, abi, hold, describe);
    (!buffers.is_empty())
        .then(|| session::record(|recorder| recorder.begin_transfers(caller(call), &buffers)))?
}

/// As [`begin`], for a call whose first four arguments say all: address, count, datatype and peer.
#[inline(always)]
fn begin_single(call: &Call, abi: &Abi, hold: Hold, describe: Describe) -> Option<Ticket> {
    let shortcut = Shortcut {
        hook: sys::address_of(call.hook()),
        return_address: call.return_address,
        address: call.arguments[0],
        // The upper half of an `int` may be garbage, which at worst hides the shortcut.
        count: call.word(1) as i64,
        datatype: call.arguments[2],
        peer: call.int(3),
    };
    session::record(|recorder| recorder.repeat_transfer(&shortcut))?
        .or_else(|| begin_new(call, abi, hold, describe, &shortcut))
}

#[inline(never)]
fn begin_new(
    call: &Call,
    abi: &Abi,
    hold: Hold,
    describe: Describe,
    shortcut: &Shortcut,
) -> Option<Ticket> {
    let buffers = buffers(call, abi, hold, describe);
    let buffer = buffers.first()?;
    session::record(|recorder| recorder.begin_repeatable(caller(call), buffer, *shortcut))?
}

/// The use ends when the call returns.
#[inline(never)]
pub fn blocking(call: &mut Call, abi: &Abi, describe: Describe) -> usize {
    let Some(tickets) = begin(call, abi, Hold::Call, describe) else { return call.forward() };
    finish_after(call, abi, None, &tickets)
}

/// As [`blocking`], for a call whose argument `status` tells how much was received.
#[inline(never)]
pub fn receiving(call: &mut Call, abi: &Abi, status: usize, describe: Describe) -> usize {
    let Some(tickets) = begin(call, abi, Hold::Call, describe) else { return call.forward() };
    finish_after(call, abi, Some(status), &tickets)
}

/// As [`blocking`] or [`receiving`], for a plain send or receive.
#[inline(never)]
pub fn blocking_single(
    call: &mut Call,
    abi: &Abi,
    status: Option<usize>,
    describe: Describe,
) -> usize {
    let Some(ticket) = begin_single(call, abi, Hold::Call, describe) else { return call.forward() };
    finish_after(call, abi, status, &[ticket])
}

#[inline(always)]
fn finish_after(call: &mut Call, abi: &Abi, status: Option<usize>, tickets: &[Ticket]) -> usize {
    let mut own_status = Status::default();
    let status = status.filter(|_| tickets.iter().any(|ticket| ticket.wants_size));
    if let Some(status) = status.filter(|&status| call.arguments[status] == abi.status_ignore) {
        call.arguments[status] = sys::address_of_mut(&mut own_status);
    }
    let result = call.forward();
    // SAFETY: the receive has just filled that status.
    let size = |status: usize| unsafe { queries::received_bytes(abi, call.arguments[status]) };
    let outcome = Outcome {
        error: result as i32,
        received: status.filter(|_| result as i32 == 0).and_then(size),
    };
    session::record(|recorder| recorder.finish_transfers(tickets, outcome));
    result
}

/// The use lasts until the request in argument `request` completes.
#[inline(never)]
pub fn nonblocking(call: &mut Call, abi: &Abi, request: usize, describe: Describe) -> usize {
    hand_over_after(call, begin(call, abi, Hold::Request, describe), |recorder, tickets| {
        // SAFETY: the call has succeeded, so it has written a request there.
        recorder.request_started(unsafe { abi.handle_at(call.arguments[request], 0) }, tickets)
    })
}

/// As [`nonblocking`], for a plain send or receive.
#[inline(never)]
pub fn nonblocking_single(call: &mut Call, abi: &Abi, describe: Describe) -> usize {
    let tickets =
        begin_single(call, abi, Hold::Request, describe).map(|it| Tickets::from_iter([it]));
    hand_over_after(call, tickets, |recorder, tickets| {
        // SAFETY: the call has succeeded, so it has written a request there.
        recorder.request_started(unsafe { abi.handle_at(call.arguments[6], 0) }, tickets)
    })
}

/// As [`nonblocking`], for a one-sided operation, which its window can complete too.
#[inline(never)]
pub fn until_request_or_flush(
    call: &mut Call,
    abi: &Abi,
    request: usize,
    describe: Describe,
) -> usize {
    outlasting(call, abi, describe, |recorder, tickets| {
        // SAFETY: the call has succeeded, so it has written a request there.
        recorder.one_sided_request_started(
            unsafe { abi.handle_at(call.arguments[request], 0) },
            tickets,
        )
    })
}

/// The use begins at each start of the request in argument `request`.
#[inline(never)]
pub fn persistent(call: &mut Call, abi: &Abi, request: usize, describe: Describe) -> usize {
    let (buffers, result) = (buffers(call, abi, Hold::Request, describe), call.forward());
    if result as i32 == 0 {
        // SAFETY: the call has just written a request there.
        let handle = unsafe { abi.handle_at(call.arguments[request], 0) };
        session::record(|recorder| recorder.persistent_created(handle, call.name(), buffers));
    }
    result
}

/// If the call succeeds, `hand_over` says what will end the use.
pub fn outlasting(
    call: &Call,
    abi: &Abi,
    describe: Describe,
    hand_over: impl FnOnce(&mut Recorder, Tickets),
) -> usize {
    hand_over_after(call, begin(call, abi, Hold::Epoch, describe), hand_over)
}

#[inline(always)]
fn hand_over_after(
    call: &Call,
    tickets: Option<Tickets>,
    hand_over: impl FnOnce(&mut Recorder, Tickets),
) -> usize {
    let result = call.forward();
    match (tickets, result as i32) {
        (Some(tickets), 0) => drop(session::record(|recorder| hand_over(recorder, tickets))),
        (Some(tickets), error) => fail(&tickets, error),
        (None, _) => {}
    }
    result
}

#[cold]
fn fail(tickets: &Tickets, error: i32) {
    session::record(|recorder| {
        recorder.finish_transfers(tickets, Outcome { error, received: None })
    });
}

/// A call that ends the uses that were handed to `owner`, for the targets that `ends` accepts.
pub fn ending(call: &Call, owner: usize, ends: impl Fn(i32) -> bool) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        session::record(|recorder| recorder.owned_completed(owner, ends));
    }
    result
}

//! The ways in which a call that takes buffers begins and ends its use of them.

use pinwatch_trace::{Access, Hold};

use super::abi::Abi;
use super::arguments::Arguments;
use super::queries;
use crate::hook::Call;
use crate::recorder::{Buffers, Caller, Outcome, Recorder, Ticket, Tickets};
use crate::{guard, options, session, sys};

/// Lists the buffers of a call. It may stop early, where an argument is not valid.
pub type Describe = fn(&mut Arguments) -> Option<()>;

/// Room for a status of any interface.
pub type Status = [u64; 4];

pub fn caller(call: &Call) -> Caller {
    Caller { name: call.name(), return_address: call.return_address }
}

pub fn buffers(call: &Call, abi: &Abi, hold: Hold, describe: Describe) -> Buffers {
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
    let tickets = (!buffers.is_empty())
        .then(|| session::record(|recorder| recorder.begin_transfers(caller(call), &buffers)))?;
    guard::around_transfer();
    tickets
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

pub fn finish_after(
    call: &mut Call,
    abi: &Abi,
    status: Option<usize>,
    tickets: &[Ticket],
) -> usize {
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
    await_request(call, abi, request, begin(call, abi, Hold::Request, describe))
}

pub fn await_request(call: &Call, abi: &Abi, request: usize, tickets: Option<Tickets>) -> usize {
    hand_over_after(call, tickets, |recorder, tickets| {
        // SAFETY: the call has succeeded, so it has written a request there.
        recorder.request_started(unsafe { abi.handle_at(call.arguments[request], 0) }, tickets)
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

fn hand_over_after(
    call: &Call,
    tickets: Option<Tickets>,
    hand_over: impl FnOnce(&mut Recorder, Tickets),
) -> usize {
    let result = call.forward();
    look_at_arrivals();
    match (tickets, result as i32) {
        (Some(tickets), 0) => drop(session::record(|recorder| hand_over(recorder, tickets))),
        (Some(tickets), error) => fail(&tickets, error),
        (None, _) => {}
    }
    result
}

#[inline]
pub fn look_at_arrivals() {
    if options::verifies() {
        session::record(|recorder| recorder.look_at_arrivals());
    }
}

#[cold]
fn fail(tickets: &Tickets, error: i32) {
    session::record(|recorder| {
        recorder.finish_transfers(tickets, Outcome { error, received: None })
    });
}

/// A call that ends the uses that were handed to `owner`, for the targets that `ends` accepts.
pub fn ending(call: &Call, owner: usize, ends: impl Fn(i32) -> bool) -> usize {
    look_at_arrivals();
    let result = call.forward();
    if result as i32 == 0 {
        session::record(|recorder| recorder.owned_completed(owner, ends));
    }
    result
}

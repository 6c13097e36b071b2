//! The ways in which a call that takes buffers begins and ends its use of them.

use super::abi::Abi;
use super::arguments::Arguments;
use super::queries;
use crate::hook::Call;
use crate::recorder::{Buffers, Caller, Outcome, Recorder, Tickets};
use crate::{session, sys};

/// Lists the buffers of a call. It may stop early, where an argument is not valid.
pub type Describe = fn(&mut Arguments) -> Option<()>;

/// Room for a status of any interface.
pub type Status = [u64; 4];

fn caller(call: &Call) -> Caller {
    Caller { name: call.name(), return_address: call.return_address }
}

#[inline]
fn buffers(call: &Call, abi: &Abi, describe: Describe) -> Buffers {
    let mut arguments = Arguments::new(call, abi);
    describe(&mut arguments);
    arguments.buffers
}

/// Recorded before the call, which may be the one that kills the job.
#[inline]
fn begin(call: &Call, abi: &Abi, describe: Describe) -> Option<Tickets> {
    let buffers = buffers(call, abi, describe);
    (!buffers.is_empty())
        .then(|| session::record(|recorder| recorder.begin_transfers(caller(call), &buffers)))?
}

/// The use ends when the call returns.
pub fn blocking(call: &mut Call, abi: &Abi, describe: Describe) -> usize {
    outlasting(call, abi, describe, |recorder, tickets| {
        recorder.finish_transfers(&tickets, Outcome::default())
    })
}

/// As [`blocking`], for a call whose argument `status` tells how much was received.
pub fn receiving(call: &mut Call, abi: &Abi, status: usize, describe: Describe) -> usize {
    let Some(tickets) = begin(call, abi, describe) else { return call.forward() };
    let (wants_size, mut own_status) =
        (tickets.iter().any(|ticket| ticket.wants_size), Status::default());
    if wants_size && call.arguments[status] == abi.status_ignore {
        call.arguments[status] = sys::address_of_mut(&mut own_status);
    }
    let result = call.forward();
    // SAFETY: the receive has just filled that status.
    let size = || unsafe { queries::received_bytes(abi, call.arguments[status]) };
    let outcome = Outcome {
        error: result as i32,
        received: (wants_size && result as i32 == 0).then(size).flatten(),
    };
    session::record(|recorder| recorder.finish_transfers(&tickets, outcome));
    result
}

/// The use lasts until the request in argument `request` completes.
pub fn nonblocking(call: &mut Call, abi: &Abi, request: usize, describe: Describe) -> usize {
    let place = call.arguments[request];
    outlasting(call, abi, describe, |recorder, tickets| {
        // SAFETY: the call has succeeded, so it has written a request there.
        recorder.request_started(unsafe { abi.handle_at(place, 0) }, tickets)
    })
}

/// The use begins at each start of the request in argument `request`.
pub fn persistent(call: &mut Call, abi: &Abi, request: usize, describe: Describe) -> usize {
    let (buffers, result) = (buffers(call, abi, describe), call.forward());
    if result as i32 == 0 {
        // SAFETY: the call has just written a request there.
        let handle = unsafe { abi.handle_at(call.arguments[request], 0) };
        session::record(|recorder| recorder.persistent_created(handle, call.name(), buffers));
    }
    result
}

/// If the call succeeds, `hand_over` says what will end the use.
#[inline]
pub fn outlasting(
    call: &Call,
    abi: &Abi,
    describe: Describe,
    hand_over: impl FnOnce(&mut Recorder, Tickets),
) -> usize {
    let Some(tickets) = begin(call, abi, describe) else { return call.forward() };
    let result = call.forward();
    session::record(|recorder| match result as i32 {
        0 => hand_over(recorder, tickets),
        error => recorder.finish_transfers(&tickets, Outcome { error, received: None }),
    });
    result
}

/// A call that ends the uses that were handed to `owner`, for the targets that `ends` accepts.
pub fn ending(call: &Call, owner: usize, ends: impl Fn(i32) -> bool) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        session::record(|recorder| recorder.owned_completed(owner, ends));
    }
    result
}

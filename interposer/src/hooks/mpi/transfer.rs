//! The ways in which a call that takes buffers begins and ends its use of them.

use pinwatch_trace::{Affects, Hold};
use pinwatch_tracker::{Call as Seen, Gap, Outcome, RequestEvent, Ticket, Tickets};

use super::Inside;
use super::abi::Abi;
use super::beginning::{Begun, Describe, begin, described, place};
use super::copies::Redirected;
use super::{jumps, queries};
use crate::dispatch::Call;
use crate::hooks::accesses::substitutions::{self, Holder};
use crate::host::HINTS;
use crate::os::{options, sys, valgrind};
use crate::session::{self, Tracker};

static UNSEEN_FREES: Gap = Gap {
    name: "valgrind",
    affects: Affects::Verdicts,
    text: "valgrind replaces free, so a buffer that was freed while its transfer was pending was not seen",
};

/// Room for a status of any interface.
pub type Status = [u64; 4];

/// The use ends when the call returns.
pub fn blocking(call: &mut Call, mpi: &Inside, describe: Describe) -> usize {
    until_return(call, mpi, None, describe)
}

/// As [`blocking`], for a call whose argument `status` tells how much was received.
pub fn receiving(call: &mut Call, mpi: &Inside, status: usize, describe: Describe) -> usize {
    until_return(call, mpi, Some(status), describe)
}

#[inline(never)]
fn until_return(call: &mut Call, mpi: &Inside, status: Option<usize>, describe: Describe) -> usize {
    let mut begun = Begun::default();
    begin(call, mpi, (Hold::Call, 0), describe, &mut begun);
    let &Begun { ref tickets, wants_size, .. } = &begun;
    let (status, mut own_status) = (status.filter(|_| wants_size), Status::default());
    if let Some(status) = status.filter(|&status| call.arguments[status] == mpi.status_ignore) {
        call.arguments[status] = sys::address_of_mut(&mut own_status);
    }
    let result = forward_or_end(call, tickets);
    // SAFETY: the receive has just filled that status.
    let size = |status: usize| unsafe { queries::received_bytes(mpi, call.arguments[status]) };
    let received = status.filter(|_| result as i32 == 0).and_then(size);
    let outcome = Outcome { error: result as i32, received };
    session::observe_call(call, |tracker, seen| {
        tracker.finish_transfers(seen, tickets, outcome);
        mpi.leave(tracker);
    });
    result
}

/// What an error handler that does not return is taken to have been called for.
pub const ABANDONED: i32 = -1;

#[inline(always)]
fn forward_or_end(call: &Call, tickets: &[Ticket]) -> usize {
    let end = || {
        session::observe(call.name(), |tracker, seen| {
            tracker.finish_transfers(seen, tickets, Outcome::of_error(ABANDONED))
        });
    };
    jumps::or_else(&end, || call.forward())
}

/// The handle that a successful call has written through argument `index`.
#[inline]
pub fn made(call: &Call, mpi: &Abi, index: usize) -> u64 {
    // SAFETY: only hooks of functions with such an argument ask, and only after success.
    unsafe { mpi.handle_at(call.arguments[index], 0) as u64 }
}

/// The use lasts until the request in argument `request` completes.
#[inline(never)]
pub fn nonblocking(call: &mut Call, mpi: &Inside, request: usize, describe: Describe) -> usize {
    let ends = Ends { hold: Hold::Request, request: Some(request), owner: None };
    outlasting(call, mpi, ends, describe, |tracker, seen, tickets| {
        let variable = (made(call, mpi, request), place(call, mpi, call.arguments[request]));
        tracker.request_started(seen, variable, tickets, mpi.envelope(call, tracker))
    })
}

/// As [`nonblocking`], for a one-sided operation, which its window can complete too.
#[inline(never)]
pub fn until_request_or_flush(
    call: &mut Call,
    mpi: &Inside,
    request: usize,
    describe: Describe,
) -> usize {
    let window = || mpi.handle(call.arguments[request - 1]) as u64;
    let ends = Ends { hold: Hold::Epoch, request: Some(request), owner: Some(&window) };
    outlasting(call, mpi, ends, describe, |tracker, seen, tickets| {
        tracker.request(
            seen,
            RequestEvent::StartedInEpoch { handle: made(call, mpi, request), tickets },
        )
    })
}

/// The use lasts until [`ending`] for that `target` and `owner`, which is asked after the call.
pub fn owned(
    call: &Call,
    mpi: &Inside,
    owner: impl Fn() -> u64,
    target: i32,
    describe: Describe,
) -> usize {
    let ends = Ends { hold: Hold::Epoch, request: None, owner: Some(&owner) };
    outlasting(call, mpi, ends, describe, |tracker, seen, tickets| {
        tracker.request(seen, RequestEvent::Owned { owner: owner(), target, tickets })
    })
}

/// The use begins at each start of the request in argument `request`.
#[inline(never)]
pub fn persistent(call: &mut Call, mpi: &Inside, request: usize, describe: Describe) -> usize {
    let ends = Ends { hold: Hold::Request, request: Some(request), owner: None };
    mpi.enter_alone(call);
    let result = match options::watches_accesses() {
        true => forward_with_copies(call, mpi, ends, describe, None),
        false => call.forward(),
    };
    if result as i32 == 0 {
        session::shielded(|| {
            let (handle, buffers) =
                (made(call, mpi, request), &described(call, mpi, Hold::Request, describe).buffers);
            session::observe_call(call, |tracker, seen| {
                let (name, envelope) = (call.name(), mpi.envelope(call, tracker));
                tracker
                    .request(seen, RequestEvent::MadePersistent { handle, name, buffers, envelope })
            });
        });
    }
    result
}

/// What can end a use that outlasts its call.
#[derive(Clone, Copy)]
struct Ends<'a> {
    hold: Hold,
    /// The position of that argument.
    request: Option<usize>,
    /// To be asked after the call.
    owner: Option<&'a dyn Fn() -> u64>,
}

/// There are no `tickets` if the call makes a persistent request.
#[inline(never)]
fn forward_with_copies(
    call: &Call,
    mpi: &Inside,
    ends: Ends,
    describe: Describe,
    tickets: Option<&[Ticket]>,
) -> usize {
    let redirected = session::shielded(|| {
        let arguments = described(call, mpi, ends.hold, describe);
        match tickets {
            Some(tickets) => Redirected::for_transfers(arguments, tickets),
            None => Redirected::for_persistent(arguments),
        }
    });
    let redirected = redirected.flatten();
    let real_call = redirected.as_ref().map_or(call, |it| &it.call);
    let result = forward_or_end(real_call, tickets.unwrap_or_default());
    if let Some(redirected) = redirected.filter(|_| result as i32 == 0) {
        let request = ends.request.map(|request| made(call, mpi, request));
        redirected.keep(request, ends.owner.map(|owner| owner()), tickets.is_none());
    }
    result
}

/// If the call succeeds, `hand_over` tells the tracker what will end the use.
#[inline(always)]
fn outlasting(
    call: &Call,
    mpi: &Inside,
    ends @ Ends { hold, request, .. }: Ends,
    describe: Describe,
    hand_over: impl FnOnce(&mut Tracker, &Seen, Tickets),
) -> usize {
    let mut begun = Begun::default();
    begin(call, mpi, (hold, request.map_or(0, |at| call.arguments[at])), describe, &mut begun);
    let tickets = &begun.tickets;
    let result = match options::watches_accesses() {
        true => forward_with_copies(call, mpi, ends, describe, Some(tickets)),
        false => forward_or_end(call, tickets),
    };
    let is_noted = begun.is_expected && result as i32 == 0;
    if let Some(request) = request.filter(|_| is_noted) {
        HINTS.note_request(made(call, mpi, request));
    }
    look_at_receives();
    if valgrind::is_present() {
        session::record_rarely(|tracker| tracker.report(&UNSEEN_FREES));
    }
    // A request must be completed even if it has no buffer.
    let is_made =
        |request| result as i32 == 0 && made(call, mpi, request) != mpi.request_null as u64;
    if !is_noted && (!tickets.is_empty() || request.is_some_and(is_made)) {
        session::observe_call(call, |tracker, seen| match result as i32 {
            0 => hand_over(tracker, seen, *tickets),
            error => tracker.finish_transfers(seen, tickets, Outcome::of_error(error)),
        });
    }
    result
}

pub fn note(call: &Call, event: RequestEvent) {
    session::observe(call.name(), |tracker, seen| tracker.request(seen, event));
}

#[inline]
pub fn look_at_receives() {
    if options::verifies() {
        session::record_rarely(Tracker::look_at_receives);
    }
}

/// A call that ends the uses that were handed to `owner`, for the targets that it `completes`.
pub fn ending(call: &Call, owner: usize, completes: impl Fn(i32) -> bool) -> usize {
    look_at_receives();
    let (cutoff, result) = (substitutions::cutoff(), call.forward());
    if result as i32 == 0 {
        substitutions::end(Holder::Owner(owner as u64), cutoff, &completes);
        note(call, RequestEvent::OwnerSynchronized { owner: owner as u64, completes: &completes });
    }
    result
}

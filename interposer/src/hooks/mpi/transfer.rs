//! The ways in which a call that takes buffers begins and ends its use of them.

use pinwatch_trace::{Access, Affects, Hold};
use pinwatch_tracker::{Gap, Outcome, RequestEvent, Ticket, Tickets};

use super::abi::{Abi, Family};
use super::arguments::Arguments;
use super::copies::Redirected;
use super::{is_profiled, jumps, queries};
use crate::dispatch::Call;
use crate::hooks::accesses::substitutions::{self, Holder};
use crate::hooks::cuda::markers;
use crate::os::{options, sys, valgrind};
use crate::session::Tracker;
use crate::{guard, session};

static UNSEEN_FREES: Gap = Gap {
    name: "valgrind",
    affects: Affects::Verdicts,
    text: "valgrind replaces free, so a buffer that was freed while its transfer was pending was not seen",
};

/// Lists the buffers of a call. It may stop early, where an argument is not valid.
pub type Describe = fn(&mut Arguments) -> Option<()>;

/// Room for a status of any interface.
pub type Status = [u64; 4];

/// In place, since the list is large enough for a move to cost time.
#[inline]
fn fill(arguments: &mut Arguments, hold: Hold, describe: Describe) {
    arguments.outlasts_call = hold != Hold::Call;
    describe(arguments);
    if let Some(first) = arguments.buffers.first_mut() {
        first.arrays = arguments.arrays.take();
    }
    for buffer in arguments.buffers.iter_mut().filter(|buffer| buffer.hold == Hold::Call) {
        // What the library may both read and write for a whole epoch is a window or the like.
        let is_exposed = hold == Hold::Epoch && buffer.access == Access::ReadWrite;
        buffer.hold = if is_exposed { Hold::Exposure } else { hold };
    }
}

fn described<'a>(call: &'a Call, abi: &'a Abi, hold: Hold, describe: Describe) -> Arguments<'a> {
    let mut arguments = Arguments::new(call, abi);
    fill(&mut arguments, hold, describe);
    arguments
}

/// Recorded before the call, which may be the one that kills the job. Also returns whether the size
/// of what is received matters.
fn begin(call: &Call, abi: &Abi, hold: Hold, describe: Describe) -> Option<(bool, Tickets)> {
    let tickets = session::shielded(|| {
        let mut arguments = Arguments::new(call, abi);
        fill(&mut arguments, hold, describe);
        let buffers = Some(&arguments.buffers).filter(|it| !it.is_empty())?;
        markers::ask(None, |_| buffers.iter().map(|buffer| buffer.span));
        session::observe(call.name(), |tracker, seen| {
            let tickets = tracker.begin_transfers(seen, buffers);
            (tracker.wants_size(&tickets), tickets)
        })
    })?;
    guard::around_transfer();
    tickets
}

/// The use ends when the call returns.
pub fn blocking(call: &mut Call, abi: &Abi, describe: Describe) -> usize {
    until_return(call, abi, None, describe)
}

/// As [`blocking`], for a call whose argument `status` tells how much was received.
pub fn receiving(call: &mut Call, abi: &Abi, status: usize, describe: Describe) -> usize {
    until_return(call, abi, Some(status), describe)
}

#[inline(never)]
fn until_return(call: &mut Call, abi: &Abi, status: Option<usize>, describe: Describe) -> usize {
    let Some((wants_size, tickets)) = begin(call, abi, Hold::Call, describe) else {
        return call.forward();
    };
    let (status, mut own_status) = (status.filter(|_| wants_size), Status::default());
    if let Some(status) = status.filter(|&status| call.arguments[status] == abi.status_ignore) {
        call.arguments[status] = sys::address_of_mut(&mut own_status);
    }
    let result = forward_or_end(call, &tickets);
    // SAFETY: the receive has just filled that status.
    let size = |status: usize| unsafe { queries::received_bytes(abi, call.arguments[status]) };
    let received = status.filter(|_| result as i32 == 0).and_then(size);
    let outcome = Outcome { error: result as i32, received };
    session::observe(call.name(), |tracker, seen| {
        tracker.finish_transfers(seen, &tickets, outcome)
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

/// The variable that holds a request. Open MPI's Fortran bindings pass a copy, whose address says
/// nothing.
#[inline]
pub fn place(call: &Call, abi: &Abi, address: usize) -> u64 {
    if abi.family == Family::OpenMpi && is_profiled(call) { 0 } else { address as u64 }
}

/// The handle that a successful call has written through argument `index`.
pub fn made(call: &Call, abi: &Abi, index: usize) -> u64 {
    // SAFETY: only hooks of functions with such an argument ask, and only after success.
    unsafe { abi.handle_at(call.arguments[index], 0) as u64 }
}

/// The use lasts until the request in argument `request` completes.
#[inline(never)]
pub fn nonblocking(call: &mut Call, abi: &Abi, request: usize, describe: Describe) -> usize {
    let ends = Ends { hold: Hold::Request, request: Some(request), owner: None };
    outlasting(call, abi, ends, describe, |tickets| RequestEvent::Started {
        handle: made(call, abi, request),
        place: place(call, abi, call.arguments[request]),
        tickets,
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
    let window = || abi.handle(call.arguments[request - 1]) as u64;
    let ends = Ends { hold: Hold::Epoch, request: Some(request), owner: Some(&window) };
    outlasting(call, abi, ends, describe, |tickets| RequestEvent::StartedInEpoch {
        handle: made(call, abi, request),
        tickets,
    })
}

/// The use lasts until [`ending`] for that `target` and `owner`, which is asked after the call.
pub fn owned(
    call: &Call,
    abi: &Abi,
    owner: impl Fn() -> u64,
    target: i32,
    describe: Describe,
) -> usize {
    let ends = Ends { hold: Hold::Epoch, request: None, owner: Some(&owner) };
    outlasting(call, abi, ends, describe, |tickets| RequestEvent::Owned {
        owner: owner(),
        target,
        tickets,
    })
}

/// The use begins at each start of the request in argument `request`.
#[inline(never)]
pub fn persistent(call: &mut Call, abi: &Abi, request: usize, describe: Describe) -> usize {
    let ends = Ends { hold: Hold::Request, request: Some(request), owner: None };
    let result = match options::watches_accesses() {
        true => forward_with_copies(call, abi, ends, describe, None),
        false => call.forward(),
    };
    if result as i32 == 0 {
        session::shielded(|| {
            let (handle, buffers) =
                (made(call, abi, request), &described(call, abi, Hold::Request, describe).buffers);
            note(call, RequestEvent::MadePersistent { handle, name: call.name(), buffers });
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
    abi: &Abi,
    ends: Ends,
    describe: Describe,
    tickets: Option<&[Ticket]>,
) -> usize {
    let redirected = session::shielded(|| {
        let arguments = described(call, abi, ends.hold, describe);
        match tickets {
            Some(tickets) => Redirected::for_transfers(arguments, tickets),
            None => Redirected::for_persistent(arguments),
        }
    });
    let redirected = redirected.flatten();
    let real_call = redirected.as_ref().map_or(call, |it| &it.call);
    let result = forward_or_end(real_call, tickets.unwrap_or_default());
    if let Some(redirected) = redirected.filter(|_| result as i32 == 0) {
        let request = ends.request.map(|request| made(call, abi, request));
        redirected.keep(request, ends.owner.map(|owner| owner()), tickets.is_none());
    }
    result
}

/// If the call succeeds, `hand_over` tells the tracker what will end the use.
#[inline(always)]
fn outlasting(
    call: &Call,
    abi: &Abi,
    ends @ Ends { hold, request, .. }: Ends,
    describe: Describe,
    hand_over: impl FnOnce(Tickets) -> RequestEvent<'static>,
) -> usize {
    let tickets = begin(call, abi, hold, describe).unwrap_or_default().1;
    let result = match options::watches_accesses() {
        true => forward_with_copies(call, abi, ends, describe, Some(&tickets)),
        false => forward_or_end(call, &tickets),
    };
    look_at_receives();
    if valgrind::is_present() {
        session::record_rarely(|tracker| tracker.report(&UNSEEN_FREES));
    }
    // A request must be completed even if it has no buffer.
    let is_made =
        |request| result as i32 == 0 && made(call, abi, request) != abi.request_null as u64;
    if !tickets.is_empty() || request.is_some_and(is_made) {
        session::observe(call.name(), |tracker, seen| match result as i32 {
            0 => tracker.request(seen, hand_over(tickets)),
            error => tracker.finish_transfers(seen, &tickets, Outcome::of_error(error)),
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

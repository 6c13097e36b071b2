//! Starting, waiting for, testing and freeing requests.

use std::ops::Range;

use pinwatch_tracker::{Outcome, RequestEvent};

use super::abi::Abi;
use super::transfer::{ABANDONED, Status, look_at_receives, note, place};
use super::{copies, jumps, mpi_hooks, queries, verify};
use crate::dispatch::Call;
use crate::hooks::accesses::substitutions;
use crate::hooks::cuda::markers;
use crate::host::HINTS;
use crate::os::{options, side_stack, sys};
use crate::session::cutoff;
use crate::{guard, session};

mpi_hooks! {
    "Wait" [""] => |call, abi| complete(call, abi, one(call), Which::All, 1),
    "Test" [""] => |call, abi| complete(call, abi, one(call), Which::AllIf(1), 2),
    "Waitall" [""] => |call, abi| complete(call, abi, many(call), Which::All, 2),
    "Testall" [""] => |call, abi| complete(call, abi, many(call), Which::AllIf(2), 3),
    "Waitany" [""] => |call, abi| complete(call, abi, many(call), Which::Any { flag: None }, 3),
    "Testany" [""] => |call, abi| complete(call, abi, many(call), Which::Any { flag: Some(3) }, 4),
    "Waitsome" [""] => |call, abi| complete(call, abi, many(call), Which::Some, 4),
    "Testsome" [""] => |call, abi| complete(call, abi, many(call), Which::Some, 4),
    "Request_get_status" [""] => |call, abi| look(call, abi, Requests::new(sys::address_of(&call.arguments), 1), Which::AllIf(1), 2),
    "Request_get_status_all" [""] => |call, abi| look(call, abi, many(call), Which::AllIf(2), 3),
    "Request_get_status_any" [""] => |call, abi| look(call, abi, many(call), Which::Any { flag: Some(3) }, 4),
    "Request_get_status_some" [""] => |call, abi| look(call, abi, many(call), Which::Some, 4),
    "Start" [""] => |call, abi| start(call, abi, one(call)),
    "Startall" [""] => |call, abi| start(call, abi, many(call)),
    "Cancel" [""] => cancel,
    "Request_free" [""] => free,
}

/// A call's array of requests.
#[derive(Clone, Copy)]
struct Requests {
    array: usize,
    count: usize,
}

fn one(call: &Call) -> Requests {
    Requests::new(call.arguments[0], 1)
}

fn many(call: &Call) -> Requests {
    Requests::new(call.arguments[1], call.int(0))
}

impl Requests {
    #[inline]
    fn new(array: usize, count: i32) -> Self {
        Self { array, count: if array == 0 { 0 } else { count.max(0) as usize } }
    }

    #[inline]
    fn place(self, call: &Call, abi: &Abi, index: usize) -> u64 {
        place(call, abi, self.array + index * abi.handle_bytes())
    }

    #[inline]
    fn handles(self, abi: &Abi) -> impl Iterator<Item = usize> {
        // SAFETY: the program passed an array of this many requests.
        (0..self.count).map(move |index| unsafe { abi.handle_at(self.array, index) })
    }
}

/// Where a call says which requests it completed. Numbers are positions of arguments, in a byte each,
/// since this lies on the program's stack.
#[derive(Clone, Copy)]
enum Which {
    All,
    AllIf(u8),
    Any { flag: Option<u8> },
    Some,
}

impl Which {
    /// For each request that the call completed, the position of its status, and its own among
    /// the handles from `before` the call.
    ///
    /// # Safety
    /// The call must have succeeded.
    #[inline(always)]
    unsafe fn completed(
        self,
        call: &Call,
        abi: &Abi,
        before: &[usize],
    ) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: passed on to the caller.
        let filled = unsafe { self.filled(call, before.len()) };
        filled.filter_map(move |status| {
            // SAFETY: `status` is among the filled ones.
            let position = unsafe { self.request(call, status) };
            (*before.get(position)? != abi.request_null).then_some((status, position))
        })
    }

    /// The positions in the array of statuses that were filled.
    ///
    /// # Safety
    /// The call must have succeeded.
    #[inline]
    unsafe fn filled(self, call: &Call, count: usize) -> Range<usize> {
        // SAFETY: these arguments point to integers that the call has written.
        let output =
            |index: u8| unsafe { call.pointee::<i32>(index.into()) }.unwrap_or(0).max(0) as usize;
        0..match self {
            Self::All => count,
            Self::AllIf(flag) => count * output(flag).min(1),
            Self::Any { flag } => flag.map_or(1, output).min(1),
            Self::Some => output(2).min(count),
        }
    }

    /// The position of the request whose status is at `status`; out of range if there is none.
    ///
    /// # Safety
    /// `status` must be among those [`Self::filled`].
    #[inline]
    unsafe fn request(self, call: &Call, status: usize) -> usize {
        // SAFETY: that argument points to the indices that the call has written.
        let index =
            |argument: usize| unsafe { *(call.arguments[argument] as *const i32).add(status) }
                as usize;
        match self {
            Self::All | Self::AllIf(_) => status,
            Self::Any { .. } => index(2),
            Self::Some => index(3),
        }
    }
}

/// More handles than this are copied to the heap, to spare the program's stack.
const FEW: usize = 6;

/// Runs `call` with a copy of the handles, since it overwrites those that it completes.
#[inline(always)]
fn with_handles(
    call: &mut Call,
    abi: &Abi,
    requests: Requests,
    run: impl FnOnce(&mut Call, &[usize]) -> usize,
) -> usize {
    let (mut few, many): ([usize; FEW], Option<Box<[usize]>>);
    let handles = if requests.count <= FEW {
        few = [0; FEW];
        few.iter_mut().zip(requests.handles(abi)).for_each(|(copy, handle)| *copy = handle);
        Some(&few[..requests.count])
    } else {
        many = copy_to_heap(abi, requests);
        many.as_deref()
    };
    match handles {
        Some(handles) => run(call, handles),
        None => call.forward(),
    }
}

/// Private copies must be given back even if the trace has stopped, so this is not `shielded`.
#[inline(never)]
fn copy_to_heap(abi: &Abi, requests: Requests) -> Option<Box<[usize]>> {
    side_stack::run(|| requests.handles(abi).collect()).ok()
}

#[inline(never)]
fn own_statuses(count: usize) -> Option<Box<[Status]>> {
    session::shielded(|| vec![Status::default(); count].into())
}

fn complete(
    call: &mut Call,
    abi: &Abi,
    requests: Requests,
    which: Which,
    statuses: usize,
) -> usize {
    wait(call, abi, requests, which, statuses, |(handle, place), cutoff, received| {
        RequestEvent::Completed { handle, place, cutoff, outcome: Outcome { error: 0, received } }
    })
}

/// A call that tells which operations are over, but leaves their requests to a later call.
fn look(call: &mut Call, abi: &Abi, requests: Requests, which: Which, statuses: usize) -> usize {
    wait(call, abi, requests, which, statuses, |(handle, _), _, _| RequestEvent::Landed { handle })
}

/// Takes a request's handle and place, the cutoff, and the size of what it received.
type Ending = fn((u64, u64), u64, Option<u64>) -> RequestEvent<'static>;

/// A call that waits or tests, as it was before it was made.
struct Waiting<'a> {
    call: &'a Call,
    abi: &'a Abi,
    requests: Requests,
    before: &'a [usize],
    which: Which,
    /// The position of that argument.
    statuses: usize,
    cutoff: u64,
    /// The same for private copies.
    copies_cutoff: u64,
}

#[inline(never)]
fn wait(
    call: &mut Call,
    abi: &Abi,
    requests: Requests,
    which: Which,
    statuses: usize,
    event: Ending,
) -> usize {
    with_handles(call, abi, requests, |call, before| {
        let wants_statuses = (HINTS.wants_sizes() || options::verifies()) && !before.is_empty();
        let count = if matches!(which, Which::Any { .. }) { 1 } else { before.len() };
        let is_ignored = wants_statuses && call.arguments[statuses] == abi.status_ignore;
        let mut own = is_ignored.then(|| own_statuses(count)).flatten();
        own.iter_mut().for_each(|own| call.arguments[statuses] = sys::address_of_mut(&mut own[..]));
        look_at_receives();
        let (cutoff, copies_cutoff) = (cutoff(), substitutions::cutoff());
        let waiting =
            Waiting { call, abi, requests, before, which, statuses, cutoff, copies_cutoff };
        let fail = |error| _ = side_stack::run(|| waiting.note_failure(error));
        let result = jumps::or_else(&|| fail(ABANDONED), || waiting.call.forward());
        match result as i32 {
            // SAFETY: the call has succeeded.
            0 => unsafe { waiting.note_success(event, wants_statuses) },
            error => fail(error),
        }
        result
    })
}

impl Waiting<'_> {
    fn request(&self, at: usize) -> (u64, u64) {
        (self.before[at] as u64, self.requests.place(self.call, self.abi, at))
    }

    /// # Safety
    /// The call must have succeeded.
    #[inline(always)]
    unsafe fn note_success(&self, event: Ending, wants_statuses: bool) {
        // SAFETY: passed on to the caller.
        let completed = || unsafe { self.which.completed(self.call, self.abi, self.before) };
        if substitutions::are_any() {
            // SAFETY: as above.
            unsafe { self.give_back_copies() };
        }
        if completed().next().is_none() {
            return;
        }
        if wants_statuses {
            // SAFETY: as above.
            session::shielded(move || unsafe { self.note_with_sizes(event) });
        } else {
            self.note(event, || completed().map(|(_, at)| (at, None)));
        }
    }

    /// `ended` gives the position of each request that has ended, and the size of what it received.
    /// It is called on the tracker's stack, which has room for the iterator.
    #[inline(always)]
    fn note<I: Iterator<Item = (usize, Option<u64>)>>(&self, event: Ending, ended: impl Fn() -> I) {
        session::observe(self.call.name(), move |tracker, seen| {
            for (at, received) in ended() {
                tracker.request(seen, event(self.request(at), self.cutoff, received));
            }
        });
    }

    /// The library is asked about the statuses outside the tracker's lock.
    ///
    /// # Safety
    /// The call must have succeeded, and have filled its statuses.
    #[inline(never)]
    unsafe fn note_with_sizes(&self, event: Ending) {
        let &Self { call, abi, before, cutoff, .. } = self;
        // SAFETY: passed on to the caller.
        let completed = || unsafe { self.which.completed(call, abi, before) };
        let address = |status: usize| call.arguments[self.statuses] + status * abi.status_bytes;
        for (status, at) in completed().filter(|_| options::verifies()) {
            // SAFETY: the call has filled that status, for that request.
            unsafe { verify::completed(abi, before[at], cutoff, Some(address(status))) };
        }
        let mut sizes = Vec::with_capacity(before.len());
        session::record(|tracker| {
            let is_wanted = |at: usize| tracker.request_wants_size(before[at] as u64, cutoff);
            sizes.extend(completed().map(|(_, at)| (at, is_wanted(at).then_some(0))));
        });
        for ((status, _), (_, size)) in completed().zip(&mut sizes) {
            // SAFETY: as above. Only a receive wants its size.
            *size = size.and_then(|_| unsafe { queries::received_bytes(abi, address(status)) });
        }
        self.note(event, || sizes.iter().copied());
    }

    /// Kept out of line, since the frame of `wait` lies on the program's stack.
    ///
    /// # Safety
    /// The call must have succeeded.
    #[inline(never)]
    unsafe fn give_back_copies(&self) {
        // SAFETY: passed on to the caller.
        let completed = unsafe { self.which.completed(self.call, self.abi, self.before) };
        completed.for_each(|(_, at)| copies::completed(self.before[at], self.copies_cutoff));
    }

    /// After an error, a request has ended if its handle has changed. A persistent one keeps its
    /// handle, and has ended unless it is said to be pending. If the call never returns, all end.
    #[cold]
    fn note_failure(&self, error: i32) {
        for (at, now) in self.requests.handles(self.abi).enumerate() {
            let ((handle, place), cutoff) = (self.request(at), self.cutoff);
            let is_persistent = || session::record(|it| it.is_persistent(handle)) == Some(true);
            if handle != now as u64 || error == ABANDONED || is_persistent() && !self.is_pending(at)
            {
                copies::completed(handle as usize, self.copies_cutoff);
                let outcome = Outcome::of_error(error);
                note(self.call, RequestEvent::Completed { handle, place, cutoff, outcome });
                // SAFETY: there is no status.
                unsafe { verify::completed(self.abi, handle as usize, cutoff, None) };
            }
        }
    }

    /// For a call that has failed.
    fn is_pending(&self, at: usize) -> bool {
        let statuses = self.call.arguments[self.statuses];
        // SAFETY: the program passed a status for each request, and a pointer for the index.
        unsafe {
            match self.which {
                Which::All | Which::AllIf(_) if self.before.len() > 1 => {
                    statuses != self.abi.status_ignore && self.abi.is_pending(statuses, at)
                }
                Which::Any { .. } => self.call.pointee::<i32>(2) != Some(at as i32),
                _ => false,
            }
        }
    }
}

fn start(call: &mut Call, abi: &Abi, requests: Requests) -> usize {
    with_handles(call, abi, requests, |call, before| {
        if options::verifies() {
            session::shielded(|| {
                before.iter().for_each(|&handle| verify::starting(call, abi, handle))
            });
        }
        markers::ask(None, |it| {
            before.iter().flat_map(|&handle| it.spans_of_request(handle as u64)).collect::<Vec<_>>()
        });
        session::observe(call.name(), |tracker, seen| {
            before.iter().for_each(|&handle| tracker.persistent_started(seen, handle as u64))
        });
        if options::watches_accesses() {
            before.iter().for_each(|&handle| copies::starting(handle));
        }
        guard::around_transfer();
        let result = call.forward();
        // Open MPI replaces a request whose last use it has not quite finished with.
        for (&old, new) in
            before.iter().zip(requests.handles(abi)).filter(|&(&old, new)| old != new)
        {
            note(call, RequestEvent::Renamed { old: old as u64, new: new as u64 });
            verify::renamed(old, new);
            substitutions::renamed(old, new);
        }
        result
    })
}

fn cancel(call: &mut Call, abi: &Abi) -> usize {
    one(call).handles(abi).for_each(|it| note(call, RequestEvent::Cancelled { handle: it as u64 }));
    call.forward()
}

fn free(call: &mut Call, abi: &Abi) -> usize {
    for handle in one(call).handles(abi) {
        note(
            call,
            RequestEvent::Freed { handle: handle as u64, place: one(call).place(call, abi, 0) },
        );
        if options::verifies() {
            verify::freed(abi, handle);
        }
        if substitutions::are_any() && copies::adopt(call, abi, handle) {
            return 0;
        }
    }
    call.forward()
}

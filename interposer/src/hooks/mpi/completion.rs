//! Starting, waiting for, testing and freeing requests.

use std::ops::Range;

use pinwatch_trace::Stop;
use pinwatch_tracker::{Call as Seen, Outcome, RequestEvent, Variable};

use super::Inside;
use super::beginning::place;
use super::transfer::{ABANDONED, Status, look_at_receives, note};
use super::{copies, jumps, mpi_hooks, queries, verify};
use crate::dispatch::Call;
use crate::hooks::accesses::substitutions;
use crate::hooks::cuda::markers;
use crate::host::HINTS;
use crate::os::{options, side_stack, sys};
use crate::session::{Tracker, cutoff};
use crate::{guard, session};

mpi_hooks! {
    "Wait" [""] => |call, mpi| complete(call, mpi, one(call), Which::All, 1),
    "Test" [""] => |call, mpi| complete(call, mpi, one(call), Which::AllIf(1), 2),
    "Waitall" [""] => |call, mpi| complete(call, mpi, many(call), Which::All, 2),
    "Testall" [""] => |call, mpi| complete(call, mpi, many(call), Which::AllIf(2), 3),
    "Waitany" [""] => |call, mpi| complete(call, mpi, many(call), Which::Any { flag: None }, 3),
    "Testany" [""] => |call, mpi| complete(call, mpi, many(call), Which::Any { flag: Some(3) }, 4),
    "Waitsome" [""] => |call, mpi| complete(call, mpi, many(call), Which::Some, 4),
    "Testsome" [""] => |call, mpi| complete(call, mpi, many(call), Which::Some, 4),
    "Request_get_status" [""] => |call, mpi| look(call, mpi, Requests::new(sys::address_of(&call.arguments), 1), Which::AllIf(1), 2),
    "Request_get_status_all" [""] => |call, mpi| look(call, mpi, many(call), Which::AllIf(2), 3),
    "Request_get_status_any" [""] => |call, mpi| look(call, mpi, many(call), Which::Any { flag: Some(3) }, 4),
    "Request_get_status_some" [""] => |call, mpi| look(call, mpi, many(call), Which::Some, 4),
    "Start" [""] => |call, mpi| start(call, mpi, one(call)),
    "Startall" [""] => |call, mpi| start(call, mpi, many(call)),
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
    fn handles(self, mpi: &Inside) -> impl ExactSizeIterator<Item = usize> {
        // SAFETY: the program passed an array of this many requests.
        (0..self.count).map(move |index| unsafe { mpi.handle_at(self.array, index) })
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
        mpi: &Inside,
        before: &[usize],
    ) -> impl Iterator<Item = (usize, usize)> {
        // SAFETY: passed on to the caller.
        let filled = unsafe { self.filled(call, before.len()) };
        filled.filter_map(move |status| {
            // SAFETY: `status` is among the filled ones.
            let position = unsafe { self.request(call, status) };
            (*before.get(position)? != mpi.request_null).then_some((status, position))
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
    mpi: &Inside,
    requests: Requests,
    run: impl FnOnce(&mut Call, &[usize]) -> usize,
) -> usize {
    let (mut few, many): ([usize; FEW], Option<Box<[usize]>>);
    let handles = if requests.count <= FEW {
        few = [0; FEW];
        few.iter_mut().zip(requests.handles(mpi)).for_each(|(copy, handle)| *copy = handle);
        Some(&few[..requests.count])
    } else {
        many = copy_to_heap(mpi, requests);
        many.as_deref()
    };
    match handles {
        Some(handles) => run(call, handles),
        None => call.forward(),
    }
}

#[inline(never)]
fn copy_to_heap(mpi: &Inside, requests: Requests) -> Option<Box<[usize]>> {
    on_heap(requests.handles(mpi))
}

#[inline(never)]
fn own_statuses(count: usize) -> Option<Box<[Status]>> {
    on_heap(std::iter::repeat_n(Status::default(), count))
}

/// It needs no side stack, and works even if the trace has stopped: private copies must be given back.
#[inline(always)]
fn on_heap<T>(items: impl ExactSizeIterator<Item = T>) -> Option<Box<[T]>> {
    let mut all = Vec::new();
    all.try_reserve_exact(items.len()).map_err(|_| session::stop(Stop::Memory)).ok()?;
    all.extend(items);
    Some(all.into())
}

fn complete(
    call: &mut Call,
    mpi: &Inside,
    requests: Requests,
    which: Which,
    statuses: usize,
) -> usize {
    wait(call, mpi, requests, which, statuses as u8, true)
}

/// A call that tells which operations are over, but leaves their requests to a later call.
fn look(call: &mut Call, mpi: &Inside, requests: Requests, which: Which, statuses: usize) -> usize {
    wait(call, mpi, requests, which, statuses as u8, false)
}

/// A call that waits or tests, as it was before it was made.
struct Waiting<'a> {
    call: &'a Call,
    mpi: &'a Inside,
    requests: Requests,
    /// The [`place`] of the first.
    places: u64,
    before: &'a [usize],
    which: Which,
    /// The position of that argument.
    statuses: u8,
    /// Whether the requests end with their operations.
    ends_requests: bool,
    cutoff: u64,
    /// The same for private copies.
    copies_cutoff: u64,
}

#[inline(never)]
fn wait(
    call: &mut Call,
    mpi: &Inside,
    requests: Requests,
    which: Which,
    statuses: u8,
    ends_requests: bool,
) -> usize {
    with_handles(call, mpi, requests, |call, before| {
        let wants_statuses = (HINTS.wants_sizes() || options::verifies()) && !before.is_empty();
        let count = if matches!(which, Which::Any { .. }) { 1 } else { before.len() };
        let given = &mut call.arguments[usize::from(statuses)];
        let is_ignored = wants_statuses && *given == mpi.status_ignore;
        let mut own = is_ignored.then(|| own_statuses(count)).flatten();
        own.iter_mut().for_each(|own| *given = sys::address_of_mut(&mut own[..]));
        let wants_statuses = wants_statuses && *given != mpi.status_ignore;
        look_at_receives();
        let (cutoff, copies_cutoff) = (cutoff(), substitutions::cutoff());
        let waiting = Waiting {
            call,
            mpi,
            requests,
            places: place(call, mpi, requests.array),
            before,
            which,
            statuses,
            ends_requests,
            cutoff,
            copies_cutoff,
        };
        let fail = |error| _ = side_stack::run(|| waiting.note_failure(error));
        let result = jumps::or_else(&|| fail(ABANDONED), || waiting.call.forward());
        match result as i32 {
            // SAFETY: the call has succeeded.
            0 => unsafe { waiting.note_success(wants_statuses) },
            error => fail(error),
        }
        result
    })
}

impl Waiting<'_> {
    fn request(&self, at: usize) -> Variable {
        let offset = if self.places == 0 { 0 } else { at * self.mpi.handle_bytes() };
        (self.before[at] as u64, self.places + offset as u64)
    }

    /// # Safety
    /// The call must have succeeded.
    #[inline(always)]
    unsafe fn note_success(&self, wants_statuses: bool) {
        // SAFETY: passed on to the caller.
        let completed = || unsafe { self.which.completed(self.call, self.mpi, self.before) };
        if substitutions::are_any() {
            // SAFETY: as above.
            unsafe { self.give_back_copies() };
        }
        if completed().next().is_none() {
            return;
        }
        if wants_statuses && options::verifies() {
            // SAFETY: as above.
            unsafe { self.verify() };
        }
        let mut receives = Vec::new();
        session::observe_call(self.call, |tracker, seen| {
            for (status, at) in completed() {
                if wants_statuses && tracker.request_wants_size(self.before[at] as u64, self.cutoff)
                {
                    receives.push((status, at, None));
                } else {
                    self.note(tracker, seen, at, None);
                }
            }
            self.mpi.leave(tracker);
        });
        if !receives.is_empty() {
            // SAFETY: the call has filled these statuses, for receives.
            unsafe { self.note_with_sizes(receives) };
        }
    }

    #[inline(always)]
    fn note(&self, tracker: &mut Tracker, seen: &Seen, at: usize, received: Option<u64>) {
        if self.ends_requests {
            let outcome = Outcome { error: 0, received };
            tracker.request_completed(seen, self.request(at), self.cutoff, outcome);
        } else {
            tracker.request(seen, RequestEvent::Landed { handle: self.before[at] as u64 });
        }
    }

    fn status(&self, position: usize) -> usize {
        self.call.arguments[usize::from(self.statuses)] + position * self.mpi.status_bytes
    }

    /// The library is asked about the statuses outside the tracker's lock.
    ///
    /// # Safety
    /// Each of the `receives` must have the position of its status, and then its own.
    #[inline(never)]
    unsafe fn note_with_sizes(&self, mut receives: Vec<(usize, usize, Option<u64>)>) {
        for (status, _, size) in &mut receives {
            // SAFETY: passed on to the caller.
            *size = unsafe { queries::received_bytes(self.mpi, self.status(*status)) };
        }
        session::observe_call(self.call, move |tracker, seen| {
            receives.into_iter().for_each(|(_, at, size)| self.note(tracker, seen, at, size))
        });
    }

    /// # Safety
    /// The call must have succeeded, and have filled its statuses.
    #[inline(never)]
    unsafe fn verify(&self) {
        let &Self { call, mpi, before, cutoff, .. } = self;
        // SAFETY: passed on to the caller. Each status is that of its request.
        session::shielded(|| unsafe {
            for (status, at) in self.which.completed(call, mpi, before) {
                verify::completed(mpi, before[at], cutoff, Some(self.status(status)));
            }
        });
    }

    /// Kept out of line, since the frame of `wait` lies on the program's stack.
    ///
    /// # Safety
    /// The call must have succeeded.
    #[inline(never)]
    unsafe fn give_back_copies(&self) {
        // SAFETY: passed on to the caller.
        let completed = unsafe { self.which.completed(self.call, self.mpi, self.before) };
        completed.for_each(|(_, at)| copies::completed(self.before[at], self.copies_cutoff));
    }

    /// After an error, a request has ended if its handle has changed. A persistent one keeps its
    /// handle, and has ended unless it is said to be pending. If the call never returns, all end.
    #[cold]
    fn note_failure(&self, error: i32) {
        for (at, now) in self.requests.handles(self.mpi).enumerate() {
            let ((handle, place), cutoff) = (self.request(at), self.cutoff);
            let is_persistent = || session::record(|it| it.is_persistent(handle)) == Some(true);
            if handle != now as u64 || error == ABANDONED || is_persistent() && !self.is_pending(at)
            {
                copies::completed(handle as usize, self.copies_cutoff);
                let outcome = Outcome::of_error(error);
                session::observe_call(self.call, |tracker, seen| {
                    tracker.request_completed(seen, (handle, place), cutoff, outcome)
                });
                // SAFETY: there is no status.
                unsafe { verify::completed(self.mpi, handle as usize, cutoff, None) };
            }
        }
    }

    /// For a call that has failed.
    fn is_pending(&self, at: usize) -> bool {
        let statuses = self.status(0);
        // SAFETY: the program passed a status for each request, and a pointer for the index.
        unsafe {
            match self.which {
                Which::All | Which::AllIf(_) if self.before.len() > 1 => {
                    statuses != self.mpi.status_ignore && self.mpi.is_pending(statuses, at)
                }
                Which::Any { .. } => self.call.pointee::<i32>(2) != Some(at as i32),
                _ => false,
            }
        }
    }
}

fn start(call: &mut Call, mpi: &Inside, requests: Requests) -> usize {
    with_handles(call, mpi, requests, |call, before| {
        if options::verifies() {
            session::shielded(|| {
                before.iter().for_each(|&handle| verify::starting(call, mpi, handle))
            });
        }
        markers::ask(None, |it| {
            before.iter().flat_map(|&handle| it.spans_of_request(handle as u64)).collect::<Vec<_>>()
        });
        session::observe_call(call, |tracker, seen| {
            before.iter().for_each(|&handle| tracker.persistent_started(seen, handle as u64))
        });
        if options::watches_accesses() {
            before.iter().for_each(|&handle| copies::starting(handle));
        }
        guard::around_transfer();
        let result = call.forward();
        // Open MPI replaces a request whose last use it has not quite finished with.
        for (&old, new) in
            before.iter().zip(requests.handles(mpi)).filter(|&(&old, new)| old != new)
        {
            note(call, RequestEvent::Renamed { old: old as u64, new: new as u64 });
            verify::renamed(old, new);
            substitutions::renamed(old, new);
        }
        result
    })
}

fn cancel(call: &mut Call, mpi: &Inside) -> usize {
    one(call).handles(mpi).for_each(|it| note(call, RequestEvent::Cancelled { handle: it as u64 }));
    call.forward()
}

fn free(call: &mut Call, mpi: &Inside) -> usize {
    for handle in one(call).handles(mpi) {
        note(
            call,
            RequestEvent::Freed {
                handle: handle as u64,
                place: place(call, mpi, call.arguments[0]),
            },
        );
        if options::verifies() {
            verify::freed(mpi, handle);
        }
        if substitutions::are_any() && copies::adopt(call, mpi, handle) {
            return 0;
        }
    }
    call.forward()
}

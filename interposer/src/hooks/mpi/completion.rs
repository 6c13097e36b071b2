//! Starting, waiting for, testing and freeing requests.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::abi::Abi;
use super::transfer::{Status, look_at_arrivals};
use super::{mpi_hooks, queries, verify};
use crate::hook::Call;
use crate::recorder::{Outcome, cutoff, wants_sizes};
use crate::thread::Thread;
use crate::{guard, options, session, sys};

mpi_hooks! {
    "Wait" [""] via wait => |call, abi| complete(call, abi, one(call), Which::All, 1),
    "Test" [""] => |call, abi| complete(call, abi, one(call), Which::AllIf(1), 2),
    "Waitall" [""] via wait_all => |call, abi| complete(call, abi, many(call), Which::All, 2),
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
pub struct Requests {
    array: usize,
    pub count: usize,
}

fn one(call: &Call) -> Requests {
    Requests::new(call.arguments[0], 1)
}

fn many(call: &Call) -> Requests {
    Requests::new(call.arguments[1], call.int(0))
}

impl Requests {
    #[inline]
    pub fn new(array: usize, count: i32) -> Self {
        Self { array, count: if array == 0 { 0 } else { count.max(0) as usize } }
    }

    #[inline]
    pub fn handles(self, abi: &Abi) -> impl Iterator<Item = usize> {
        // SAFETY: the program passed an array of this many requests.
        (0..self.count).map(move |index| unsafe { abi.handle_at(self.array, index) })
    }
}

/// Where a call says which requests it completed. Numbers are positions of arguments.
#[derive(Clone, Copy)]
enum Which {
    All,
    AllIf(usize),
    Any { flag: Option<usize> },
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
        let output = |index| unsafe { call.pointee::<i32>(index) }.unwrap_or(0).max(0) as usize;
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

/// The copies of more would not fit the library's heap.
const MAX_REQUESTS: usize = 200_000;

/// More requests than this take the slower way, which needs the heap.
pub const FEW: usize = 32;

#[inline(never)]
fn complete(
    call: &mut Call,
    abi: &Abi,
    requests: Requests,
    which: Which,
    statuses: usize,
) -> usize {
    if requests.count > FEW || wants_sizes() || options::verifies() {
        return complete_with_statuses(call, abi, requests, which, statuses, false);
    }
    // The call overwrites the handles of the requests that it completes.
    let mut before = ArrayVec::<usize, FEW>::new();
    requests.handles(abi).for_each(|handle| _ = before.try_push(handle));
    let (cutoff, result) = (cutoff(), call.forward());
    if result as i32 != 0 {
        note_failure(abi, requests, &before, cutoff, result as i32);
        return result;
    }
    // SAFETY: the call has succeeded.
    let positions = unsafe { which.completed(call, abi, &before) };
    let completed: ArrayVec<usize, FEW> = positions.map(|(_, position)| before[position]).collect();
    if !completed.is_empty() {
        note_completed(Thread::current(), abi, &completed, cutoff);
    }
    result
}

#[inline(always)]
pub fn note_completed(thread: &'static Thread, abi: &Abi, handles: &[usize], cutoff: u64) {
    let in_lane = session::record_in_lane(
        thread,
        #[inline(always)]
        |recorder| Some(recorder.complete_in_lane(handles, abi.request_null, cutoff)),
    );
    let (left, is_settled) = in_lane.unwrap_or((handles.len(), false));
    if !is_settled {
        note_completed_slowly(abi, handles, left, cutoff);
    }
}

/// The lane has finished all but the first `left`. Others may share the handles of those.
#[inline(never)]
fn note_completed_slowly(abi: &Abi, handles: &[usize], left: usize, cutoff: u64) {
    session::record(|recorder| {
        for (position, &handle) in
            handles.iter().enumerate().filter(|&(_, &it)| it != abi.request_null)
        {
            if position < left {
                recorder.request_completed(handle, cutoff, 0, false);
            } else {
                recorder.earlier_requests_landed(handle, cutoff);
            }
        }
    });
}

/// A call that tells which operations are over, but leaves their requests to a later call.
fn look(call: &mut Call, abi: &Abi, requests: Requests, which: Which, statuses: usize) -> usize {
    complete_with_statuses(call, abi, requests, which, statuses, true)
}

#[inline(never)]
fn complete_with_statuses(
    call: &mut Call,
    abi: &Abi,
    requests: Requests,
    which: Which,
    statuses: usize,
    keeps_requests: bool,
) -> usize {
    if requests.count > MAX_REQUESTS {
        session::record(|recorder| recorder.note_too_many_requests());
        return call.forward();
    }
    let (before, mut own_statuses): (Vec<usize>, Vec<Status>) =
        (requests.handles(abi).collect(), Vec::new());
    if (wants_sizes() || options::verifies())
        && call.arguments[statuses] == abi.status_ignore
        && !before.is_empty()
    {
        let count = if matches!(which, Which::Any { .. }) { 1 } else { before.len() };
        own_statuses.resize(count, Status::default());
        call.arguments[statuses] = sys::address_of_mut(&mut own_statuses[..]);
    }
    look_at_arrivals();
    let (cutoff, result) = (cutoff(), call.forward());
    if result as i32 != 0 {
        note_failure(abi, requests, &before, cutoff, result as i32);
        return result;
    }
    let has_status = call.arguments[statuses] != abi.status_ignore;
    // SAFETY: the call has succeeded.
    for (status, position) in unsafe { which.completed(call, abi, &before) } {
        let (status, handle) =
            (call.arguments[statuses] + status * abi.status_bytes, before[position]);
        if options::verifies() {
            // SAFETY: the call has filled that status, for that request.
            unsafe { verify::completed(abi, handle, cutoff, Some(status)) };
        }
        if keeps_requests {
            session::record(|recorder| recorder.request_landed(handle));
        } else if let Some(tickets) =
            session::record(|recorder| recorder.request_completed(handle, cutoff, 0, has_status))
                .flatten()
        {
            // SAFETY: the call has filled that status, for a receive.
            let received = unsafe { queries::received_bytes(abi, status) };
            session::record(|recorder| {
                recorder.finish_transfers(&tickets, Outcome { error: 0, received })
            });
        }
    }
    result
}

/// After an error, the handles that changed tell which requests ended.
#[cold]
pub fn note_failure(abi: &Abi, requests: Requests, before: &[usize], cutoff: u64, error: i32) {
    for (&handle, _) in before.iter().zip(requests.handles(abi)).filter(|&(&old, now)| old != now) {
        session::record(|recorder| recorder.request_completed(handle, cutoff, error, false));
        // SAFETY: there is no status.
        unsafe { verify::completed(abi, handle, cutoff, None) };
    }
}

fn start(call: &Call, abi: &Abi, requests: Requests) -> usize {
    let before: Vec<usize> = requests.handles(abi).take(MAX_REQUESTS).collect();
    if options::verifies() {
        before.iter().for_each(|&handle| verify::starting(call, abi, handle));
    }
    session::record(|recorder| {
        before.iter().for_each(|&handle| recorder.persistent_started(handle, call.return_address))
    });
    guard::around_transfer();
    let result = call.forward();
    // Open MPI replaces a request whose last use it has not quite finished with.
    for (&old, new) in before.iter().zip(requests.handles(abi)).filter(|&(&old, new)| old != new) {
        session::record(|recorder| recorder.request_renamed(old, new));
        verify::renamed(old, new);
    }
    result
}

fn cancel(call: &mut Call, abi: &Abi) -> usize {
    for handle in one(call).handles(abi) {
        session::record(|recorder| recorder.request_cancelled(handle));
    }
    call.forward()
}

fn free(call: &mut Call, abi: &Abi) -> usize {
    for handle in one(call).handles(abi) {
        session::record(|recorder| recorder.request_freed(handle));
        if options::verifies() {
            verify::freed(abi, handle);
        }
    }
    call.forward()
}

//! Starting, waiting for, testing and freeing requests.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::abi::Abi;
use super::transfer::Status;
use super::{mpi_hooks, queries};
use crate::hook::Call;
use crate::recorder::{AwaitedSize, Outcome, cutoff, wants_sizes};
use crate::{session, sys};

mpi_hooks! {
    "Wait" [""] => |call, abi| complete(call, abi, one(call), Which::All, 1),
    "Test" [""] => |call, abi| complete(call, abi, one(call), Which::AllIf(1), 2),
    "Waitall" [""] => |call, abi| complete(call, abi, many(call), Which::All, 2),
    "Testall" [""] => |call, abi| complete(call, abi, many(call), Which::AllIf(2), 3),
    "Waitany" [""] => |call, abi| complete(call, abi, many(call), Which::Any { flag: None }, 3),
    "Testany" [""] => |call, abi| complete(call, abi, many(call), Which::Any { flag: Some(3) }, 4),
    "Waitsome" [""] => |call, abi| complete(call, abi, many(call), Which::Some, 4),
    "Testsome" [""] => |call, abi| complete(call, abi, many(call), Which::Some, 4),
    "Start" [""] => |call, abi| start(call, abi, one(call)),
    "Startall" [""] => |call, abi| start(call, abi, many(call)),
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
    fn new(array: usize, count: i32) -> Self {
        Self { array, count: if array == 0 { 0 } else { count.max(0) as usize } }
    }

    #[inline]
    fn handles(self, abi: &Abi) -> impl Iterator<Item = usize> {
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

#[inline]
fn complete(
    call: &mut Call,
    abi: &Abi,
    requests: Requests,
    which: Which,
    statuses: usize,
) -> usize {
    // The call overwrites the handles of the requests that it completes.
    if requests.count <= 32 {
        let before: ArrayVec<usize, 32> = requests.handles(abi).collect();
        complete_known(call, abi, requests, &before, which, statuses)
    } else if requests.count <= MAX_REQUESTS {
        complete_known(
            call,
            abi,
            requests,
            &requests.handles(abi).collect::<Vec<_>>(),
            which,
            statuses,
        )
    } else {
        session::record(|recorder| recorder.note_too_many_requests());
        call.forward()
    }
}

/// The copies of more would not fit the library's heap.
const MAX_REQUESTS: usize = 200_000;

fn complete_known(
    call: &mut Call,
    abi: &Abi,
    requests: Requests,
    before: &[usize],
    which: Which,
    statuses: usize,
) -> usize {
    let mut own_statuses: Vec<Status> = Vec::new();
    if wants_sizes() && call.arguments[statuses] == abi.status_ignore && !before.is_empty() {
        own_statuses.resize(
            if matches!(which, Which::Any { .. }) { 1 } else { before.len() },
            Status::default(),
        );
        call.arguments[statuses] = sys::address_of_mut(&mut own_statuses[..]);
    }
    let (cutoff, result) = (cutoff(), call.forward());
    if result as i32 != 0 {
        let ended =
            before.iter().zip(requests.handles(abi)).filter(|&(&before, now)| before != now);
        session::record(|recorder| {
            ended.for_each(|(&handle, _)| {
                drop(recorder.request_completed(handle, cutoff, result as i32, false))
            })
        });
        return result;
    }
    // SAFETY: the call has succeeded.
    let filled = unsafe { which.filled(call, before.len()) };
    if filled.is_empty() {
        return result;
    }
    let has_status = call.arguments[statuses] != abi.status_ignore;
    let awaited: Option<Vec<(usize, AwaitedSize)>> = session::record(|recorder| {
        let complete = |status| {
            // SAFETY: `status` is among the filled ones.
            let &handle = before
                .get(unsafe { which.request(call, status) })
                .filter(|&&handle| handle != abi.request_null)?;
            Some((status, recorder.request_completed(handle, cutoff, 0, has_status)?))
        };
        filled.filter_map(complete).collect()
    });
    for (status, tickets) in awaited.into_iter().flatten() {
        // SAFETY: the call has filled that status, for a receive.
        let received = unsafe {
            queries::received_bytes(abi, call.arguments[statuses] + status * abi.status_bytes)
        };
        session::record(|recorder| {
            recorder.finish_transfers(&tickets, Outcome { error: 0, received })
        });
    }
    result
}

fn start(call: &Call, abi: &Abi, requests: Requests) -> usize {
    let before: Vec<usize> = requests.handles(abi).take(MAX_REQUESTS).collect();
    session::record(|recorder| {
        before.iter().for_each(|&handle| recorder.persistent_started(handle, call.return_address))
    });
    let result = call.forward();
    // Open MPI replaces a request whose last use it has not quite finished with.
    for (&old, new) in before.iter().zip(requests.handles(abi)).filter(|&(&old, new)| old != new) {
        session::record(|recorder| recorder.request_renamed(old, new));
    }
    result
}

fn free(call: &mut Call, abi: &Abi) -> usize {
    session::record(|recorder| {
        one(call).handles(abi).for_each(|handle| recorder.request_freed(handle))
    });
    call.forward()
}

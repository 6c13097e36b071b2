//! Sends, receives and collectives.

use pinwatch_trace::Access::{self, Read, Write};
use pinwatch_trace::{Affects, Span};
use pinwatch_tracker::{Gap, Operation};
use rustc_hash::FxHashMap;

use self::Share::{Each, EachAtRoot, One, OneAtRoot};
use super::{groups, nccl_hooks, registrations};
use crate::dispatch::{Call, invoke};
use crate::hooks::cuda::stream;
use crate::os::{elf, sys};
use crate::session::{self, Locked};

/// By `ncclDataType_t`.
const ELEMENT_BYTES: [u64; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];

static UNDESCRIBED: Gap = Gap {
    name: "nccl-calls",
    affects: Affects::Detail,
    text: "some NCCL calls were not judged, because their datatype or communicator is not known",
};

// Each has its buffers first, then a count and a datatype, and last a communicator and a stream.
// The number is the communicator's position, and a root comes just before that.
nccl_hooks! {
    "ncclSend" => |call| transfer(call, 4, &[(Read, One)]),
    "ncclRecv" => |call| transfer(call, 4, &[(Write, One)]),
    "ncclPutSignal" => |call| transfer(call, 9, &[(Read, One)]),
    "ncclBcast" => broadcast_in_place,
    "ncclBroadcast" => |call| transfer(call, 5, &[(Read, OneAtRoot), (Write, One)]),
    "ncclReduce" => |call| transfer(call, 6, &[(Read, One), (Write, OneAtRoot)]),
    "ncclAllReduce" => |call| transfer(call, 5, &[(Read, One), (Write, One)]),
    "ncclReduceScatter" => |call| transfer(call, 5, &[(Read, Each), (Write, One)]),
    "ncclAllGather" => |call| transfer(call, 4, &[(Read, One), (Write, Each)]),
    "ncclAlltoAll" => |call| transfer(call, 4, &[(Read, Each), (Write, Each)]),
    "ncclGather" => |call| transfer(call, 5, &[(Read, One), (Write, EachAtRoot)]),
    "ncclScatter" => |call| transfer(call, 5, &[(Read, EachAtRoot), (Write, One)]),
    "ncclCommDestroy" => end_communicator,
    "ncclCommAbort" => end_communicator,
}

/// How many times the count a buffer holds: once, or once for each rank.
#[derive(Clone, Copy)]
enum Share {
    One,
    Each,
    OneAtRoot,
    EachAtRoot,
}

#[derive(Clone, Copy)]
struct Communicator {
    rank: i32,
    size: u64,
}

static COMMUNICATORS: Locked<FxHashMap<u64, Communicator>> = Locked::new();

/// To be asked before the call, after which a nonblocking communicator refuses questions.
fn communicator(call: &Call, position: usize) -> Option<Communicator> {
    let handle = Some(call.word(position)).filter(|&handle| handle != 0)?;
    if let Some(known) = COMMUNICATORS.with(|all, _| all.get(&handle).copied())? {
        return Some(known);
    }
    // A process may hold several copies of NCCL.
    let ask = |name: &str| {
        let function = elf::with_object_at(call.binding.real()?, |it| it.symbol(name))??;
        let mut answer = 0i32;
        // SAFETY: both functions take a communicator of their library, and a pointer to an integer.
        let error =
            unsafe { invoke(function, [handle as usize, sys::address_of_mut(&mut answer)]) };
        (error as i32 == 0).then_some(answer)
    };
    let new = Communicator { rank: ask("ncclCommUserRank")?, size: ask("ncclCommCount")? as u64 };
    COMMUNICATORS.with(|all, _| all.insert(handle, new));
    Some(new)
}

fn broadcast_in_place(call: &Call) -> usize {
    let is_root = communicator(call, 4).is_some_and(|it| it.rank == call.int(3));
    transfer(call, 4, &[(if is_root { Read } else { Write }, One)])
}

/// `position` is the communicator's.
fn transfer(call: &Call, position: usize, buffers: &[(Access, Share)]) -> usize {
    let element = ELEMENT_BYTES.get(call.int(buffers.len() + 1) as usize);
    let Some((element, Communicator { rank, size })) = element.zip(communicator(call, position))
    else {
        session::record(|tracker| tracker.report(&UNDESCRIBED));
        return call.forward();
    };
    let (bytes, is_root) =
        (call.word(buffers.len()).saturating_mul(*element), rank == call.int(position - 1));
    let describe = |(at, &(access, share)): (usize, &(Access, Share))| {
        let shares = match share {
            OneAtRoot | EachAtRoot if !is_root => 0,
            One | OneAtRoot => 1,
            Each | EachAtRoot => size,
        };
        // The root of a broadcast in place keeps its bytes.
        let is_kept = matches!(buffers, [(_, OneAtRoot), _])
            && is_root
            && access == Write
            && call.word(0) == call.word(1);
        let span = Span::new(call.word(at), bytes.saturating_mul(shares));
        (!span.is_empty() && !is_kept).then_some((access, span))
    };
    let stream = stream(call, position + 1);
    groups::forward(call, |group, tracker| {
        group.operations.push(Operation {
            name: call.name(),
            site: tracker.site(&session::call(call.name())),
            stream,
            communicator: call.word(position),
            buffers: buffers.iter().enumerate().filter_map(describe).collect(),
        })
    })
}

/// Recorded first, since another thread may get the handle as soon as the call has ended it.
fn end_communicator(call: &Call) -> usize {
    COMMUNICATORS.with(|all, _| all.remove(&call.word(0)));
    registrations::communicator_ended(call.word(0));
    session::observe(call.name(), |tracker, seen| tracker.communicator_ended(seen, call.word(0)));
    call.forward()
}

//! Windows, and the origin buffers of one-sided operations.

use pinwatch_trace::{Access, MemoryKind, Span};
use pinwatch_tracker::NewBlock;

use super::abi::Abi;
use super::arguments::Arguments;
use super::mpi_hooks;
use super::point_to_point::with_peer;
use super::transfer::{Describe, ending, made, owned, until_request_or_flush};
use crate::dispatch::Call;
use crate::session::{self, cutoff};

/// Stands in place of a target for the window's own memory, which no flush ends.
const EXPOSED: i32 = i32::MIN;

mpi_hooks! {
    "Put" ["", "_c"] => |call, abi| until_synchronised(call, abi, 3, 7, put),
    "Get" ["", "_c"] => |call, abi| until_synchronised(call, abi, 3, 7, get),
    "Accumulate" ["", "_c"] => |call, abi| until_synchronised(call, abi, 3, 8, put),
    "Get_accumulate" ["", "_c"] => |call, abi| until_synchronised(call, abi, 6, 11, get_accumulate),
    "Fetch_and_op" [""] => |call, abi| until_synchronised(call, abi, 3, 6, fetch_and_op),
    "Compare_and_swap" [""] => |call, abi| until_synchronised(call, abi, 4, 6, compare_and_swap),
    "Rput" ["", "_c"] => |call, abi| until_request_or_flush(call, abi, 8, put),
    "Rget" ["", "_c"] => |call, abi| until_request_or_flush(call, abi, 8, get),
    "Raccumulate" ["", "_c"] => |call, abi| until_request_or_flush(call, abi, 9, put),
    "Rget_accumulate" ["", "_c"] => |call, abi| until_request_or_flush(call, abi, 12, get_accumulate),

    "Win_fence" [""] => |call, abi| synchronise_all(call, abi, 1),
    "Win_complete" [""] => |call, abi| synchronise_all(call, abi, 0),
    "Win_unlock_all" [""] => |call, abi| synchronise_all(call, abi, 0),
    "Win_flush_all" [""] => |call, abi| synchronise_all(call, abi, 0),
    "Win_flush_local_all" [""] => |call, abi| synchronise_all(call, abi, 0),
    "Win_unlock" [""] => synchronise_one,
    "Win_flush" [""] => synchronise_one,
    "Win_flush_local" [""] => synchronise_one,

    "Win_create" ["", "_c"] => create,
    "Win_allocate" ["", "_c"] => allocate,
    "Win_allocate_shared" ["", "_c"] => allocate,
    "Win_attach" [""] => attach,
    "Win_detach" [""] => |call, abi| ending(call, abi.handle(call.arguments[0]), |target| target == attachment(call)),
    "Win_free" [""] => free,
}

fn until_synchronised(
    call: &Call,
    abi: &Abi,
    target: usize,
    window: usize,
    describe: Describe,
) -> usize {
    owned(call, abi, || abi.handle(call.arguments[window]) as u64, call.int(target), describe)
}

fn synchronise_all(call: &Call, abi: &Abi, window: usize) -> usize {
    ending(call, abi.handle(call.arguments[window]), |target| target >= 0)
}

fn synchronise_one(call: &mut Call, abi: &Abi) -> usize {
    ending(call, abi.handle(call.arguments[1]), |target| target == call.int(0))
}

fn put(arguments: &mut Arguments) -> Option<()> {
    with_peer(arguments, Access::Read, 0, 3).map(drop)
}

fn get(arguments: &mut Arguments) -> Option<()> {
    with_peer(arguments, Access::Write, 0, 3).map(drop)
}

/// With `MPI_NO_OP` the origin's arguments are ignored.
fn reads_origin(arguments: &Arguments, operation: usize) -> bool {
    arguments.abi.handle(arguments.call.arguments[operation]) != arguments.abi.no_op
}

fn get_accumulate(arguments: &mut Arguments) -> Option<()> {
    if reads_origin(arguments, 10) {
        with_peer(arguments, Access::Read, 0, 6);
    }
    with_peer(arguments, Access::Write, 3, 6).map(drop)
}

/// One element at each of the first addresses; the datatype and the target follow them.
fn single_elements(arguments: &mut Arguments, accesses: &[Option<Access>]) -> Option<()> {
    let peer = Some(arguments.call.int(accesses.len() + 1))
        .filter(|&peer| peer != arguments.abi.proc_null)?;
    for (address, access) in
        accesses.iter().enumerate().filter_map(|(address, access)| Some((address, (*access)?)))
    {
        arguments.elements(access, address, 1, accesses.len())?.peer = peer;
    }
    Some(())
}

fn fetch_and_op(arguments: &mut Arguments) -> Option<()> {
    single_elements(
        arguments,
        &[reads_origin(arguments, 5).then_some(Access::Read), Some(Access::Write)],
    )
}

fn compare_and_swap(arguments: &mut Arguments) -> Option<()> {
    single_elements(arguments, &[Access::Read, Access::Read, Access::Write].map(Some))
}

fn exposed(arguments: &mut Arguments, address: usize) -> Option<()> {
    arguments
        .bytes(
            Access::ReadWrite,
            Span::new(arguments.call.word(address), arguments.call.word(address + 1)),
        )
        .map(drop)
}

fn create(call: &mut Call, abi: &Abi) -> usize {
    owned(call, abi, || made(call, abi, 5), EXPOSED, |arguments| exposed(arguments, 0))
}

/// A negative stand-in for a target, by which the same address finds its attachment again.
fn attachment(call: &Call) -> i32 {
    (call.word(1) ^ call.word(1) >> 31) as i32 | i32::MIN
}

fn attach(call: &mut Call, abi: &Abi) -> usize {
    let window = || abi.handle(call.arguments[0]) as u64;
    owned(call, abi, window, attachment(call), |arguments| exposed(arguments, 1))
}

fn allocate(call: &mut Call, abi: &Abi) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        // SAFETY: the call has just written the address.
        let span = Span::new(unsafe { call.pointee(4) }.unwrap_or(0), call.word(0));
        let block = NewBlock {
            context: made(call, abi, 5),
            ..NewBlock::private(MemoryKind::Library, span)
        };
        session::observe(call.name(), |tracker, seen| tracker.allocated(seen, block));
    }
    result
}

fn free(call: &mut Call, abi: &Abi) -> usize {
    let window =
    // SAFETY: the argument points to a window.
        if call.arguments[0] == 0 { 0 } else { unsafe { abi.handle_at(call.arguments[0], 0) } };
    let (cutoff, result) = (cutoff(), ending(call, window, |_| true));
    if result as i32 == 0 && window != 0 {
        session::observe(call.name(), |tracker, seen| {
            tracker.context_ended(seen, window as u64, cutoff)
        });
    }
    result
}

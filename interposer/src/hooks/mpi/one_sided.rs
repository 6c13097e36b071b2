//! Windows, and the origin buffers of one-sided operations.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinwatch_trace::{Access, MemoryKind, Span, facts};
use pinwatch_tracker::{NewBlock, NewWindow};

use super::Inside;
use super::arguments::Arguments;
use super::beginning::Describe;
use super::mpi_hooks;
use super::point_to_point::with_peer;
use super::queries::Communicator;
use super::transfer::{ending, made, owned, until_request_or_flush};
use crate::dispatch::Call;
use crate::session::{self, cutoff};

/// Stands in place of a target for the window's own memory, which no flush ends.
const EXPOSED: i32 = i32::MIN;

/// Whether any window has had memory of the program's own, which alone it can free too early.
static HAS_OWN_MEMORY: AtomicBool = AtomicBool::new(false);

mpi_hooks! {
    "Put" ["", "_c"] => |call, mpi| until_synchronised(call, mpi, 3, 7, put),
    "Get" ["", "_c"] => |call, mpi| until_synchronised(call, mpi, 3, 7, get),
    "Accumulate" ["", "_c"] => |call, mpi| until_synchronised(call, mpi, 3, 8, put),
    "Get_accumulate" ["", "_c"] => |call, mpi| until_synchronised(call, mpi, 6, 11, get_accumulate),
    "Fetch_and_op" [""] => |call, mpi| until_synchronised(call, mpi, 3, 6, fetch_and_op),
    "Compare_and_swap" [""] => |call, mpi| until_synchronised(call, mpi, 4, 6, compare_and_swap),
    "Rput" ["", "_c"] => |call, mpi| with_request(call, mpi, 3, 7, put),
    "Rget" ["", "_c"] => |call, mpi| with_request(call, mpi, 3, 7, get),
    "Raccumulate" ["", "_c"] => |call, mpi| with_request(call, mpi, 3, 8, put),
    "Rget_accumulate" ["", "_c"] => |call, mpi| with_request(call, mpi, 6, 11, get_accumulate),

    "Win_fence" [""] => fence,
    "Win_complete" [""] => |call, mpi| synchronise_all(call, mpi, 0),
    "Win_unlock_all" [""] => |call, mpi| synchronise_all(call, mpi, 0),
    "Win_flush_all" [""] => |call, mpi| synchronise_all(call, mpi, 0),
    "Win_flush_local_all" [""] => |call, mpi| synchronise_all(call, mpi, 0),
    "Win_unlock" [""] => synchronise_one,
    "Win_flush" [""] => synchronise_one,
    "Win_flush_local" [""] => synchronise_one,

    "Win_create" ["", "_c"] => create,
    "Win_create_dynamic" [""] => create_dynamic,
    "Win_allocate" ["", "_c"] => allocate,
    "Win_allocate_shared" ["", "_c"] => allocate,
    "Win_attach" [""] => attach,
    "Win_detach" [""] => |call, mpi| ending(call, mpi.handle(call.arguments[0]), |target| target == attachment(call)),
    "Win_free" [""] => free,
}

fn until_synchronised(
    call: &Call,
    mpi: &Inside,
    target: usize,
    window: usize,
    describe: Describe,
) -> usize {
    note_access(call, mpi, target, window);
    owned(call, mpi, || mpi.handle(call.arguments[window]) as u64, call.int(target), describe)
}

/// The request follows the window.
fn with_request(
    call: &mut Call,
    mpi: &Inside,
    target: usize,
    window: usize,
    describe: Describe,
) -> usize {
    note_access(call, mpi, target, window);
    until_request_or_flush(call, mpi, window + 1, describe)
}

/// The displacement follows the target, and then its count, unless one element is meant.
fn note_access(call: &Call, mpi: &Inside, target: usize, window: usize) {
    let (rank, has_count) = (call.int(target), window > target + 3);
    if HAS_OWN_MEMORY.load(Relaxed)
        && rank >= 0
        && (!has_count || Arguments::new(call, mpi).count(target + 2) > 0)
    {
        let window = (mpi.handle(call.arguments[window]) as u64, rank);
        session::observe(call.name(), |tracker, seen| {
            tracker.window_accessed(seen, window, call.word(target + 1))
        });
    }
}

fn note_synchronised(call: &Call, mpi: &Inside, window: usize, is_fence: bool) {
    if HAS_OWN_MEMORY.load(Relaxed) {
        let window = mpi.handle(call.arguments[window]) as u64;
        session::record(|tracker| tracker.window_synchronized(window, is_fence));
    }
}

fn fence(call: &mut Call, mpi: &Inside) -> usize {
    note_synchronised(call, mpi, 1, true);
    ending(call, mpi.handle(call.arguments[1]), |target| target >= 0)
}

fn synchronise_all(call: &Call, mpi: &Inside, window: usize) -> usize {
    note_synchronised(call, mpi, window, false);
    ending(call, mpi.handle(call.arguments[window]), |target| target >= 0)
}

fn synchronise_one(call: &mut Call, mpi: &Inside) -> usize {
    note_synchronised(call, mpi, 1, false);
    ending(call, mpi.handle(call.arguments[1]), |target| target == call.int(0))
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

fn create(call: &mut Call, mpi: &Inside) -> usize {
    let result =
        owned(call, mpi, || made(call, mpi, 5), EXPOSED, |arguments| exposed(arguments, 0));
    if result as i32 == 0 {
        note_made(call, mpi, 4, (call.word(0), call.int(2) as u32));
    }
    result
}

/// Its displacements are addresses.
fn create_dynamic(call: &mut Call, mpi: &Inside) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        note_made(call, mpi, 1, (0, 1));
    }
    result
}

/// The window follows the communicator.
fn note_made(call: &Call, mpi: &Inside, communicator: usize, (base, unit): (u64, u32)) {
    session::shielded(|| {
        let members = Communicator::of(mpi, call.arguments[communicator])?;
        let has_world = session::record(|tracker| tracker.has_fact(facts::RANK))?;
        let group = members.digest(mpi, has_world);
        let window = NewWindow { group, rank: members.rank, base, unit };
        HAS_OWN_MEMORY.store(true, Relaxed);
        session::record(|tracker| tracker.window_made(made(call, mpi, communicator + 1), window))
    });
}

/// A negative stand-in for a target, by which the same address finds its attachment again.
fn attachment(call: &Call) -> i32 {
    (call.word(1) ^ call.word(1) >> 31) as i32 | i32::MIN
}

fn attach(call: &mut Call, mpi: &Inside) -> usize {
    let window = || mpi.handle(call.arguments[0]) as u64;
    owned(call, mpi, window, attachment(call), |arguments| exposed(arguments, 1))
}

fn allocate(call: &mut Call, mpi: &Inside) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        // SAFETY: the call has just written the address.
        let span = Span::new(unsafe { call.pointee(4) }.unwrap_or(0), call.word(0));
        let block = NewBlock {
            context: made(call, mpi, 5),
            ..NewBlock::private(MemoryKind::Library, span)
        };
        session::observe(call.name(), |tracker, seen| tracker.allocated(seen, block));
    }
    result
}

fn free(call: &mut Call, mpi: &Inside) -> usize {
    let window =
    // SAFETY: the argument points to a window.
        if call.arguments[0] == 0 { 0 } else { unsafe { mpi.handle_at(call.arguments[0], 0) } };
    session::record(|tracker| tracker.window_freed(window as u64));
    let (cutoff, result) = (cutoff(), ending(call, window, |_| true));
    if result as i32 == 0 && window != 0 {
        session::observe(call.name(), |tracker, seen| {
            tracker.context_ended(seen, window as u64, cutoff)
        });
    }
    result
}

//! Calls that take or give memory without communicating.

use pinwatch_trace::Access::{self, Read, ReadWrite, Write};
use pinwatch_trace::{Channel, MemoryKind, Span};
use pinwatch_tracker::{Call as Seen, NewBlock};

use super::Inside;
use super::arguments::Arguments;
use super::beginning::Describe;
use super::mpi_hooks;
use super::transfer::{blocking, ending, owned};
use crate::dispatch::Call;
use crate::os::sys;
use crate::session::{self, cutoff};

/// Stands for the process as the owner of an attached buffer. No handle has this value.
const PROCESS: usize = usize::MAX;

mpi_hooks! {
    "Alloc_mem" [""] => allocate,
    "Free_mem" [""] => free,
    "Pack" ["", "_c"] => |call, mpi| blocking(call, mpi, |a| packing(a, (Read, 0), (Write, 3), a.is_large_count())),
    "Unpack" ["", "_c"] => |call, mpi| blocking(call, mpi, |a| packing(a, (Write, 3), (Read, 0), a.is_large_count())),
    "Pack_external" ["", "_c"] => |call, mpi| blocking(call, mpi, |a| packing(a, (Read, 1), (Write, 4), true)),
    "Unpack_external" ["", "_c"] => |call, mpi| blocking(call, mpi, |a| packing(a, (Write, 4), (Read, 1), true)),
    "Reduce_local" ["", "_c"] => |call, mpi| blocking(call, mpi, reduce),
    "Buffer_attach" ["", "_c"] => |call, mpi| attach(call, mpi, PROCESS, |a| attached(a, 0)),
    "Comm_attach_buffer" ["", "_c"] => |call, mpi| attach(call, mpi, owner(call, mpi), |a| attached(a, 1)),
    "Session_attach_buffer" ["", "_c"] => |call, mpi| attach(call, mpi, owner(call, mpi), |a| attached(a, 1)),
    "Buffer_detach" ["", "_c"] => |call, _| ending(call, PROCESS, |_| true),
    "Comm_detach_buffer" ["", "_c"] => |call, mpi| ending(call, owner(call, mpi), |_| true),
    "Session_detach_buffer" ["", "_c"] => |call, mpi| ending(call, owner(call, mpi), |_| true),
}

fn allocate(call: &mut Call, _: &Inside) -> usize {
    let result = call.forward();
    if result as i32 == 0 {
        // SAFETY: the call has just written the address there.
        let span = Span::new(unsafe { call.pointee(2) }.unwrap_or(0), call.word(0));
        session::observe(call.name(), |tracker, seen| {
            tracker.allocated(seen, NewBlock::private(MemoryKind::Library, span))
        });
    }
    result
}

fn free(call: &mut Call, _: &Inside) -> usize {
    session::record(|tracker| {
        let block = tracker.block_at(call.word(0), |kind| kind == MemoryKind::Library)?;
        // The program frees this block, not the library.
        tracker.freed(&Seen::named(call.name()), block.kind, block.span, cutoff());
        Some(())
    });
    call.forward()
}

/// `packed` is followed by its size and a pointer to the position, both 64 bits `wide` or 32.
/// What is left of it from that position on is taken as used.
fn packing(
    arguments: &mut Arguments,
    typed: (Access, usize),
    packed: (Access, usize),
    wide: bool,
) -> Option<()> {
    let (call, (access, at)) = (arguments.call, packed);
    let size = if wide { call.word(at + 1) as i64 } else { call.int(at + 1).into() };
    // SAFETY: the position is one integer of that width.
    let position = unsafe { arguments.item(at + 2, 0, wide) }
        .filter(|position| (0..=size).contains(position))?;
    arguments.triple(typed.0, typed.1)?;
    arguments.bytes(
        access,
        Span::new(call.word(at).wrapping_add_signed(position), (size - position) as u64),
    );
    arguments.set_channel(Channel::Local);
    Some(())
}

fn reduce(arguments: &mut Arguments) -> Option<()> {
    arguments.elements(Read, 0, arguments.count(2), 3);
    arguments.elements(ReadWrite, 1, arguments.count(2), 3);
    arguments.set_channel(Channel::Local);
    Some(())
}

fn owner(call: &Call, mpi: &Inside) -> usize {
    mpi.handle(call.arguments[0])
}

fn attached(arguments: &mut Arguments, address: usize) -> Option<()> {
    // `MPI_BUFFER_AUTOMATIC` is a small number, positive or negative.
    let start =
        Some(arguments.call.word(address)).filter(|&start| start as i64 >= sys::page() as i64)?;
    let length = arguments.count(address + 1).try_into().ok()?;
    arguments.bytes(ReadWrite, Span::new(start, length)).map(|buffer| buffer.direct = false)
}

fn attach(call: &Call, mpi: &Inside, owner: usize, describe: Describe) -> usize {
    owned(call, mpi, || owner as u64, 0, describe)
}

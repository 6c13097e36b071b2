//! Copies and memsets. An asynchronous one names the argument that holds its stream.

use arrayvec::ArrayVec;
use pinwatch_trace::Access::{self, Read, Write};
use pinwatch_tracker::{Extent, Outcome, Residence, Side, StreamEvent, Ticket, Work};

use super::{driver_hooks, guard, stream};
use crate::dispatch::Call;
use crate::os::options;
use crate::session;

driver_hooks! {
    "cuMemcpy" ["", "_ptds"] => |call| copy(call, None),
    "cuMemcpyAsync" ["", "_ptsz"] => |call| copy(call, Some(3)),
    "cuMemcpyHtoD" ["_v2", "_v2_ptds"] => |call| copy(call, None),
    "cuMemcpyHtoDAsync" ["_v2", "_v2_ptsz"] => |call| copy(call, Some(3)),
    "cuMemcpyDtoH" ["_v2", "_v2_ptds"] => |call| copy(call, None),
    "cuMemcpyDtoHAsync" ["_v2", "_v2_ptsz"] => |call| copy(call, Some(3)),
    "cuMemcpyDtoD" ["_v2", "_v2_ptds"] => |call| copy(call, None),
    "cuMemcpyDtoDAsync" ["_v2", "_v2_ptsz"] => |call| copy(call, Some(3)),
    "cuMemcpyPeer" ["", "_ptds"] => |call| copy_to_peer(call, None),
    "cuMemcpyPeerAsync" ["", "_ptsz"] => |call| copy_to_peer(call, Some(5)),
    "cuMemcpyHtoA" ["_v2", "_v2_ptds"] => |call| run(call, None, &[line(call, Read, 2, 3)]),
    "cuMemcpyHtoAAsync" ["_v2", "_v2_ptsz"] => |call| run(call, Some(4), &[line(call, Read, 2, 3)]),
    "cuMemcpyAtoH" ["_v2", "_v2_ptds"] => |call| run(call, None, &[line(call, Write, 0, 3)]),
    "cuMemcpyAtoHAsync" ["_v2", "_v2_ptsz"] => |call| run(call, Some(4), &[line(call, Write, 0, 3)]),
    "cuMemcpy2D" ["_v2", "_v2_ptds"] => |call| copy_2d(call, None),
    "cuMemcpy2DAsync" ["_v2", "_v2_ptsz"] => |call| copy_2d(call, Some(1)),
    "cuMemcpy2DUnaligned" ["_v2", "_v2_ptds"] => |call| copy_2d(call, None),
    "cuMemcpy3D" ["_v2", "_v2_ptds"] => |call| copy_3d(call, None),
    "cuMemcpy3DAsync" ["_v2", "_v2_ptsz"] => |call| copy_3d(call, Some(1)),
    "cuMemcpy3DPeer" ["", "_ptds"] => |call| copy_3d(call, None),
    "cuMemcpy3DPeerAsync" ["", "_ptsz"] => |call| copy_3d(call, Some(1)),
    "cuMemsetD8" ["_v2", "_v2_ptds"] => |call| set(call, None, 1),
    "cuMemsetD8Async" ["", "_ptsz"] => |call| set(call, Some(3), 1),
    "cuMemsetD16" ["_v2", "_v2_ptds"] => |call| set(call, None, 2),
    "cuMemsetD16Async" ["", "_ptsz"] => |call| set(call, Some(3), 2),
    "cuMemsetD32" ["_v2", "_v2_ptds"] => |call| set(call, None, 4),
    "cuMemsetD32Async" ["", "_ptsz"] => |call| set(call, Some(3), 4),
    "cuMemsetD2D8" ["_v2", "_v2_ptds"] => |call| set_2d(call, None, 1),
    "cuMemsetD2D8Async" ["", "_ptsz"] => |call| set_2d(call, Some(5), 1),
    "cuMemsetD2D16" ["_v2", "_v2_ptds"] => |call| set_2d(call, None, 2),
    "cuMemsetD2D16Async" ["", "_ptsz"] => |call| set_2d(call, Some(5), 2),
    "cuMemsetD2D32" ["_v2", "_v2_ptds"] => |call| set_2d(call, None, 4),
    "cuMemsetD2D32Async" ["", "_ptsz"] => |call| set_2d(call, Some(5), 4),
    "cuMemcpyBatchAsync" ["", "_ptsz", "_v2", "_v2_ptsz"] => copy_batch,
}

/// The driver stages pageable memory, and copies between two host buffers itself.
pub fn asynchronous_copy_waits(sides: &[Residence]) -> bool {
    sides.contains(&Residence::Unknown)
        || sides.len() == 2 && !sides.iter().any(|it| it.is_on_device())
}

/// A plain copy or memset within the device returns before it has run.
fn plain_copy_waits(sides: &[Residence]) -> bool {
    !sides.iter().all(|side| side.is_on_device())
}

#[inline(never)]
fn run(call: &Call, stream_argument: Option<usize>, sides: &[Side]) -> usize {
    if !session::begin() {
        return call.forward();
    }
    if options::guards() {
        guard::before_use(call, sides.iter().map(Side::span));
    }
    let stream = stream(call, stream_argument.map_or(0, |index| call.word(index)));
    let waits = if stream_argument.is_some() { asynchronous_copy_waits } else { plain_copy_waits };
    let begun = session::observe(call.name(), |tracker, seen| {
        tracker.begin_work(seen, &Work { stream, sides, waits })
    });
    let result = call.forward();
    if let Some(begun) = begun.filter(|begun| result as i32 != 0 || !begun.is_over()) {
        session::observe(call.name(), |tracker, seen| {
            tracker.end_work(seen, stream, &begun, result as i32)
        });
    }
    result
}

#[inline]
fn line(call: &Call, access: Access, address: usize, length: usize) -> Side {
    Side { access, start: call.word(address), extent: Extent::line(call.word(length)) }
}

fn copy(call: &Call, stream: Option<usize>) -> usize {
    run(call, stream, &[line(call, Read, 1, 2), line(call, Write, 0, 2)])
}

fn copy_to_peer(call: &Call, stream: Option<usize>) -> usize {
    run(call, stream, &[line(call, Read, 2, 4), line(call, Write, 0, 4)])
}

fn set(call: &Call, stream: Option<usize>, element: u64) -> usize {
    let extent = Extent::line(call.word(2).saturating_mul(element));
    run(call, stream, &[Side { access: Write, start: call.word(0), extent }])
}

fn set_2d(call: &Call, stream: Option<usize>, element: u64) -> usize {
    let row = Extent::line(call.word(3).saturating_mul(element));
    let extent = Extent { rows: call.word(4), pitch: call.word(1), ..row };
    run(call, stream, &[Side { access: Write, start: call.word(0), extent }])
}

/// The fields that both sides of `CUDA_MEMCPY2D` and `CUDA_MEMCPY3D` have.
#[derive(Clone, Copy)]
#[repr(C)]
struct Place {
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side2d {
    origin: [u64; 2],
    place: Place,
    pitch: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side3d {
    origin: [u64; 3],
    level: u64,
    place: Place,
    reserved: u64,
    pitch: u64,
    rows: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Strided<S, const DIMENSIONS: usize> {
    sides: [S; 2],
    size: [u64; DIMENSIONS],
}

impl Place {
    /// `None` for an array, which has no address.
    fn side(self, access: Access, [x, y, z]: [u64; 3], extent: Extent) -> Option<Side> {
        const HOST: u32 = 1;
        const ARRAY: u32 = 3;
        let base = if self.memory_type == HOST { self.host } else { self.device };
        let offsets = [x, y.wrapping_mul(extent.pitch), z.wrapping_mul(extent.layer_pitch)];
        let start = offsets.into_iter().fold(base, u64::wrapping_add);
        (self.memory_type != ARRAY).then_some(Side { access, start, extent })
    }
}

fn copy_box<S>(
    call: &Call,
    stream: Option<usize>,
    sides: [S; 2],
    describe: impl Fn(Access, S) -> Option<Side>,
) -> usize {
    let sides = [Read, Write].into_iter().zip(sides);
    let sides: ArrayVec<Side, 2> = sides.filter_map(|(access, it)| describe(access, it)).collect();
    run(call, stream, &sides)
}

fn copy_2d(call: &Call, stream: Option<usize>) -> usize {
    // SAFETY: the first argument points to a `CUDA_MEMCPY2D`.
    let Some(Strided::<Side2d, 2> { sides, size: [width, rows] }) = (unsafe { call.pointee(0) })
    else {
        return call.forward();
    };
    copy_box(call, stream, sides, |access, Side2d { origin: [x, y], place, pitch }| {
        place.side(access, [x, y, 0], Extent { rows, pitch, ..Extent::line(width) })
    })
}

fn copy_3d(call: &Call, stream: Option<usize>) -> usize {
    // SAFETY: the first argument points to a `CUDA_MEMCPY3D`, or its twin for peers.
    let Some(Strided::<Side3d, 3> { sides, size: [width, rows, layers] }) =
        (unsafe { call.pointee(0) })
    else {
        return call.forward();
    };
    copy_box(call, stream, sides, |access, side| {
        let (pitch, layer_pitch) = (side.pitch, side.pitch.wrapping_mul(side.rows));
        side.place.side(access, side.origin, Extent { width, rows, pitch, layers, layer_pitch })
    })
}

/// The place of its stream among the arguments depends on the version that was looked up.
fn copy_batch(call: &mut Call) -> usize {
    if !session::begin() {
        return call.forward();
    }
    let count = if call.arguments[..3].contains(&0) { 0 } else { call.arguments[3] };
    // SAFETY: the targets, the sources and the sizes are arrays of `count` words.
    let item =
        |array: usize, index: usize| unsafe { *(call.arguments[array] as *const u64).add(index) };
    let side = |access, array, index| Side {
        access,
        start: item(array, index),
        extent: Extent::line(item(2, index)),
    };
    let sides = (0..count).flat_map(|index| [side(Read, 1, index), side(Write, 0, index)]);
    if options::guards() {
        guard::before_use(call, sides.clone().map(|side| side.span()));
    }
    let tickets: Option<Vec<Ticket>> = session::observe(call.name(), |tracker, seen| {
        tracker.stream(seen, StreamEvent::UnknownWork);
        sides.filter_map(|side| tracker.begin_unordered_copy(seen, &side)).collect()
    });
    let result = call.forward();
    if let Some(tickets) = tickets.filter(|tickets| !tickets.is_empty()) {
        let outcome = Outcome::of_error(result as i32);
        session::observe(call.name(), |tracker, seen| {
            tracker.finish_transfers(seen, &tickets, outcome)
        });
    }
    result
}

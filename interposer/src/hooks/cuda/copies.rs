//! Copies that may touch pinned host memory. An asynchronous one is taken to end with its call.

use pinwatch_trace::{Access, Channel, Span};

use super::driver_hooks;
use crate::hook::Call;
use crate::recorder::{Buffer, Caller, Outcome, Ticket};
use crate::session;

driver_hooks! {
    "cuMemcpy" ["", "_ptds"] => |call| copy(call, [source(call, 1, 2), target(call, 0, 2)]),
    "cuMemcpyAsync" ["", "_ptsz"] => |call| copy(call, [source(call, 1, 2), target(call, 0, 2)]),
    "cuMemcpyHtoD" ["_v2", "_v2_ptds"] => |call| copy(call, [source(call, 1, 2)]),
    "cuMemcpyHtoDAsync" ["_v2", "_v2_ptsz"] => |call| copy(call, [source(call, 1, 2)]),
    "cuMemcpyDtoH" ["_v2", "_v2_ptds"] => |call| copy(call, [target(call, 0, 2)]),
    "cuMemcpyDtoHAsync" ["_v2", "_v2_ptsz"] => |call| copy(call, [target(call, 0, 2)]),
    "cuMemcpyHtoA" ["_v2", "_v2_ptds"] => |call| copy(call, [source(call, 2, 3)]),
    "cuMemcpyHtoAAsync" ["_v2", "_v2_ptsz"] => |call| copy(call, [source(call, 2, 3)]),
    "cuMemcpyAtoH" ["_v2", "_v2_ptds"] => |call| copy(call, [target(call, 0, 3)]),
    "cuMemcpyAtoHAsync" ["_v2", "_v2_ptsz"] => |call| copy(call, [target(call, 0, 3)]),
    "cuMemcpy2D" ["_v2", "_v2_ptds"] => copy_2d,
    "cuMemcpy2DUnaligned" ["_v2", "_v2_ptds"] => copy_2d,
    "cuMemcpy2DAsync" ["_v2", "_v2_ptsz"] => copy_2d,
    "cuMemcpy3D" ["_v2", "_v2_ptds"] => copy_3d,
    "cuMemcpy3DAsync" ["_v2", "_v2_ptsz"] => copy_3d,
    "cuMemcpyBatchAsync" ["", "_ptsz", "_v2", "_v2_ptsz"] => copy_batch,
}

fn side(access: Access, span: Span) -> Buffer {
    Buffer::contiguous(Channel::Gpu, access, span)
}

/// The bytes between the rows of a box are not touched.
fn sides_of_box(spans: [Span; 2]) -> impl Iterator<Item = Buffer> {
    let sides = [Access::Read, Access::Write].into_iter().zip(spans);
    sides.map(|(access, span)| Buffer { is_exact: false, ..side(access, span) })
}

fn source(call: &Call, address: usize, length: usize) -> Buffer {
    side(Access::Read, Span::new(call.word(address), call.word(length)))
}

fn target(call: &Call, address: usize, length: usize) -> Buffer {
    side(Access::Write, Span::new(call.word(address), call.word(length)))
}

fn copy(call: &Call, sides: impl IntoIterator<Item = Buffer>) -> usize {
    if !session::begin() {
        return call.forward();
    }
    let caller = Caller { name: call.name(), return_address: call.return_address };
    let tickets: Option<Vec<Ticket>> = session::record(|recorder| {
        sides.into_iter().filter_map(|buffer| recorder.begin_gpu_copy(caller, &buffer)).collect()
    });
    let result = call.forward();
    if let Some(tickets) = tickets.filter(|tickets| !tickets.is_empty()) {
        session::record(|recorder| {
            recorder.finish_transfers(&tickets, Outcome { error: result as i32, received: None })
        });
    }
    result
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
    /// From the first byte of a box to its last. Empty for an array.
    fn envelope<const N: usize>(self, origin: [u64; N], size: [u64; N], strides: [u64; N]) -> Span {
        const HOST: u32 = 1;
        const ARRAY: u32 = 3;
        if self.memory_type == ARRAY || size.contains(&0) {
            return Span::default();
        }
        let offset = |point: [u64; N]| {
            point
                .iter()
                .zip(strides)
                .fold(0u64, |sum, (at, step)| sum.wrapping_add(at.wrapping_mul(step)))
        };
        let base = if self.memory_type == HOST { self.host } else { self.device };
        Span::new(
            base.wrapping_add(offset(origin)),
            offset(size.map(|length| length - 1)).wrapping_add(1),
        )
    }
}

fn copy_2d(call: &mut Call) -> usize {
    // SAFETY: the first argument points to a `CUDA_MEMCPY2D`.
    let Some(Strided::<Side2d, 2> { sides, size }) = (unsafe { call.pointee(0) }) else {
        return call.forward();
    };
    let spans = sides.map(|side| side.place.envelope(side.origin, size, [1, side.pitch]));
    copy(call, sides_of_box(spans))
}

fn copy_3d(call: &mut Call) -> usize {
    // SAFETY: the first argument points to a `CUDA_MEMCPY3D`.
    let Some(Strided::<Side3d, 3> { sides, size }) = (unsafe { call.pointee(0) }) else {
        return call.forward();
    };
    let spans = sides.map(|side| {
        side.place.envelope(side.origin, size, [1, side.pitch, side.pitch.wrapping_mul(side.rows)])
    });
    copy(call, sides_of_box(spans))
}

fn copy_batch(call: &mut Call) -> usize {
    let count = if call.arguments[..3].contains(&0) { 0 } else { call.arguments[3] };
    // SAFETY: the targets, the sources and the sizes are arrays of `count` words.
    let item =
        |array: usize, index: usize| unsafe { *(call.arguments[array] as *const u64).add(index) };
    let side = |access, array, index| side(access, Span::new(item(array, index), item(2, index)));
    copy(
        call,
        (0..count).flat_map(|index| [side(Access::Read, 1, index), side(Access::Write, 0, index)]),
    )
}

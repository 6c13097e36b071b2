//! Copies and memsets. An asynchronous one names the argument that holds its stream.

use pinwatch_trace::Access::{self, Read, Write};
use pinwatch_trace::Chance;
use pinwatch_tracker::{Begun, Extent, Residence, Side, Wait, Work};

use super::sides::{Copy2d, Copy3d, Sides};
use super::{Queue, driver_hooks, guard, markers};
use crate::dispatch::Call;
use crate::os::options;
use crate::session;

/// The driver puts aside a pageable source of up to this size, and need not wait for its stream.
const STAGED_BYTES: u64 = 64 << 10;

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
    "cuMemcpyDtoA" ["_v2", "_v2_ptds"] => |call| run(call, None, &[line(call, Read, 2, 3)]),
    "cuMemcpyAtoD" ["_v2", "_v2_ptds"] => |call| run(call, None, &[line(call, Write, 0, 3)]),
    "cuMemcpyWithAttributesAsync" ["", "_ptsz"] => copy_with_attributes,
    "cuMemcpyBatchAsync" ["", "_ptsz"] => |call| copy_batch(call, 8),
    "cuMemcpyBatchAsync" ["_v2", "_v2_ptsz"] => |call| copy_batch(call, 7),
}

/// The driver itself makes the last step of a copy to pageable memory, or within the host.
fn asynchronous_wait(sides: &[Residence], bytes: u64) -> Wait {
    match sides {
        [.., Residence::Pageable] => Wait::Promised,
        [from, to] if from.is_on_host() && to.is_on_host() => Wait::Promised,
        [Residence::Pageable, _] if bytes > STAGED_BYTES => Wait::ByChance(Chance::LargeUpload),
        _ => Wait::No,
    }
}

/// A plain copy or memset within the device returns before it has run.
fn plain_wait(sides: &[Residence], _: u64) -> Wait {
    let is_on_gpu = sides == [Residence::Managed] || sides.iter().all(|side| side.is_on_device());
    if is_on_gpu { Wait::IfSet } else { Wait::Promised }
}

#[inline(never)]
fn run(call: &Call, stream_argument: Option<usize>, sides: &[Side]) -> usize {
    if !session::begin() {
        return call.forward();
    }
    let queue = Queue::of(call, stream_argument.map_or(0, |index| call.word(index)));
    let waits = if stream_argument.is_some() { asynchronous_wait } else { plain_wait };
    let mut begun = Begun::default();
    begin(call, queue, &Work { stream: queue.stream, sides, waits }, &mut begun);
    let result = call.forward();
    end(call, queue, &begun, result);
    result
}

#[inline]
fn begin(call: &Call, queue: Queue, work: &Work, begun: &mut Begun) {
    if options::guards() {
        guard::before_use(call, work.sides.iter().map(Side::span));
    }
    markers::ask(Some(work.stream), |_| work.sides.iter().map(Side::span));
    session::observe_call(call, |tracker, seen| tracker.begin_work(seen, work, begun));
    markers::place(begun.markers.before, queue);
}

#[inline]
fn end(call: &Call, queue: Queue, begun: &Begun, result: usize) {
    if result as i32 != 0 || !begun.is_over() {
        session::observe(call.name(), |tracker, seen| {
            tracker.end_work(seen, queue.stream, begun, result as i32)
        });
    }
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

fn copy_2d(call: &Call, stream: Option<usize>) -> usize {
    // SAFETY: the first argument points to that structure.
    let copy = unsafe { (call.arguments[0] as *const Copy2d).as_ref() };
    run(call, stream, &copy.map(Copy2d::sides).unwrap_or_default())
}

fn copy_3d(call: &Call, stream: Option<usize>) -> usize {
    // SAFETY: the first argument points to that structure.
    let copy = unsafe { (call.arguments[0] as *const Copy3d).as_ref() };
    run(call, stream, &copy.map(Copy3d::sides).unwrap_or_default())
}

/// `CUmemcpyAttributes`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Attributes {
    source_order: u32,
    hints: [u32; 5],
}

impl Attributes {
    /// Leaves out a source that is read before the call returns.
    fn sides(self, [to, from, bytes]: [u64; 3]) -> Sides {
        const DURING_CALL: u32 = 2;
        let side = |(access, start)| Side { access, start, extent: Extent::line(bytes) };
        let skipped = usize::from(self.source_order == DURING_CALL);
        [(Read, from), (Write, to)].into_iter().skip(skipped).map(side).collect()
    }
}

fn copy_with_attributes(call: &mut Call) -> usize {
    // SAFETY: the fourth argument points to the attributes.
    let attributes = unsafe { call.pointee::<Attributes>(3) };
    run(
        call,
        Some(4),
        &attributes.map(|it| it.sides([0, 1, 2].map(|at| call.word(at)))).unwrap_or_default(),
    )
}

fn copy_batch(call: &Call, stream: usize) -> usize {
    let [targets, sources, sizes, count, attributes, starts, kinds, ..] = call.arguments;
    if !session::begin() || [targets, sources, sizes, attributes, starts].contains(&0) {
        return call.forward();
    }
    let queue = Queue::of(call, call.word(stream));
    // SAFETY: three arrays have a word for each copy. The other two have an entry for each kind of
    // copy: its attributes, and the first copy that has them.
    let sides = |index: usize| unsafe {
        let starts = std::slice::from_raw_parts(starts as *const usize, kinds);
        let kind = starts.partition_point(|&start| start <= index).checked_sub(1)?;
        let copy = [targets, sources, sizes].map(|array| *(array as *const u64).add(index));
        Some((*(attributes as *const Attributes).add(kind)).sides(copy))
    };
    let begin = |sides: Sides| {
        let work = Work { stream: queue.stream, sides: &sides, waits: asynchronous_wait };
        let mut begun = Begun::default();
        begin(call, queue, &work, &mut begun);
        begun
    };
    let begun = session::shielded(|| (0..count).filter_map(sides).map(begin).collect::<Vec<_>>());
    let result = call.forward();
    begun.iter().flatten().for_each(|begun| end(call, queue, begun, result));
    result
}

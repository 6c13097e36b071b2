//! Works out a derived datatype's bytes from the way that it was constructed.

use pinwatch_tracker::{Cap, Shape};
use smallvec::{SmallVec, smallvec};

use super::abi::{Abi, Family};
use super::datatypes::{Datatype, Measures};
use super::queries::{
    TYPE_CONTENTS, TYPE_CONTENTS_LARGE, TYPE_ENVELOPE, TYPE_ENVELOPE_LARGE, TYPE_FREE,
};
use crate::os::sys::address_of_mut;

/// Lossless, since a type that is nested deeper, or has more arguments, keeps its bounds, and
/// whatever meets those reports the gap.
const DEPTH: Cap = Cap::lossless(16, "datatype-depth");
const ARGUMENTS: Cap = Cap::lossless(200_000, "datatype-arguments");

/// Most constructors take no more.
type Few<T> = SmallVec<[T; 8]>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Combiner {
    Named,
    /// A duplicate, or a resized type.
    Same,
    Contiguous,
    Vector {
        in_bytes: bool,
    },
    Indexed {
        in_bytes: bool,
    },
    IndexedBlock {
        in_bytes: bool,
    },
    Struct,
    Subarray,
    Darray,
    Other,
}

impl Combiner {
    fn from_code(abi: &Abi, code: i32) -> Self {
        // MPICH's numbering.
        let code = match abi.family {
            Family::Mpich => Some(code),
            Family::OpenMpi => Some(code + 1),
            Family::Standard => [1, 2, 3, 4, 6, 7, 9, 10, 19, 12, 13, 14, 15, 16, 17, 18]
                .get((code - 101) as usize)
                .copied(),
        };
        match code.unwrap_or(0) {
            1 | 15..=17 => Self::Named,
            2 | 18 => Self::Same,
            3 => Self::Contiguous,
            code @ 4..=6 => Self::Vector { in_bytes: code != 4 },
            code @ 7..=9 => Self::Indexed { in_bytes: code != 7 },
            code @ (10 | 19) => Self::IndexedBlock { in_bytes: code != 10 },
            11 | 12 => Self::Struct,
            13 => Self::Subarray,
            14 => Self::Darray,
            _ => Self::Other,
        }
    }
}

/// How many integers, addresses, large counts and datatypes a constructor was given.
struct Envelope {
    combiner: Combiner,
    lengths: [usize; 4],
}

/// # Safety
/// `handle` must be a valid datatype.
unsafe fn envelope(abi: &Abi, handle: usize) -> Option<Envelope> {
    let (mut lengths, mut code) = ([0usize; 4], 0i32);
    let [integers, addresses, counts, types] =
        [0, 1, 2, 3].map(|index| address_of_mut(&mut lengths) + index * 8);
    let combiner = address_of_mut(&mut code);
    // SAFETY: each query gets a word for each number; the older one fills its low half. Where the
    // large-count query exists it must be used, since the other refuses large-count types.
    let answered = unsafe {
        match TYPE_ENVELOPE_LARGE.address() {
            Some(_) => {
                TYPE_ENVELOPE_LARGE.succeeds([handle, integers, addresses, counts, types, combiner])
            }
            None => TYPE_ENVELOPE.succeeds([handle, integers, addresses, types, combiner]),
        }
    };
    answered.then(|| Envelope { combiner: Combiner::from_code(abi, code), lengths })
}

/// # Safety
/// `handle` must be a valid datatype.
pub unsafe fn is_predefined(abi: &Abi, handle: usize) -> bool {
    // SAFETY: passed on to the caller.
    unsafe { envelope(abi, handle) }.is_none_or(|envelope| envelope.combiner == Combiner::Named)
}

/// A constructor's numbers, in the order of its arguments, and the datatypes that it was given.
///
/// # Safety
/// `envelope` must be that of the valid datatype `handle`.
unsafe fn contents(
    abi: &Abi,
    handle: usize,
    envelope: &Envelope,
) -> Option<(Few<i64>, Few<usize>)> {
    let [a, b, c, d] = envelope.lengths;
    let (mut integers, mut types): (Few<i32>, Few<usize>) = (smallvec![0; a], smallvec![0; d]);
    let (mut addresses, mut counts): (Few<i64>, Few<i64>) = (smallvec![0; b], smallvec![0; c]);
    let (i, j) = (address_of_mut(&mut integers[..]), address_of_mut(&mut addresses[..]));
    let (k, l) = (address_of_mut(&mut counts[..]), address_of_mut(&mut types[..]));
    // SAFETY: the arrays have the lengths that the envelope gave.
    let handles = unsafe {
        let answered = match TYPE_CONTENTS_LARGE.address() {
            Some(_) => TYPE_CONTENTS_LARGE.succeeds([handle, a, b, c, d, i, j, k, l]),
            None => TYPE_CONTENTS.succeeds([handle, a, b, d, i, j, l]),
        };
        answered.then(|| (0..d).map(|index| abi.handle_at(l, index)).collect())?
    };
    // The large counts are the arguments that follow this many integers.
    let (before, after) = integers.split_at_checked(match envelope.combiner {
        Combiner::Subarray => 1,
        Combiner::Darray => 3,
        _ => 0,
    })?;
    let mut numbers: Few<i64> = before.iter().map(|&it| it.into()).collect();
    numbers.extend_from_slice(&counts);
    numbers.extend(after.iter().map(|&it| i64::from(it)));
    numbers.extend_from_slice(&addresses);
    Some((numbers, handles))
}

/// # Safety
/// `handle` must be a valid datatype with these `measures`.
pub unsafe fn shape_of(abi: &Abi, handle: usize, measures: Measures, depth: usize) -> Shape {
    let Measures { size, first_byte, true_extent, .. } = measures;
    if measures.is_solid() {
        return Shape::solid(first_byte, size);
    }
    // SAFETY: passed on to the caller.
    let decoded =
        DEPTH.check(depth + 1).is_ok().then(|| unsafe { decode(abi, handle, measures, depth) });
    decoded.flatten().unwrap_or_else(|| Shape::coarse(first_byte, true_extent))
}

/// # Safety
/// As for [`shape_of`].
unsafe fn decode(abi: &Abi, handle: usize, measures: Measures, depth: usize) -> Option<Shape> {
    // SAFETY: passed on to the caller.
    let envelope = unsafe { envelope(abi, handle) }
        .filter(|found| ARGUMENTS.check(found.lengths.iter().sum()).is_ok())?;
    if envelope.combiner == Combiner::Named {
        // A value, a gap and an `int`, as in `MPI_SHORT_INT`.
        let mut pair = Shape::solid(0, measures.size - 4);
        pair.add_solid(measures.true_extent - 4, 4);
        return Some(pair);
    }
    // SAFETY: as above.
    let (numbers, handles) = unsafe { contents(abi, handle, &envelope) }?;
    // SAFETY: the handles were just returned. The derived ones among them are ours to free.
    let element = |mut handle: usize| unsafe {
        if let Some(size) = Datatype::plain_size(abi, handle) {
            return Some((Shape::solid(0, size.into()), size.into()));
        }
        let element = Measures::of(handle)
            .map(|measures| (shape_of(abi, handle, measures, depth + 1), measures.extent));
        if !is_predefined(abi, handle) {
            TYPE_FREE.succeeds([address_of_mut(&mut handle)]);
        }
        element
    };
    // Each one must be freed, even after one that cannot be decoded.
    let elements: SmallVec<[_; 1]> = handles.iter().copied().filter_map(element).collect();
    (elements.len() == handles.len())
        .then(|| construct(abi, envelope.combiner, &numbers, &elements))?
}

/// `elements` are the shapes and extents of the constructor's datatypes.
fn construct(
    abi: &Abi,
    combiner: Combiner,
    numbers: &[i64],
    elements: &[(Shape, i64)],
) -> Option<Shape> {
    let (&(ref element, extent), number) =
        (elements.first()?, |index: usize| numbers.get(index).copied());
    let unit = |in_bytes| if in_bytes { 1 } else { extent };
    let mut shape = Shape::default();
    match combiner {
        Combiner::Same => shape = element.clone(),
        Combiner::Contiguous => shape = element.repeated(number(0)?, extent),
        Combiner::Vector { in_bytes } => {
            shape = element
                .repeated(number(1)?, extent)
                .repeated(number(0)?, number(2)?.wrapping_mul(unit(in_bytes)));
        }
        Combiner::IndexedBlock { in_bytes } => {
            for offset in numbers.get(2..)? {
                shape.add(element, offset.wrapping_mul(unit(in_bytes)), numbers[1], extent);
            }
        }
        Combiner::Indexed { .. } | Combiner::Struct => {
            let (lengths, offsets) = numbers.get(1..)?.split_at_checked(number(0)? as usize)?;
            let scale = unit(combiner != Combiner::Indexed { in_bytes: false });
            for ((&length, offset), (element, extent)) in
                lengths.iter().zip(offsets).zip(elements.iter().cycle())
            {
                shape.add(element, offset.wrapping_mul(scale), length, *extent);
            }
        }
        Combiner::Subarray => {
            let dimensions = number(0)? as usize;
            let axis = |at| {
                Some(Axis::part(
                    number(1 + at)?,
                    number(1 + 2 * dimensions + at)?,
                    number(1 + dimensions + at)?,
                ))
            };
            shape = array(
                abi,
                (0..dimensions).map(axis).collect::<Option<_>>()?,
                *numbers.last()?,
                element,
                extent,
            );
        }
        Combiner::Darray => {
            shape = array(abi, distributed_axes(abi, numbers)?, *numbers.last()?, element, extent)
        }
        Combiner::Named | Combiner::Other => return None,
    }
    Some(shape)
}

/// Along one axis of `size` items: blocks of `block` items, `period` apart, from `start` on.
struct Axis {
    size: i64,
    start: i64,
    block: i64,
    period: i64,
}

impl Axis {
    fn part(size: i64, start: i64, length: i64) -> Self {
        Self { size, start, block: length, period: size.max(1) }
    }
}

fn distributed_axes(abi: &Abi, numbers: &[i64]) -> Option<Vec<Axis>> {
    let [block, cyclic, default] = abi.distributions;
    let (&[mut processes, mut rank, dimensions], arrays) = numbers.split_first_chunk()?;
    let axis = |at: usize| {
        let [size, distribution, argument, grid] =
            [0, 1, 2, 3].map(|array| arrays.get(array * dimensions as usize + at));
        let (&size, &distribution, &argument, &grid) = (size?, distribution?, argument?, grid?);
        // Ranks fill the grid in row-major order, whatever the array's order is.
        processes = processes.checked_div(grid)?;
        let position = rank.checked_div(processes)?;
        rank %= processes;
        let length = match (distribution, argument == default) {
            (kind, true) if kind == block => (size + grid - 1) / grid,
            (kind, true) if kind == cyclic => 1,
            (kind, false) if kind == block || kind == cyclic => argument,
            _ => return Some(Axis::part(size, 0, size)),
        };
        Some(Axis { size, start: position * length, block: length, period: (length * grid).max(1) })
    };
    (0..dimensions as usize).map(axis).collect()
}

fn array(abi: &Abi, mut axes: Vec<Axis>, order: i64, element: &Shape, extent: i64) -> Shape {
    if order == abi.order_c {
        axes.reverse();
    }
    let (mut item, mut step) = (element.clone(), extent);
    for Axis { size, start, block, period } in axes {
        // The last block may be cut short by the end of the axis.
        let whole_blocks =
            if size - start >= block { (size - start - block) / period + 1 } else { 0 };
        let (rest, mut row) = (start + whole_blocks * period, Shape::default());
        row.add(
            &item.repeated(block, step),
            start.wrapping_mul(step),
            whole_blocks,
            period.wrapping_mul(step),
        );
        row.add(&item, rest.wrapping_mul(step), size - rest, step);
        (item, step) = (row, step.wrapping_mul(size));
    }
    item
}

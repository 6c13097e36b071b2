//! Sets of bytes, as strided runs: what a datatype, a collective's displacements or a strided
//! copy selects.

use std::sync::Arc;

use pinwatch_trace::{Affects, Run};
use smallvec::SmallVec;

use super::buffer::{Buffer, Certainty};
use crate::host::{Cap, Gap};
use crate::log::hash;

/// Lossless, since a shape with more keeps its bounds, and whatever meets those reports the gap.
const RUNS: Cap = Cap::lossless(4096, "runs");

pub static TOO_SCATTERED: Gap = Gap {
    name: "scattered",
    affects: Affects::Verdicts,
    text: "a buffer with too many parts to follow was in flight while memory within its bounds \
           was used or freed, so it is not known whether they shared bytes",
};

/// Which bytes of a span are touched, counted from its start.
pub struct Layout {
    runs: SmallVec<[Run; 1]>,
    digest: u64,
}

impl Layout {
    #[inline]
    pub fn runs(&self) -> &[Run] {
        &self.runs
    }

    /// The same for the same runs.
    #[inline]
    pub fn digest(&self) -> u64 {
        self.digest
    }
}

/// Offsets are relative to a buffer's address and may be negative. Arithmetic wraps, since the
/// numbers come from programs that may be faulty.
#[derive(Clone, Copy)]
struct Strided {
    offset: i64,
    length: i64,
    count: i64,
    stride: i64,
}

#[derive(Clone, Default)]
pub struct Shape {
    runs: SmallVec<[Strided; 2]>,
    bounds: Option<(i64, i64)>,
    /// Only the bounds are known.
    is_coarse: bool,
}

impl Strided {
    fn end(self) -> i64 {
        self.offset
            .wrapping_add((self.count - 1).wrapping_mul(self.stride))
            .wrapping_add(self.length)
    }

    fn new(offset: i64, length: i64, count: i64, stride: i64) -> Self {
        let lowest = offset.wrapping_add((count - 1).wrapping_mul(stride).min(0));
        let run = Self { offset: lowest, length, count, stride: stride.wrapping_abs() };
        let is_solid = count == 1 || run.stride <= length;
        if is_solid {
            Self { length: run.end().wrapping_sub(lowest), count: 1, stride: 0, ..run }
        } else {
            run
        }
    }

    /// Both as one run, if `next` carries on from this one.
    fn joined(self, next: Self) -> Option<Self> {
        if self.count == 1 && next.count == 1 && next.offset == self.end() {
            return Some(Self { length: self.length.wrapping_add(next.length), ..self });
        }
        let stride =
            if self.count == 1 { next.offset.wrapping_sub(self.offset) } else { self.stride };
        let follows = next.offset == self.offset.wrapping_add(self.count.wrapping_mul(stride));
        let is_alike = next.length == self.length
            && stride > self.length
            && (next.count == 1 || next.stride == stride);
        (follows && is_alike).then(|| Self {
            count: self.count.wrapping_add(next.count),
            stride,
            ..self
        })
    }
}

impl Shape {
    pub fn solid(offset: i64, length: i64) -> Self {
        let mut shape = Self::default();
        shape.add_solid(offset, length);
        shape
    }

    pub fn coarse(offset: i64, length: i64) -> Self {
        Self {
            runs: SmallVec::new(),
            bounds: Some((offset, offset.wrapping_add(length))),
            is_coarse: true,
        }
    }

    pub fn add_solid(&mut self, offset: i64, length: i64) {
        if length > 0 {
            self.widen(offset, offset.wrapping_add(length));
            self.push(Strided::new(offset, length, 1, 0));
        }
    }

    /// Adds `count` copies of `part`, `stride` apart, the first one moved by `offset`.
    pub fn add(&mut self, part: &Self, offset: i64, count: i64, stride: i64) {
        let Some((start, end)) = part.bounds.filter(|_| count > 0) else { return };
        let reach = (count - 1).wrapping_mul(stride);
        self.widen(
            start.wrapping_add(offset).wrapping_add(reach.min(0)),
            end.wrapping_add(offset).wrapping_add(reach.max(0)),
        );
        self.is_coarse |= part.is_coarse;
        for run in &part.runs {
            let first = run.offset.wrapping_add(offset);
            if run.count.wrapping_mul(run.stride) == stride && run.count > 1 {
                self.push(Strided::new(
                    first,
                    run.length,
                    run.count.wrapping_mul(count),
                    run.stride,
                ));
                continue;
            }
            // A grid of blocks: as few rows as possible.
            let (along, across) = ((run.count, run.stride), (count, stride));
            let ((rows, row_stride), (columns, column_stride)) =
                if run.count < count { (along, across) } else { (across, along) };
            for row in 0..rows {
                if self.is_coarse {
                    return;
                }
                self.push(Strided::new(
                    first.wrapping_add(row.wrapping_mul(row_stride)),
                    run.length,
                    columns,
                    column_stride,
                ));
            }
        }
    }

    pub fn repeated(&self, count: i64, stride: i64) -> Self {
        let mut shape = Self::default();
        shape.add(self, 0, count, stride);
        shape
    }

    /// The offsets of the first byte and of the one after the last.
    pub fn bounds(&self) -> Option<(i64, i64)> {
        self.bounds
    }

    /// Gives a buffer that spans these bounds its parts.
    pub fn describe(&self, buffer: &mut Buffer) {
        self.describe_with(self.layout(), buffer);
    }

    /// The same, for a caller that has kept the [`Self::layout`].
    pub fn describe_with(&self, layout: Option<Arc<Layout>>, buffer: &mut Buffer) {
        buffer.layout = layout;
        if self.is_coarse {
            (buffer.certainty, buffer.direct) = (Certainty::Bounds(&TOO_SCATTERED), false);
        }
    }

    /// `None` if there are no gaps, or they are not known.
    pub fn layout(&self) -> Option<Arc<Layout>> {
        let (start, _) = self
            .bounds
            .filter(|_| !self.is_coarse && !matches!(self.runs[..], [Strided { count: 1, .. }]))?;
        let stored = |run: &Strided| Run {
            offset: run.offset.wrapping_sub(start) as u64,
            length: run.length as u64,
            count: run.count as u64,
            stride: run.stride as u64,
        };
        let runs: SmallVec<_> = self.runs.iter().map(stored).collect();
        Some(Arc::new(Layout { digest: hash(&runs[..]), runs }))
    }

    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    fn widen(&mut self, start: i64, end: i64) {
        self.bounds =
            Some(self.bounds.map_or((start, end), |(low, high)| (low.min(start), high.max(end))));
    }

    fn push(&mut self, run: Strided) {
        if let Some(last) = self.runs.last_mut()
            && let Some(joined) = last.joined(run)
        {
            *last = joined;
        } else if RUNS.check(self.runs.len() + 1).is_ok() && !self.is_coarse {
            self.runs.push(run);
        } else {
            self.is_coarse = true;
        }
    }
}

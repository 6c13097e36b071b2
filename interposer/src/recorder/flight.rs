//! The buffers that are in flight, found by address.
//!
//! Most programs have a few at a time, which a plain list serves best. Those that stay long, or
//! are too many, settle into an index, and a buffer need not ask that again until it has changed.

use arrayvec::ArrayVec;
use pinwatch_trace::{Span, SpanIndex};

use super::folds::FoldId;

const MAX_YOUNG: usize = 64;
/// The list settles once it has been longer than `SHORT` for `PATIENCE` arrivals in a row.
const SHORT: usize = 4;
const PATIENCE: u32 = 256;

#[derive(Default)]
pub struct Flight {
    young: ArrayVec<(Span, FoldId), MAX_YOUNG>,
    long_for: u32,
    settled: SpanIndex<FoldId>,
    /// Goes up whenever a buffer settles. Zero until the first does.
    pub epoch: u64,
    /// How many are not the GPU's. Without those, its own work has nothing to conflict with.
    pub of_mpi: usize,
}

impl Flight {
    /// Returns whether others settled to make room.
    #[inline]
    pub fn enter(&mut self, span: Span, id: FoldId) -> bool {
        self.long_for = if self.is_short() { 0 } else { self.long_for + 1 };
        let must_settle = self.young.is_full() || self.long_for > PATIENCE;
        if must_settle {
            self.settle();
        }
        self.young.push((span, id));
        must_settle
    }

    #[inline]
    pub fn leave(&mut self, span: Span, id: FoldId) {
        match self.young.iter().rposition(|&(_, young)| young == id) {
            Some(at) => drop(self.young.swap_remove(at)),
            None => self.leave_settled(span, id),
        }
    }

    #[inline]
    pub fn is_short(&self) -> bool {
        self.young.len() < SHORT
    }

    #[inline]
    pub fn has_young_over(&self, span: Span) -> bool {
        self.young.iter().any(|(young, _)| young.start < span.end && span.start < young.end)
    }

    pub fn young_over(&self, span: Span) -> impl Iterator<Item = FoldId> {
        self.young.iter().filter(move |(young, _)| young.overlaps(span)).map(|&(_, id)| id)
    }

    pub fn settled_over(&self, span: Span) -> impl Iterator<Item = FoldId> {
        self.settled.overlapping(span)
    }

    pub fn over(&self, span: Span) -> impl Iterator<Item = FoldId> {
        self.young_over(span).chain(self.settled_over(span))
    }

    #[inline(never)]
    fn leave_settled(&mut self, span: Span, id: FoldId) {
        self.settled.remove(span, id);
    }

    #[cold]
    fn settle(&mut self) {
        self.young.drain(..).for_each(|(span, id)| self.settled.insert(span, id));
        (self.long_for, self.epoch) = (0, self.epoch + 1);
    }
}

//! What a registration adds to the pinned memory. Pages that are pinned twice count once.

use pinwatch_trace::{Measure, Span};

use crate::recorder::Recorder;
use crate::recorder::table::Id;

/// Bounds the work where everything overlaps, at the price of counting some pages twice.
const MAX_OVERLAPPING: usize = 16;

impl Recorder {
    /// Counts the bytes that lie in no GPU driver's block, and that no earlier registration pins.
    /// One whose pages had gone before this was made holds others, although at the same address.
    pub(in crate::recorder) fn recount_pin(&mut self, id: Id) {
        let (holders, span) = (&self.holders.table, self.holders.table.span(id));
        let others = holders.overlapping(span).take(MAX_OVERLAPPING);
        let earlier =
            others.filter(|&(other, _, it)| other < id && it.decay.began.is_none_or(|at| at >= id));
        let pinned = earlier.map(|(_, span, _)| span).chain(self.gpu_blocks_before(id, span));
        let bytes = span.without(pinned).iter().map(|part| part.len()).sum();
        let holder = &mut self.holders.table[id];
        let added = bytes as i64 - std::mem::replace(&mut holder.pinned_bytes, bytes) as i64;
        self.usage.accounts.change(&mut self.log, Measure::Pinned, holder.site, added);
    }

    /// After a pin of `span` has been discounted: the later ones over it stand for those pages now.
    #[inline]
    pub(in crate::recorder) fn hand_on_pin(&mut self, id: Id, span: Span) {
        let others = self.holders.table.overlapping(span).take(MAX_OVERLAPPING);
        let later: Vec<Id> = others.map(|(other, ..)| other).filter(|&other| other > id).collect();
        later.into_iter().for_each(|other| self.recount_pin(other));
        self.usage.accounts.note_level(&mut self.log, Measure::Pinned);
    }
}

//! Lets a queued copy that has been seen before find its folds without looking anything up.

use arrayvec::ArrayVec;
use pinwatch_trace::{Gauge, Tally};

use super::order::Item;
use super::shape::Side;
use super::work::Work;
use crate::recorder::Recorder;
use crate::recorder::folds::FoldId;
use crate::thread::Thread;

const PLACES: usize = 64;

struct Known {
    /// The call's name, compared by address.
    name: usize,
    sides: ArrayVec<Side, 2>,
    folds: ArrayVec<FoldId, 2>,
    era: u64,
}

pub struct Repeats(Box<[Option<Known>]>);

impl Default for Repeats {
    fn default() -> Self {
        Self((0..PLACES).map(|_| None).collect())
    }
}

#[inline]
fn place(work: &Work) -> usize {
    let mixed = work.sides.iter().fold(0, |mixed: u64, side| mixed.rotate_left(21) ^ side.start);
    (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PLACES.ilog2())) as usize
}

impl Recorder {
    /// Moves on when a fold is let go, a block ends, or MPI starts.
    #[inline]
    pub(super) fn repeat_era(&self) -> u64 {
        self.folds.era + self.gpu.memory.endings + self.log.fact_count()
    }

    /// For work that was queued with a published fold for each side that needs one.
    pub(super) fn remember_work(&mut self, work: &Work, folds: ArrayVec<FoldId, 2>, era: u64) {
        let (name, sides) =
            (work.caller.name.as_ptr() as usize, work.sides.iter().copied().collect());
        self.gpu.repeats.0[place(work)] = Some(Known { name, sides, folds, era });
    }

    #[inline(always)]
    fn known_folds(&self, work: &Work) -> Option<ArrayVec<FoldId, 2>> {
        let known = self.gpu.repeats.0.get(place(work))?.as_ref()?;
        let is_this = known.name == work.caller.name.as_ptr() as usize
            && known.era == self.repeat_era()
            && known.sides[..] == *work.sides;
        let is_followed = self.gpu.order.gates == 0 && Thread::current().mpi_call.get().is_none();
        (is_this && is_followed && !self.is_capturing(work.stream)).then(|| known.folds.clone())
    }

    /// If the stream's latest work is this same copy, that now stands for both: its bytes stay in
    /// flight until the later one is waited for. This is a step of the lane, so it allocates nothing.
    #[inline(always)]
    pub fn prolong_work(&mut self, work: &Work) -> Option<()> {
        let (folds, at) = (self.known_folds(work)?, self.gpu.order.position(work.stream)?);
        let items = &self.gpu.order.queues.get(at)?.items;
        let first = items.len().checked_sub(folds.len())?;
        let is_same = |(fold, (_, item)): (&FoldId, &(u64, Item))| matches!(item, Item::Transfer { ticket, .. } if ticket.fold == *fold);
        folds.iter().zip(items.range(first..)).all(is_same).then_some(())?;
        let (seq, tick) = (self.log.next_seq(), self.gpu.order.advance(work.stream));
        self.log.ring.set_gauge(Gauge::LastGpuCopy, seq);
        self.gpu.order.queues.get_mut(at)?.items.range_mut(first..).for_each(|item| item.0 = tick);
        for slot in folds.into_iter().map(|fold| self.folds[fold].slot) {
            self.log.ring.add_tally(slot, Tally::Started, 1);
            self.log.ring.add_tally(slot, Tally::Finished, 1);
        }
        Some(())
    }

    /// Returns whether the work was known, and is now queued.
    #[inline]
    pub fn repeat_work(&mut self, work: &Work) -> bool {
        let Some(folds) = self.known_folds(work) else { return false };
        let seq = self.log.next_seq();
        self.log.ring.set_gauge(Gauge::LastGpuCopy, seq);
        self.gpu.order.advance(work.stream);
        for fold in folds {
            let ticket = self.repeat(fold);
            self.enqueue(work.stream, Item::Transfer { ticket, is_checked: false });
        }
        true
    }
}

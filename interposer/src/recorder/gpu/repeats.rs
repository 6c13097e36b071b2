//! Lets a queued copy that has been seen before find its folds without looking anything up.

use arrayvec::ArrayVec;
use pinwatch_trace::Gauge;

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

    /// Returns whether the work was known, and is now queued.
    #[inline]
    pub fn repeat_work(&mut self, work: &Work) -> bool {
        let is_this = |known: &&Known| {
            known.name == work.caller.name.as_ptr() as usize
                && known.era == self.repeat_era()
                && known.sides[..] == *work.sides
        };
        let Some(known) = self.gpu.repeats.0[place(work)].as_ref().filter(is_this) else {
            return false;
        };
        let folds = known.folds.clone();
        if self.gpu.order.gates != 0
            || Thread::current().mpi_call.get().is_some()
            || self.is_capturing(work.stream)
        {
            return false;
        }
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

//! Records what touches a buffer while it is in flight: another transfer, a free, or a write.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinwatch_trace::{Channel, Event, Interference, Intrusion, Site, Slot, Span, Tally, facts};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::Recorder;
use super::folds::{Fold, FoldId};
use super::log::{Evidence, Log};
use crate::thread::Thread;

/// How many occurrences between the same lines are kept. Later ones are only counted.
const KEPT_OF_A_KIND: u32 = 8;
/// Comparing buffers in more blocks than this would stall the job.
const MAX_BLOCKS: u64 = 1 << 22;
const MAX_DISJOINT: usize = 1 << 15;
/// One transfer is compared with no more than this many others.
const MAX_RIVALS: usize = 256;

pub(super) static ANY_OVERLAP: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Interferences {
    /// For each kind, how many records there are, and the latest.
    kinds: FxHashMap<(Intrusion, Site, Site), (u32, Option<Slot>)>,
    /// Hashes of the arrangements of scattered buffers that are known to share no byte.
    disjoint: FxHashSet<u64>,
}

/// The GPU orders its own work, or else it is a race that no buffer's lifetime explains.
fn may_conflict(a: &Fold, b: &Fold) -> bool {
    let (a, b) = (&a.buffer, &b.buffer);
    (a.access.writes() || b.access.writes())
        && a.is_exclusive()
        && b.is_exclusive()
        && (a.channel != Channel::Gpu || b.channel != Channel::Gpu)
}

impl Recorder {
    /// Compares a transfer that is about to begin with those in flight.
    #[inline(never)]
    pub(super) fn meet_rivals(&mut self, id: FoldId) {
        let (fold, epoch) = (&self.folds[id], self.flight.epoch);
        let (span, is_rival) =
            (fold.buffer.span, |rival: &FoldId| may_conflict(fold, &self.folds[*rival]));
        let young: Vec<FoldId> = self.flight.young_over(span).filter(is_rival).collect();
        let settled: Vec<FoldId> = match fold.clear_at == epoch {
            true => Vec::new(),
            false => self.flight.settled_over(span).filter(is_rival).take(MAX_RIVALS).collect(),
        };
        young.into_iter().for_each(|rival| _ = self.meet(rival, id));
        if settled.into_iter().filter(|&rival| self.meet(rival, id)).count() == 0 {
            self.folds[id].clear_at = epoch;
        }
    }

    /// Returns whether the two share a byte.
    fn meet(&mut self, earlier: FoldId, later: FoldId) -> bool {
        let (a, b) = (self.folds[earlier].buffer.bytes(), self.folds[later].buffer.bytes());
        let shared = if a.runs.is_none() && b.runs.is_none() {
            Some(a.span.intersection(b.span))
        } else {
            let arrangement = (
                a.runs,
                b.runs,
                a.span.len(),
                b.span.len(),
                a.span.start.wrapping_sub(b.span.start),
            );
            let blocks = a.block_count().saturating_add(b.block_count());
            self.interferences.compare(
                &mut self.log,
                FxBuildHasher.hash_one(arrangement),
                blocks,
                || a.first_shared(b),
            )
        };
        let Some(shared) = shared else { return false };
        if !self.folds[earlier].is_lost {
            (self.folds[earlier].has_clashed, self.folds[later].has_clashed) = (true, true);
            ANY_OVERLAP.store(true, Relaxed);
            self.folds.forget_shortcuts();
            self.interfere(
                earlier,
                Intrusion::Transfer,
                Some(later),
                shared,
                self.folds[later].site,
            );
        }
        true
    }

    /// A buffer that is written must not name a byte twice.
    pub(super) fn check_against_itself(&mut self, id: FoldId) {
        let Fold { buffer, site, .. } = &self.folds[id];
        let (bytes, size, site) = (buffer.bytes(), buffer.size, *site);
        if !buffer.access.writes() || !buffer.is_exclusive() || buffer.channel == Channel::Gpu {
            return;
        }
        let repeats = match bytes.runs {
            None => (size > bytes.span.len()).then_some(bytes.span),
            Some(runs) => self.interferences.compare(
                &mut self.log,
                FxBuildHasher.hash_one((runs, size)),
                bytes.block_count(),
                || (size > bytes.count()).then_some(bytes.span),
            ),
        };
        if let Some(span) = repeats {
            self.interfere(id, Intrusion::Itself, None, span, site);
        }
    }

    /// The memory of `span` was freed or released. Returns whether any of it was in flight.
    pub(super) fn take_from_flight(
        &mut self,
        how: Intrusion,
        span: Span,
        cutoff: u64,
        site: &mut dyn FnMut(&mut Log) -> Site,
    ) -> bool {
        let is_hit = |id: &FoldId| {
            let Fold { buffer, since, is_lost, .. } = &self.folds[*id];
            // Of a buffer whose parts are not known, only the first byte is sure.
            let is_inside = match buffer.is_exact {
                true => buffer.bytes().touches(span),
                false => span.range().contains(&buffer.span.start),
            };
            *since <= cutoff && !is_lost && is_inside && buffer.channel != Channel::Local
        };
        let hit: Vec<FoldId> = self.flight.over(span).filter(is_hit).collect();
        // MPI frees memory for a window or request that it is ending, through callbacks too.
        let is_by_mpi =
            Thread::current().mpi_call.get().is_some_and(|call| call.name != "MPI_Free_mem");
        if hit.is_empty() || is_by_mpi || self.log.has_fact(facts::FINALIZED) {
            return !hit.is_empty();
        }
        let site = site(&mut self.log);
        for id in hit {
            self.folds[id].is_lost = true;
            self.interfere(id, how, None, span, site);
        }
        true
    }

    /// For a transfer whose request is freed while it is active. A send's may be.
    pub(super) fn note_if_abandoned(&mut self, id: FoldId) {
        let buffer = &self.folds[id].buffer;
        if buffer.has_status {
            let (span, site) = (buffer.span, self.log.here("MPI_Request_free"));
            self.interfere(id, Intrusion::Abandonment, None, span, site);
        }
    }

    /// `site` tells one kind of occurrence from another; `by` is the intruding transfer.
    pub(super) fn interfere(
        &mut self,
        id: FoldId,
        how: Intrusion,
        by: Option<FoldId>,
        span: Span,
        site: Site,
    ) {
        let Fold { slot, seq, site: first, buffer, .. } = &self.folds[id];
        let (slot, transfer, kind, buffer) = (*slot, *seq, (how, *first, site), buffer.span);
        let (kept, latest) = self.interferences.kinds.get(&kind).copied().unwrap_or_default();
        if let Some(latest) = latest.filter(|_| kept >= KEPT_OF_A_KIND || self.log.is_crowded()) {
            return self.log.ring.add_tally(latest, Tally::Started, 1);
        }
        // Never let go: a hazard stays in the trace for good.
        let mut evidence = Evidence::default();
        let allocation = self.allocation_record(buffer);
        for slot in [allocation, Some(slot), by.map(|by| self.folds[by].slot)] {
            evidence.keep(&mut self.log, slot);
        }
        let other = by.map_or(0, |by| self.folds[by].seq);
        // A fold may know only the place that its call returns to, or an earlier caller's stack.
        let site = if by.is_some() { Site { stack: self.log.stack_here(), ..site } } else { site };
        let record =
            self.log.write(site, span, Event::Interference(Interference { transfer, other, how }));
        evidence.keep(&mut self.log, record.slot);
        self.interferences.kinds.insert(kind, (kept + 1, record.slot));
    }
}

impl Interferences {
    fn compare(
        &mut self,
        log: &mut Log,
        arrangement: u64,
        blocks: u64,
        find: impl FnOnce() -> Option<Span>,
    ) -> Option<Span> {
        if self.disjoint.contains(&arrangement) {
            return None;
        }
        let found = if blocks <= MAX_BLOCKS {
            find()
        } else {
            log.note_coarse_layout();
            None
        };
        if found.is_none() {
            if self.disjoint.len() >= MAX_DISJOINT {
                self.disjoint.clear();
            }
            self.disjoint.insert(arrangement);
        }
        found
    }
}

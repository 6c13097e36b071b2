//! Buffers that a cache has registered, or would have on another stack.
//!
//! A watch keeps the record of the first transfer, and of each release under the buffer, until
//! the address is transferred again, however much later that is.

use std::collections::VecDeque;

use pinwatch_trace::{Pinner, Site, Slot, Span};

use super::Recorder;
use super::decay::{Decay, mix};
use super::log::Written;
use super::releases::Cause;
use super::sampling::Sampled;
use super::table::{Id, Table};

const MAX_WATCHES: usize = 50_000;
/// Programs that free their buffers all the time must not crowd out a release that matters.
const MAX_ORDINARY_RELEASED: usize = 4096;
/// How many watches one transfer may overlap. The smallest go first.
const MAX_OVERLAPPING: usize = 8;

pub struct Watch {
    pub pinner: Pinner,
    /// The transfer or GPU registration that began it.
    pub site: Site,
    pub decay: Decay,
    pub sampled: Sampled,
    /// What probably released the pages, should a witness find them gone.
    pub suspected_cause: Option<Cause>,
    pub was_registered: bool,
}

#[derive(Default)]
pub struct Watches {
    pub table: Table<Watch>,
    /// Freed GPU blocks whose pages were still there when last looked at.
    pub lingering: VecDeque<Span>,
    ordinary_released: VecDeque<Id>,
}

/// What the watches say about a transfer's buffer.
#[derive(Default)]
pub struct History {
    /// A watch that holds all of the buffer, with the pages that it has now.
    pub home: Option<Id>,
    pub has_releases: bool,
    /// Changes when the home does, or what was released under the buffer.
    pub digest: u64,
}

impl Watches {
    pub fn history(&self, span: Span) -> History {
        let mut history = History::default();
        for (id, watched, watch) in
            self.table.overlapping(span).filter(|(.., watch)| watch.pinner == Pinner::Network)
        {
            if watch.decay.touches(span) {
                history.has_releases = true;
                history.digest = history.digest.wrapping_add(id ^ watch.decay.fingerprint);
            } else if watched.contains(span) {
                history.home = history.home.max(Some(id));
            }
        }
        mix(&mut history.digest, history.home);
        history
    }
}

impl Recorder {
    /// Starts to watch a buffer that has no home.
    pub(super) fn watch_transfer(
        &mut self,
        span: Span,
        site: Site,
        record: Written,
        allocation: Option<Slot>,
    ) {
        self.drop_superseded_watches(span);
        if self.watches.table.len() >= MAX_WATCHES {
            let explanation = "more buffers were transferred than can be watched, so releases of the later ones were \
                               seen only where they were registered";
            return self.log.blind_spot("watches", explanation);
        }
        self.add_watch(Pinner::Network, span, site, record);
        self.watches.table[record.seq].decay.evidence.keep(&mut self.log, allocation);
    }

    pub(super) fn watch_registration(
        &mut self,
        pinner: Pinner,
        span: Span,
        site: Site,
        record: Written,
    ) {
        for id in self.watches.table.ids(span) {
            let watch = &mut self.watches.table[id];
            if pinner == Pinner::Network && !watch.was_registered && !watch.decay.has_begun() {
                watch.was_registered = true;
                watch.decay.evidence.keep(&mut self.log, record.slot);
            }
            self.renew_witness(id);
        }
        if pinner == Pinner::GpuDriver {
            self.add_watch(pinner, span, site, record);
            self.renew_witness(record.seq);
        }
    }

    pub(super) fn unwatch_registration(&mut self, holder: Id, span: Span) {
        self.drop_watch(holder);
        self.watches.table.ids(span).into_iter().for_each(|id| self.drop_spent_witness(id));
    }

    /// Called when the first pages go from under a watch.
    pub(super) fn note_watch_released(&mut self, id: Id) {
        self.watches.ordinary_released.push_back(id);
        if self.watches.ordinary_released.len() > MAX_ORDINARY_RELEASED
            && let Some(oldest) = self.watches.ordinary_released.pop_front()
            && self.watches.table.get(oldest).is_some_and(|watch| watch.decay.is_ordinary())
            && !self.is_under_stale_holder(oldest)
        {
            self.drop_watch(oldest);
        }
    }

    fn add_watch(&mut self, pinner: Pinner, span: Span, site: Site, record: Written) {
        let mut decay = Decay::default();
        decay.evidence.keep(&mut self.log, record.slot);
        let was_registered = pinner == Pinner::GpuDriver;
        let watch = Watch {
            pinner,
            site,
            decay,
            sampled: Sampled::NotYet,
            suspected_cause: None,
            was_registered,
        };
        self.watches.table.insert(record.seq, span, watch);
    }

    fn drop_superseded_watches(&mut self, span: Span) {
        let mut others = self.watches.table.ids(span);
        others.retain(|&id| self.watches.table[id].pinner == Pinner::Network);
        others.sort_by_key(|&id| std::cmp::Reverse(self.watches.table.span(id).len()));
        let mut kept = 0;
        for id in others {
            let is_covered =
                span.contains(self.watches.table.span(id)) && !self.is_under_stale_holder(id);
            if is_covered || kept == MAX_OVERLAPPING {
                self.drop_watch(id);
            } else {
                kept += 1;
            }
        }
    }

    /// Whether the watch's witness may be all that can show where a transfer's bytes went.
    pub(super) fn is_under_stale_holder(&self, id: Id) -> bool {
        let (span, watch) = (self.watches.table.span(id), &self.watches.table[id]);
        watch.decay.has_begun() && self.holders.stale(watch.pinner, span).next().is_some()
    }

    fn drop_watch(&mut self, id: Id) {
        if let Some((_, watch)) = self.watches.table.remove(id) {
            self.sampling.forget(id);
            watch.decay.evidence.let_go(&mut self.log);
        }
    }
}

//! Finds a recent record by a digest, so that a repeat can be counted in it.
//!
//! Unlike [`super::Repeats`], it keeps no record in the ring. Most records are never repeated, and
//! holding each would cost more than writing it.

use std::num::NonZeroU32;

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{Site, Slot, Span};

use super::{Log, WordMap, Written};
use crate::host::{Cap, Host};

#[derive(Default)]
pub struct RecentRecords(WordMap<(Slot, NonZeroU32)>);

/// Tells a record from those that have its slot later.
#[inline(always)]
fn stamp(seq: u64) -> NonZeroU32 {
    NonZeroU32::MIN | (seq as u32) << 1
}

impl RecentRecords {
    /// Counts a repeat, if the ring still has the record.
    #[inline(always)]
    pub fn repeat(
        &self,
        log: &mut Log<impl Host>,
        digest: u64,
        (site, span): (Site, Span),
    ) -> Option<Written> {
        let &(slot, known) = self.0.get(digest)?;
        let (seq, its_site, its_span) = log.ring.heading(slot);
        (stamp(seq) == known && its_site == site && its_span == span).then_some(())?;
        let record = log.retain(&Written { seq, site, span, slot: Some(slot) });
        log.add(&record, REPEATS, 1);
        Some(record)
    }

    /// It starts afresh when it is full.
    #[inline(always)]
    pub fn remember(&mut self, log: &mut Log<impl Host>, cap: &Cap, digest: u64, record: &Written) {
        if !log.has_room(cap, self.0.len()) {
            self.0.clear();
        }
        if let Some(slot) = record.slot.filter(|_| log.has_room(cap, 0)) {
            self.0.insert(digest, (slot, stamp(record.seq)));
        }
    }
}

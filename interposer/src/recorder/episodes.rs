//! The stories of suspect transfers: all the records that the analyzer needs to judge one.
//!
//! The first few stories of each kind stay in the ring for good. Later ones are only counted,
//! so a hazard that repeats for days takes no more room than one that happens once.

use std::collections::BTreeMap;

use pinwatch_trace::{Comparison, Completion, Event, Pinner, Site, Slot, Span, Tally};
use rustc_hash::FxHashMap;

use super::Recorder;
use super::buffer::{Buffer, Outcome};
use super::decay::mix;
use super::log::{Evidence, Log, Written};
use super::table::Id;
use crate::witness::{Digest, SAMPLES};

/// How many stories of one kind are kept, so that a finding can list several addresses.
const KEPT_OF_A_KIND: u32 = 32;
/// A transfer that is registered piece by piece would otherwise keep records without bound.
const MAX_EVIDENCE: usize = 1024;

struct Episode {
    span: Span,
    call: u16,
    slot: Option<Slot>,
    evidence: Evidence,
    /// Covers everything that a verdict depends on, and no address.
    fingerprint: u64,
    stale_holders: Vec<Id>,
    is_ordinary: bool,
    was_registered_afresh: bool,
    used_stale_key: bool,
    /// The watch whose witness holds the old pages, and what it showed beforehand.
    sampled: Option<(Id, [Option<Digest>; SAMPLES])>,
}

struct Kind {
    kept: u32,
    latest: Option<Slot>,
}

#[derive(Default)]
pub struct Episodes {
    /// By the sequence number of the transfer.
    open: BTreeMap<u64, Episode>,
    kinds: FxHashMap<u64, Kind>,
}

/// The stacks' copy thresholds are all multiples of 4 KiB, up to 256 KiB.
fn size_class(bytes: u64) -> u64 {
    bytes.div_ceil(4096).min(65)
}

impl Episodes {
    /// Adds a record to the stories that it bears on.
    pub fn note(&mut self, log: &mut Log, span: Span, record: Written) {
        for episode in
            self.overlapping(span).filter(|episode| episode.evidence.len() < MAX_EVIDENCE)
        {
            episode.evidence.keep(log, record.slot);
        }
    }

    pub fn note_registration(&mut self, log: &mut Log, span: Span, record: Written) {
        self.note(log, span, record);
        self.overlapping(span).for_each(|episode| episode.was_registered_afresh = true);
    }

    /// `None` if no story covers `span`; otherwise whether this is news to any of them.
    pub fn note_stale_key(&mut self, span: Span) -> Option<bool> {
        let news = self
            .overlapping(span)
            .map(|episode| !std::mem::replace(&mut episode.used_stale_key, true));
        news.reduce(|any, this| any | this)
    }

    /// Keeps a finished story, or counts it towards the last one like it. `slot` holds its use.
    pub fn archive(
        &mut self,
        log: &mut Log,
        fingerprint: u64,
        is_ordinary: bool,
        slot: Option<Slot>,
        evidence: Evidence,
    ) {
        let kind = self.kinds.entry(fingerprint).or_insert(Kind { kept: 0, latest: None });
        let wanted = if is_ordinary || log.is_crowded() { 1 } else { KEPT_OF_A_KIND };
        match (kind.latest, slot) {
            (Some(latest), Some(slot)) if kind.kept >= wanted => {
                log.ring.add_tally(latest, Tally::Weight, 1);
                log.ring.set_tally(slot, Tally::Weight, 0);
                evidence.let_go(log);
            }
            _ => *kind = Kind { kept: kind.kept + 1, latest: slot },
        }
    }

    fn overlapping(&mut self, span: Span) -> impl Iterator<Item = &mut Episode> {
        self.open.values_mut().filter(move |episode| episode.span.overlaps(span))
    }
}

impl Recorder {
    pub(super) fn open_episode(
        &mut self,
        buffer: &Buffer,
        site: Site,
        record: Written,
        allocation: Option<Slot>,
        stale_holders: Vec<Id>,
    ) {
        let span = buffer.span;
        let mut episode = Episode {
            span,
            call: site.call,
            slot: record.slot,
            evidence: Evidence::default(),
            fingerprint: 0,
            stale_holders,
            is_ordinary: buffer.channel.pinner() == Some(Pinner::Network),
            was_registered_afresh: false,
            used_stale_key: false,
            sampled: None,
        };
        episode.evidence.keep(&mut self.log, record.slot);
        episode.evidence.keep(&mut self.log, allocation);
        mix(
            &mut episode.fingerprint,
            (site, buffer.access, buffer.direct, size_class(buffer.largest_message)),
        );
        for id in self.holders.table.ids(span) {
            let (holder, contains) =
                (&self.holders.table[id], self.holders.table.span(id).contains(span));
            episode.evidence.keep_all(&mut self.log, &holder.decay.evidence);
            mix(&mut episode.fingerprint, (holder.site, holder.decay.fingerprint, contains));
        }
        for id in self.watches.table.ids(span) {
            let (watch, contains) =
                (&self.watches.table[id], self.watches.table.span(id).contains(span));
            if watch.decay.touches(span) {
                episode.evidence.keep_all(&mut self.log, &watch.decay.evidence);
                episode.is_ordinary &= watch.decay.is_ordinary();
                mix(
                    &mut episode.fingerprint,
                    (watch.site, watch.decay.fingerprint, watch.was_registered, contains),
                );
                // The oldest witness is the one that was there when the stale holder was made.
                episode.sampled = episode.sampled.or_else(|| Some((id, self.digest(id, span)?)));
            }
        }
        self.episodes.open.insert(record.seq, episode);
        self.log.hurry();
    }

    pub(super) fn close_episode(&mut self, transfer: u64, outcome: Outcome) {
        let Some(mut episode) = self.episodes.open.remove(&transfer) else { return };
        let samples =
            episode.sampled.and_then(|(id, before)| Some((before, self.digest(id, episode.span)?)));
        let pairs: Vec<(Digest, Digest)> = samples
            .iter()
            .flat_map(|(before, after)| before.iter().zip(after))
            .filter_map(|(a, b)| a.zip(*b))
            .collect();
        let comparison = match pairs.iter().any(|(_, after)| after.old != after.new) {
            true => Comparison::Differs,
            false if pairs.is_empty() => Comparison::NotSampled,
            false => Comparison::Same,
        };
        let wrote_old_pages = pairs.iter().any(|(before, after)| before.old != after.old);
        let wrote_new_pages = pairs.iter().any(|(before, after)| before.new != after.new);
        let completion = Completion {
            transfer,
            error: outcome.error,
            comparison,
            wrote_old_pages,
            wrote_new_pages,
        };
        let record = self.log.write(
            Site { call: episode.call, stack: 0 },
            episode.span,
            Event::Completion(completion),
        );
        episode.evidence.keep(&mut self.log, record.slot);

        let survivors = episode
            .stale_holders
            .iter()
            .filter(|&&id| self.holders.table.get(id).is_some())
            .count();
        let seen = (
            comparison,
            wrote_old_pages,
            wrote_new_pages,
            episode.used_stale_key,
            episode.was_registered_afresh,
        );
        mix(
            &mut episode.fingerprint,
            (survivors, seen, outcome.error, outcome.received.map(size_class)),
        );
        let is_ordinary = episode.is_ordinary && survivors == 0;
        self.episodes.archive(
            &mut self.log,
            episode.fingerprint,
            is_ordinary,
            episode.slot,
            episode.evidence,
        );
    }
}

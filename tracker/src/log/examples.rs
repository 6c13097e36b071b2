//! Keeps a few examples of each kind of hazard for good, with their evidence, and counts the rest.
//! So a hazard that repeats for days takes no more room than one that happens a few times.

use std::hash::Hash;

use pinwatch_trace::tallies::{REPEATS, WEIGHT};
use rustc_hash::FxHashMap;

use super::{Kept, Log, hash};
use crate::host::{Cap, Host};

/// Lossless, since the verdict on a later occurrence is that on the first of its kind. There are
/// several so that a finding can list their addresses.
pub const FEW: Cap = Cap::lossless(32, "examples");
/// The same for what is usually harmless.
pub const ONE: Cap = Cap::lossless(1, "routine-examples");

/// One hazard, with the records that the analyzer needs to judge it.
pub struct Occurrence {
    pub record: Kept,
    evidence: Vec<Kept>,
    /// A hash of all that a verdict can depend on, and of no address.
    kind: u64,
}

/// For each kind, how many are kept, and the latest of those.
pub(super) type Examples = FxHashMap<u64, (usize, Kept)>;

impl Occurrence {
    /// `what` tells this sort of hazard from others at the same site.
    pub fn new(record: Kept, what: impl Hash) -> Self {
        Self { kind: hash((record.site, what)), record, evidence: Vec::new() }
    }

    /// Adds evidence whose source line is part of the kind.
    pub fn cite(&mut self, record: &Kept) {
        self.distinguish(record.site);
        self.evidence.push(record.clone());
    }

    /// Adds evidence that only helps to tell the story.
    pub fn attach<'a>(&mut self, records: impl IntoIterator<Item = &'a Kept>) {
        self.evidence.extend(records.into_iter().cloned());
    }

    /// Makes `value` part of the kind.
    pub fn distinguish(&mut self, value: impl Hash) {
        self.kind = hash((self.kind, value));
    }

    pub fn records(&self) -> impl Iterator<Item = &Kept> {
        self.evidence.iter().chain([&self.record])
    }
}

impl<H: Host> Log<H> {
    /// Keeps a finished occurrence, or counts it towards the last one of its kind.
    pub fn keep_example(&mut self, occurrence: Occurrence, wanted: &Cap) {
        let kept = self.examples.get(&occurrence.kind).cloned();
        match kept {
            Some((count, latest)) if self.is_crowded() || !self.has_room(wanted, count) => {
                self.add(&latest, WEIGHT, self.get(&occurrence.record, REPEATS));
                self.set(&occurrence.record, WEIGHT, 0);
            }
            _ => {
                occurrence.records().for_each(|record| self.keep_for_good(record));
                let count = kept.map_or(0, |(count, _)| count) + 1;
                self.examples.insert(occurrence.kind, (count, occurrence.record));
            }
        }
    }
}

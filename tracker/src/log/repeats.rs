//! Something that happens again is counted in the record of its first time.

use std::hash::Hash;

use pinwatch_trace::tallies::REPEATS;

use super::{BoundedMap, Kept, Log};
use crate::host::{Cap, Host};

/// When it is full it starts afresh, and its records may be evicted.
pub struct Repeats<K>(BoundedMap<K, Kept>);

impl<K: Hash + Eq> Repeats<K> {
    pub fn new(cap: Cap) -> Self {
        Self(BoundedMap::new(cap))
    }

    /// Counts a repeat, if `key` has been seen.
    #[inline]
    pub fn repeat(&self, log: &Log<impl Host>, key: &K) -> Option<Kept> {
        self.0.get(key).inspect(|record| log.add(record, REPEATS, 1)).cloned()
    }

    #[inline]
    pub fn remember(&mut self, log: &mut Log<impl Host>, key: K, record: &Kept) {
        self.0.insert_afresh(log, key, record.clone());
    }

    /// Counts a repeat, or else has the first record written.
    pub fn count<H: Host>(
        &mut self,
        log: &mut Log<H>,
        key: K,
        write: impl FnOnce(&mut Log<H>) -> Kept,
    ) -> Kept {
        self.repeat(log, &key).unwrap_or_else(|| {
            let record = write(log);
            self.remember(log, key, &record);
            record
        })
    }

    pub fn has_room(&self, log: &mut Log<impl Host>) -> bool {
        self.0.has_room(log)
    }
}

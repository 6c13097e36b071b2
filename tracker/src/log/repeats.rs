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

    /// Counts a repeat, or else has the first record written.
    pub fn count<H: Host>(
        &mut self,
        log: &mut Log<H>,
        key: K,
        write: impl FnOnce(&mut Log<H>) -> Kept,
    ) -> Kept {
        if let Some(record) = self.0.get(&key) {
            log.add(record, REPEATS, 1);
            return record.clone();
        }
        let record = write(log);
        self.0.insert_afresh(log, key, record.clone());
        record
    }

    pub fn has_room_for(&self, log: &mut Log<impl Host>, key: &K) -> bool {
        self.0.contains_key(key) || self.0.has_room(log)
    }
}

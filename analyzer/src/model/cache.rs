//! Whether a registration cache was on in a process, and whose it was.

use pinwatch_trace::{
    Catalog, Channel, Event, Pinner, Record, Registration, Trace, Transfer, UNFOLLOWED_BYTES,
};
use rangemap::RangeMap;
use rustc_hash::FxHashSet;

use super::History;
use crate::libraries::setup::{cache_behind, cache_of, is_set_off, is_slingshot_guessed};
use crate::libraries::{Cache, Family};
use crate::report::CacheState;

impl<'t> History<'t> {
    /// Finds the network's registrations and keys, and which registrations were made for a transfer.
    pub(super) fn find_registrations(&mut self, trace: &'t Trace) {
        // When the latest transfer of each address ended, or `u64::MAX` if one never did.
        let (mut last_uses, mut seen) = (RangeMap::<u64, u64>::new(), FxHashSet::default());
        // Merging what it meets keeps the map from being searched part by part again.
        let mut last_use = |record: &Record, own: u64| {
            let met = last_uses.overlapping(record.span.range()).map(|(_, &last)| last);
            let last = met.fold(own, u64::max);
            last_uses.insert(record.span.range(), last);
            last
        };
        let records = || trace.records.iter().filter(|record| !record.span.is_empty());
        let is_registration = |it: &&Record| matches!(it.event, Event::Registration(_));
        let mut registrations = records().filter(is_registration).map(|it| it.seq).peekable();
        // The latest end of any transfer in the map.
        let mut latest = 0;
        for record in records() {
            registrations.next_if_eq(&record.seq);
            match record.event {
                Event::Transfer(it)
                    if it.channel == Channel::Network
                        && it.direct
                        && it.largest_message > UNFOLLOWED_BYTES =>
                {
                    let has_ended = record.get(Transfer::FINISHED) >= record.get(Transfer::STARTED);
                    let end = if has_ended {
                        record.get(Transfer::LATEST).unwrap_or(0)
                    } else {
                        u64::MAX
                    };
                    // Most transfers see no registration made.
                    if registrations.peek().is_some_and(|&next| next <= end) {
                        latest = latest.max(last_use(record, end));
                    }
                }
                Event::Registration(it) if it.pinner == Pinner::Network => {
                    self.first_registration.get_or_insert(record);
                    let last =
                        if it.on_demand || latest < record.seq { 0 } else { last_use(record, 0) };
                    let outlasted = record.get(Registration::ENDED).is_none_or(|end| end > last);
                    if (record.seq..u64::MAX).contains(&last)
                        && seen.insert((record.site.stack, outlasted))
                    {
                        self.buffer_registrations.push((record, outlasted));
                    }
                }
                Event::WorkRequest(it) => _ = self.posted_keys.insert(it.local_key),
                _ => {}
            }
        }
    }
}

pub fn cache_state(catalog: &Catalog, history: &History) -> CacheState {
    let outcomes: Vec<bool> = history
        .buffer_registrations
        .iter()
        .filter(|(record, _)| cache_behind(catalog, record).is_some())
        .map(|&(_, outlasted)| outlasted)
        .collect();
    let is_on = if outcomes.is_empty() {
        // No buffer was registered, so only the settings show whether the cache was on.
        let Some(cache) = network_cache(catalog, history) else { return CacheState::None };
        !is_set_off(catalog, &cache)
    } else {
        outcomes.contains(&true)
    };
    if is_on { CacheState::On } else { CacheState::Off }
}

pub fn network_cache(catalog: &Catalog, history: &History) -> Option<Cache> {
    let buffers = history.buffer_registrations.iter().map(|&(record, _)| record);
    let registered =
        buffers.chain(history.first_registration).find_map(|it| cache_behind(catalog, it));
    registered
        .or_else(|| is_slingshot_guessed(catalog).then(|| cache_of(catalog, Family::Libfabric)))
}

//! Whether a registration cache was on in a process, and whose it was.

use pinwatch_trace::{Catalog, facts};

use super::History;
use crate::libraries::setup::{cache_behind, cache_of, is_set_off};
use crate::libraries::{Cache, Family};
use crate::report::CacheState;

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
        .or_else(|| catalog.fact(facts::SLINGSHOT).map(|_| cache_of(catalog, Family::Libfabric)))
}

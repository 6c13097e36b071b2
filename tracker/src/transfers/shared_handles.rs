//! Sends that finish at once all get the same handle. The variable that holds it tells them apart.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

/// The requests that have one handle.
pub struct SharedHandle<T> {
    /// By when each began, with its variable.
    requests: BTreeMap<u64, (u64, T)>,
    /// By variable: when its request began. `None` once two have gone through it, since the program
    /// then copies its handles.
    by_place: FxHashMap<u64, Option<u64>>,
}

impl<T> Default for SharedHandle<T> {
    fn default() -> Self {
        Self { requests: BTreeMap::new(), by_place: FxHashMap::default() }
    }
}

impl<T> SharedHandle<T> {
    pub fn add(&mut self, since: u64, place: u64, request: T) {
        self.requests.insert(since, (place, request));
        let is_known = place != 0;
        self.by_place.entry(place).and_modify(|it| *it = None).or_insert(is_known.then_some(since));
    }

    /// The request whose handle was put at `place` by `cutoff`.
    pub fn take_at(&mut self, place: u64, cutoff: u64) -> Option<T> {
        self.take((*self.by_place.get(&place)?).filter(|&since| since <= cutoff)?)
    }

    pub fn take_latest(&mut self, cutoff: u64) -> Option<T> {
        self.take(*self.requests.range(..=cutoff).next_back()?.0)
    }

    pub fn latest_first(&mut self, cutoff: u64) -> impl Iterator<Item = &mut T> {
        self.requests.range_mut(..=cutoff).rev().map(|(_, (_, request))| request)
    }

    pub fn len(&self) -> usize {
        self.requests.len()
    }

    fn take(&mut self, since: u64) -> Option<T> {
        let (place, request) = self.requests.remove(&since)?;
        if self.by_place.get(&place) == Some(&Some(since)) {
            self.by_place.remove(&place);
        }
        Some(request)
    }
}

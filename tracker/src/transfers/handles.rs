//! The pending requests, by handle. Sends that finish at once all get the same handle, and the
//! variable that holds it tells them apart.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use slab::Slab;

type Key = u32;

/// Those that have one handle form a list, in the order in which they began.
struct Request<T> {
    since: u64,
    /// The address of its variable, or zero.
    place: u64,
    earlier: Option<Key>,
    later: Option<Key>,
    state: T,
}

struct Variable {
    /// `None` once two have gone through it, since the program then copies its handles.
    request: Option<Key>,
    pending: u32,
}

pub struct Handles<T> {
    requests: Slab<Request<T>>,
    latest: FxHashMap<u64, Key>,
    /// By handle and place, for the requests that share their handle.
    variables: FxHashMap<(u64, u64), Variable>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        let (requests, latest, variables) = Default::default();
        Self { requests, latest, variables }
    }
}

impl<T> Request<T> {
    fn is_alone(&self) -> bool {
        self.earlier.is_none() && self.later.is_none()
    }
}

impl<T> Handles<T> {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// Returns the request that had the handle to itself, unless that `may_share` it.
    #[inline(always)]
    pub fn add(
        &mut self,
        (handle, place): (u64, u64),
        since: u64,
        state: T,
        may_share: impl FnOnce(&T) -> bool,
    ) -> Option<T> {
        let request = Request { since, place, earlier: None, later: None, state };
        let key = self.requests.insert(request) as Key;
        let earlier = self.latest.insert(handle, key)?;
        if self.at(earlier).is_alone() {
            if !may_share(&self.at(earlier).state) {
                return Some(self.requests.remove(earlier as usize).state);
            }
            self.note_variable(handle, earlier);
        }
        (self.at_mut(earlier).later, self.at_mut(key).earlier) = (Some(key), Some(earlier));
        self.note_variable(handle, key);
        None
    }

    /// The request that has the handle to itself, and when it began.
    #[inline]
    pub fn only(&self, handle: u64) -> Option<(u64, &T)> {
        let request = self.at(*self.latest.get(&handle)?);
        request.is_alone().then_some((request.since, &request.state))
    }

    #[inline]
    pub fn only_mut(&mut self, handle: u64) -> Option<&mut T> {
        let request = self.at_mut(*self.latest.get(&handle)?);
        request.is_alone().then_some(&mut request.state)
    }

    /// Takes out the request that had this handle at `cutoff`, with when it began. If nothing tells
    /// which one that is, it is the latest, and `guessed` gets the earlier ones until it says no.
    #[inline(always)]
    pub fn take(
        &mut self,
        (handle, place): (u64, u64),
        cutoff: u64,
        guessed: impl FnMut(&mut T) -> bool,
    ) -> Option<(u64, T)> {
        let Entry::Occupied(entry) = self.latest.entry(handle) else { return None };
        let latest = *entry.get();
        let key = match &self.requests[latest as usize] {
            only if only.is_alone() => (only.since <= cutoff).then(|| entry.remove())?,
            _ => {
                let key = self.find_shared(latest, (handle, place), cutoff, guessed)?;
                self.unlink(handle, key);
                key
            }
        };
        let Request { since, state, .. } = self.requests.remove(key as usize);
        Some((since, state))
    }

    pub fn for_each(&mut self, handle: u64, mut visit: impl FnMut(&mut T)) {
        self.visit_from(self.latest.get(&handle).copied(), |state| (visit(state), true).1);
    }

    fn find_shared(
        &mut self,
        latest: Key,
        variable: (u64, u64),
        cutoff: u64,
        guessed: impl FnMut(&mut T) -> bool,
    ) -> Option<Key> {
        let is_in_time = |&key: &Key| self.at(key).since <= cutoff;
        let told = self.variables.get(&variable).and_then(|it| it.request).filter(is_in_time);
        if told.is_some() {
            return told;
        }
        let key =
            std::iter::successors(Some(latest), |&it| self.at(it).earlier).find(is_in_time)?;
        self.visit_from(self.at(key).earlier, guessed);
        Some(key)
    }

    fn visit_from(&mut self, mut next: Option<Key>, mut goes_on: impl FnMut(&mut T) -> bool) {
        while let Some(request) = next.map(|key| self.at_mut(key)) {
            next = if goes_on(&mut request.state) { request.earlier } else { None };
        }
    }

    /// For a request that shares its handle.
    fn unlink(&mut self, handle: u64, key: Key) {
        let &Request { earlier, later, .. } = self.at(key);
        earlier.inspect(|&earlier| self.at_mut(earlier).later = later);
        match later {
            Some(later) => self.at_mut(later).earlier = earlier,
            None => self.latest.extend(earlier.map(|earlier| (handle, earlier))),
        }
        self.forget_variable(handle, key);
        if let Some(last) = earlier.or(later).filter(|&it| self.at(it).is_alone()) {
            self.forget_variable(handle, last);
        }
    }

    #[inline]
    fn note_variable(&mut self, handle: u64, key: Key) {
        let place = self.at(key).place;
        self.variables
            .entry((handle, place))
            .and_modify(|it| *it = Variable { request: None, pending: it.pending + 1 })
            .or_insert(Variable { request: (place != 0).then_some(key), pending: 1 });
    }

    #[inline]
    fn forget_variable(&mut self, handle: u64, key: Key) {
        if let Entry::Occupied(mut variable) = self.variables.entry((handle, self.at(key).place)) {
            variable.get_mut().pending -= 1;
            if variable.get().pending == 0 {
                variable.remove();
            }
        }
    }

    #[inline]
    fn at(&self, key: Key) -> &Request<T> {
        &self.requests[key as usize]
    }

    #[inline]
    fn at_mut(&mut self, key: Key) -> &mut Request<T> {
        &mut self.requests[key as usize]
    }
}

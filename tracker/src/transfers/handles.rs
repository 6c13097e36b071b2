//! The pending requests, by handle. Sends that finish at once all get the same handle, and the
//! variable that holds it tells them apart.

use crate::log::{WordMap, hash};

/// The index of a request.
type Key = u32;
const NONE: Key = Key::MAX;

/// Those that have one handle form a list, in the order in which they began.
struct Request<T> {
    since: u64,
    /// The address of its variable, or zero.
    place: u64,
    earlier: Key,
    later: Key,
    state: Option<T>,
}

#[derive(Clone, Copy)]
struct Variable {
    /// [`NONE`] once two have gone through it, since the program then copies its handles.
    request: Key,
    pending: u32,
}

pub struct Handles<T> {
    requests: Vec<Request<T>>,
    vacant: Vec<Key>,
    latest: WordMap<Key>,
    /// By a digest of handle and place, for the requests that share their handle.
    variables: WordMap<Variable>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        let (requests, vacant, latest, variables) = Default::default();
        Self { requests, vacant, latest, variables }
    }
}

impl<T> Request<T> {
    #[inline]
    fn is_alone(&self) -> bool {
        self.earlier & self.later == NONE
    }
}

impl<T> Handles<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len() - self.vacant.len()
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
        let key = self.vacant.pop().unwrap_or_else(|| self.add_vacant());
        let request = Request { since, place, earlier: NONE, later: NONE, state: Some(state) };
        std::mem::forget(std::mem::replace(self.at_mut(key), request));
        let earlier = self.latest.insert(handle, key)?;
        if self.at(earlier).is_alone() {
            if !self.at(earlier).state.as_ref().is_some_and(may_share) {
                return self.vacate(earlier).map(|(_, state)| state);
            }
            self.note_variable(handle, earlier);
        }
        (self.at_mut(earlier).later, self.at_mut(key).earlier) = (key, earlier);
        self.note_variable(handle, key);
        None
    }

    #[cold]
    fn add_vacant(&mut self) -> Key {
        self.requests.push(Request { since: 0, place: 0, earlier: NONE, later: NONE, state: None });
        self.requests.len() as Key - 1
    }

    /// The request that has the handle to itself, and when it began.
    #[inline(always)]
    pub fn only(&self, handle: u64) -> Option<(u64, &T)> {
        let request = Some(self.at(*self.latest.get(handle)?)).filter(|it| it.is_alone())?;
        Some((request.since, request.state.as_ref()?))
    }

    pub fn only_mut(&mut self, handle: u64) -> Option<&mut T> {
        Some(self.at_mut(*self.latest.get(handle)?)).filter(|it| it.is_alone())?.state.as_mut()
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
        let latest = *self.latest.get(handle)?;
        let key = if self.at(latest).is_alone() {
            (self.at(latest).since <= cutoff).then(|| self.latest.remove(handle))??
        } else {
            let told = self.variables.get(hash((handle, place))).map(|it| it.request);
            let told = told.filter(|&key| key != NONE && self.at(key).since <= cutoff);
            let key = told.or_else(|| self.guess(latest, cutoff, guessed))?;
            self.unlink(handle, key);
            key
        };
        self.vacate(key)
    }

    pub fn for_each(&mut self, handle: u64, mut visit: impl FnMut(&mut T)) {
        let latest = self.latest.get(handle).copied().unwrap_or(NONE);
        self.visit_from(latest, |state| (visit(state), true).1);
    }

    #[inline(always)]
    fn vacate(&mut self, key: Key) -> Option<(u64, T)> {
        self.vacant.push(key);
        let request = self.at_mut(key);
        Some((request.since, request.state.take()?))
    }

    #[inline(never)]
    fn guess(
        &mut self,
        mut key: Key,
        cutoff: u64,
        guessed: impl FnMut(&mut T) -> bool,
    ) -> Option<Key> {
        while self.requests.get(key as usize)?.since > cutoff {
            key = self.at(key).earlier;
        }
        self.visit_from(self.at(key).earlier, guessed);
        Some(key)
    }

    fn visit_from(&mut self, mut next: Key, mut goes_on: impl FnMut(&mut T) -> bool) {
        while let Some(request) = self.requests.get_mut(next as usize) {
            next = if request.state.as_mut().is_some_and(&mut goes_on) {
                request.earlier
            } else {
                NONE
            };
        }
    }

    /// For a request that shares its handle.
    #[inline(always)]
    fn unlink(&mut self, handle: u64, key: Key) {
        let &Request { earlier, later, .. } = self.at(key);
        if earlier != NONE {
            self.at_mut(earlier).later = later;
        }
        match later {
            NONE => _ = self.latest.insert(handle, earlier),
            later => self.at_mut(later).earlier = earlier,
        }
        self.forget_variable(handle, key);
        let neighbour = earlier.min(later);
        if self.at(neighbour).is_alone() {
            self.forget_variable(handle, neighbour);
        }
    }

    #[inline]
    fn note_variable(&mut self, handle: u64, key: Key) {
        let place = self.at(key).place;
        let variable = hash((handle, place));
        if place != 0
            && let Some(old) =
                self.variables.insert(variable, Variable { request: key, pending: 1 })
        {
            self.variables.insert(variable, Variable { request: NONE, pending: old.pending + 1 });
        }
    }

    #[inline]
    fn forget_variable(&mut self, handle: u64, key: Key) {
        let place = self.at(key).place;
        let variable = hash((handle, place));
        if place != 0
            && let Some(old @ Variable { pending: 2.., .. }) = self.variables.remove(variable)
        {
            self.variables.insert(variable, Variable { pending: old.pending - 1, ..old });
        }
    }

    #[inline(always)]
    fn at(&self, key: Key) -> &Request<T> {
        &self.requests[key as usize]
    }

    #[inline(always)]
    fn at_mut(&mut self, key: Key) -> &mut Request<T> {
        &mut self.requests[key as usize]
    }
}

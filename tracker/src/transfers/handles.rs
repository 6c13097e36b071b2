//! The pending requests, by handle. Sends that finish at once all get the same handle, and the
//! variable that holds it tells them apart.

use crate::log::WordMap;

/// A request's handle, and the address of the program's variable that holds it, or zero.
pub type Variable = (u64, u64);

/// The index of a request.
type Key = u32;
const NONE: Key = Key::MAX;

/// Those that have one handle form a list, in the order in which they began.
struct Request<T> {
    since: u64,
    variable: Variable,
    earlier: Key,
    later: Key,
    state: T,
}

#[derive(Clone, Copy)]
struct Uses {
    /// [`NONE`] once two have gone through it, since the program then copies its handles.
    request: Key,
    pending: u32,
}

pub struct Handles<T> {
    requests: Vec<Request<T>>,
    vacant: Vec<Key>,
    latest: WordMap<Key>,
    /// By [`digest`], for the requests that share their handle.
    variables: WordMap<Uses>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        let (requests, vacant, latest, variables) = Default::default();
        Self { requests, vacant, latest, variables }
    }
}

/// Two variables with one digest count as one that is used twice, which tells nothing.
#[inline(always)]
fn digest((handle, place): Variable) -> u64 {
    handle.rotate_left(32) ^ place
}

impl<T> Request<T> {
    #[inline]
    fn is_alone(&self) -> bool {
        self.earlier & self.later == NONE
    }
}

/// A request that is taken out stays where it is until the next one is added, which spares a move.
impl<T> Handles<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len() - self.vacant.len()
    }

    /// Takes out the request that had the handle to itself, unless that `may_share` it.
    #[inline(always)]
    pub fn add(
        &mut self,
        variable @ (handle, _): Variable,
        since: u64,
        state: T,
        may_share: impl FnOnce(&T) -> bool,
    ) -> Option<&mut T> {
        let request = Request { since, variable, earlier: NONE, later: NONE, state };
        let key = self.vacant.pop().unwrap_or(self.requests.len() as Key);
        match self.requests.get_mut(key as usize) {
            Some(vacant) => *vacant = request,
            None => self.requests.push(request),
        }
        let earlier = self.latest.insert(handle, key)?;
        if self.at(earlier).is_alone() {
            if !may_share(&self.at(earlier).state) {
                return Some(self.vacate(earlier).1);
            }
            self.note_variable(earlier);
        }
        (self.at_mut(earlier).later, self.at_mut(key).earlier) = (key, earlier);
        self.note_variable(key);
        None
    }

    /// The request that has the handle to itself, and when it began.
    #[inline(always)]
    pub fn only(&self, handle: u64) -> Option<(u64, &T)> {
        let request = Some(self.at(*self.latest.get(handle)?)).filter(|it| it.is_alone())?;
        Some((request.since, &request.state))
    }

    pub fn only_mut(&mut self, handle: u64) -> Option<&mut T> {
        let request = self.at_mut(*self.latest.get(handle)?);
        request.is_alone().then_some(&mut request.state)
    }

    /// Takes out the request that had this handle at `cutoff`, with when it began. If nothing tells
    /// which one that is, it is the latest, and `guessed` gets the earlier ones until it says no.
    #[inline(always)]
    pub fn take(
        &mut self,
        variable @ (handle, _): Variable,
        cutoff: u64,
        guessed: impl FnMut(&mut T) -> bool,
    ) -> Option<(u64, &mut T)> {
        let latest = *self.latest.get(handle)?;
        let key = if self.at(latest).is_alone() {
            (self.at(latest).since <= cutoff).then(|| self.latest.remove(handle))??
        } else {
            let is_meant = |it: &Request<T>| it.variable == variable && it.since <= cutoff;
            let told = self.variables.get(digest(variable)).map(|it| it.request);
            let told = told.filter(|&key| self.requests.get(key as usize).is_some_and(is_meant));
            let key = told.or_else(|| self.guess(latest, cutoff, guessed))?;
            self.unlink(handle, key);
            key
        };
        Some(self.vacate(key))
    }

    pub fn for_each(&mut self, handle: u64, mut visit: impl FnMut(&mut T)) {
        let latest = self.latest.get(handle).copied().unwrap_or(NONE);
        self.visit_from(latest, |state| (visit(state), true).1);
    }

    #[inline(always)]
    fn vacate(&mut self, key: Key) -> (u64, &mut T) {
        self.vacant.push(key);
        let request = self.at_mut(key);
        (request.since, &mut request.state)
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
            next = if goes_on(&mut request.state) { request.earlier } else { NONE };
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
        self.forget_variable(key);
        let neighbour = earlier.min(later);
        if self.at(neighbour).is_alone() {
            self.forget_variable(neighbour);
        }
    }

    #[inline]
    fn note_variable(&mut self, key: Key) {
        let variable @ (_, 1..) = self.at(key).variable else { return };
        let at = digest(variable);
        if let Some(old) = self.variables.insert(at, Uses { request: key, pending: 1 }) {
            self.variables.insert(at, Uses { request: NONE, pending: old.pending + 1 });
        }
    }

    #[inline]
    fn forget_variable(&mut self, key: Key) {
        let variable @ (_, 1..) = self.at(key).variable else { return };
        let at = digest(variable);
        if let Some(old @ Uses { pending: 2.., .. }) = self.variables.remove(at) {
            self.variables.insert(at, Uses { pending: old.pending - 1, ..old });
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

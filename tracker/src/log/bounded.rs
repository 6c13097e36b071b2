//! Collections that can grow only through their [`Cap`].

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Deref;

use rustc_hash::FxHashMap;

use super::Log;
use crate::host::{Cap, Host};

pub struct BoundedMap<K, V> {
    cap: Cap,
    items: FxHashMap<K, V>,
}

impl<K: Hash + Eq, V> BoundedMap<K, V> {
    pub fn new(cap: Cap) -> Self {
        Self { cap, items: FxHashMap::default() }
    }

    /// Refuses a new key when the map is full. Returns whether the value went in.
    pub fn insert(&mut self, log: &mut Log<impl Host>, key: K, value: V) -> bool {
        let has_room = self.items.contains_key(&key) || self.has_room(log);
        if has_room {
            self.items.insert(key, value);
        }
        has_room
    }

    /// `None` if the key is new and the map is full.
    #[inline]
    pub fn get_or_make<H: Host>(
        &mut self,
        log: &mut Log<H>,
        key: K,
        make: impl FnOnce(&mut Log<H>) -> V,
    ) -> Option<&mut V> {
        let held = self.items.len();
        match self.items.entry(key) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(new) => log.has_room(&self.cap, held).then(|| new.insert(make(log))),
        }
    }

    /// Forgets everything else when the map is full.
    #[inline]
    pub fn insert_afresh(&mut self, log: &mut Log<impl Host>, key: K, value: V) {
        if !self.has_room(log) {
            self.items.clear();
        }
        if self.has_room(log) {
            self.items.insert(key, value);
        }
    }

    #[inline]
    pub fn has_room(&self, log: &mut Log<impl Host>) -> bool {
        log.has_room(&self.cap, self.items.len())
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.items.get_mut(key)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.items.values_mut()
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.items.remove(key)
    }
}

impl<K, V> Deref for BoundedMap<K, V> {
    type Target = FxHashMap<K, V>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.items
    }
}

pub struct BoundedQueue<T> {
    cap: Cap,
    items: VecDeque<T>,
}

impl<T> BoundedQueue<T> {
    pub fn new(cap: Cap) -> Self {
        Self { cap, items: VecDeque::new() }
    }

    /// Returns the oldest item, if that had to make room.
    #[inline]
    pub fn push(&mut self, log: &mut Log<impl Host>, item: T) -> Option<T> {
        let has_room = log.has_room(&self.cap, self.items.len());
        self.items.push_back(item);
        if has_room { None } else { self.items.pop_front() }
    }

    pub fn retain(&mut self, is_kept: impl FnMut(&mut T) -> bool) {
        self.items.retain_mut(is_kept);
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.items.iter_mut()
    }

    pub fn remove(&mut self, index: usize) -> Option<T> {
        self.items.remove(index)
    }
}

impl<T> Deref for BoundedQueue<T> {
    type Target = VecDeque<T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.items
    }
}

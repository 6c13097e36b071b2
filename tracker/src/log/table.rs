//! Things that occupy addresses and may overlap, found by id or by address.

use std::ops::{Index, IndexMut};

use pinwatch_trace::{Span, SpanIndex};
use rustc_hash::FxHashMap;

/// The sequence number at which a thing came into being, so it tells its age too.
pub type Id = u64;

/// Up to this many spans are quicker to scan than to index.
const UNINDEXED: usize = 32;

pub struct Table<T> {
    items: FxHashMap<Id, (Span, T)>,
    /// The spans that came last. Most of them go before they would be indexed.
    newest: Vec<(Span, Id)>,
    index: SpanIndex<Id>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: FxHashMap::default(), newest: Vec::new(), index: SpanIndex::default() }
    }
}

impl<T> Table<T> {
    #[inline]
    pub fn insert(&mut self, id: Id, span: Span, item: T) {
        if self.newest.len() == UNINDEXED {
            self.newest.drain(..).for_each(|(span, id)| self.index.insert(span, id));
        }
        self.newest.push((span, id));
        self.items.insert(id, (span, item));
    }

    #[inline]
    pub fn remove(&mut self, id: Id) -> Option<(Span, T)> {
        let (span, item) = self.items.remove(&id)?;
        match self.newest.iter().rposition(|&(_, newer)| newer == id) {
            Some(at) => drop(self.newest.swap_remove(at)),
            None => self.index.remove(span, id),
        }
        Some((span, item))
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.items.get(&id).map(|(_, item)| item)
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.items.get_mut(&id).map(|(_, item)| item)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// In no particular order.
    #[inline]
    pub fn over(&self, span: Span) -> impl Iterator<Item = (Id, &T)> {
        let newest = self.newest.iter().filter(move |(newer, _)| newer.overlaps(span));
        let ids = newest.map(|&(_, id)| id).chain(self.index.overlapping(span));
        ids.map(|id| (id, &self[id]))
    }

    /// Oldest first, and free of the table so that the caller may change it.
    pub fn ids(&self, span: Span, is_wanted: impl Fn(Id, &T) -> bool) -> Vec<Id> {
        let wanted = self.over(span).filter(|&(id, item)| is_wanted(id, item));
        let mut ids: Vec<Id> = wanted.map(|(id, _)| id).collect();
        ids.sort_unstable();
        ids
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.items.iter().map(|(&id, (_, item))| (id, item))
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        &self.items[&id].1
    }
}

impl<T> IndexMut<Id> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.get_mut(id).expect("ids come from this table")
    }
}

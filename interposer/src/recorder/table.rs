//! Things that occupy addresses, found by id or by address.

use std::ops::{Index, IndexMut};

use pinwatch_trace::{Span, SpanIndex};
use rustc_hash::FxHashMap;

/// An id is the sequence number at which the thing came into being, so it tells its age too.
pub type Id = u64;

pub struct Table<T> {
    /// Boxed, so that the map's spare capacity stays small.
    items: FxHashMap<Id, Box<(Span, T)>>,
    index: SpanIndex<Id>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: FxHashMap::default(), index: SpanIndex::default() }
    }
}

impl<T> Table<T> {
    pub fn insert(&mut self, id: Id, span: Span, item: T) {
        self.index.insert(span, id);
        self.items.insert(id, Box::new((span, item)));
    }

    pub fn remove(&mut self, id: Id) -> Option<(Span, T)> {
        self.items.remove(&id).map(|entry| *entry).inspect(|(span, _)| self.index.remove(*span, id))
    }

    pub fn get(&self, id: Id) -> Option<&T> {
        self.items.get(&id).map(|entry| &entry.1)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.items.get_mut(&id).map(|entry| &mut entry.1)
    }

    pub fn span(&self, id: Id) -> Span {
        self.items[&id].0
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Oldest first.
    pub fn ids(&self, span: Span) -> Vec<Id> {
        self.index.collect(span)
    }

    /// Those that existed at `cutoff`, oldest first.
    pub fn ids_until(&self, span: Span, cutoff: u64) -> Vec<Id> {
        let mut ids = self.ids(span);
        ids.retain(|&id| id <= cutoff);
        ids
    }

    pub fn overlapping(&self, span: Span) -> impl Iterator<Item = (Id, Span, &T)> {
        self.index.overlapping(span).map(|id| {
            let (span, item) = &*self.items[&id];
            (id, *span, item)
        })
    }

    pub fn touches(&self, span: Span) -> bool {
        self.index.touches(span)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.items.iter().map(|(&id, entry)| (id, &entry.1))
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.items[&id].1
    }
}

impl<T> IndexMut<Id> for Table<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.items.get_mut(&id).expect("ids come from this table").1
    }
}

//! Things that occupy addresses and may overlap, found by id or by address.

use std::cell::Cell;
use std::ops::{Index, IndexMut};

use pinwatch_trace::Span;
use smallvec::SmallVec;

use super::span_slab::{FEW_SPANS, Id, SlabKey, SpanSlab};
use super::word_map::{WordMap, spread};

pub type Ids = SmallVec<[Id; 4]>;

/// Addresses are remembered by their stretch of this many bytes: in a large thing, and in a small one.
const STRETCHES: [u64; 2] = [2 << 20, 2048];

pub struct Table<T> {
    items: SpanSlab<T, FEW_SPANS>,
    keys: WordMap<SlabKey>,
    /// What [`Self::find`] has found lately. Its length is a power of two, and grows with the table.
    recent: Vec<Cell<SlabKey>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self {
            items: SpanSlab::default(),
            keys: WordMap::default(),
            recent: vec![Cell::new(0); 256],
        }
    }
}

impl<T> Table<T> {
    /// The id must be new.
    #[inline]
    pub fn insert(&mut self, id: Id, span: Span, item: T) {
        self.keys.insert(id, self.items.insert(id, span, || item));
        if self.recent.len() < 4 * self.len() {
            self.recent = vec![Cell::new(0); 2 * self.recent.len()];
        }
    }

    #[inline]
    pub fn remove(&mut self, id: Id) -> Option<(Span, T)> {
        self.items.take(self.keys.remove(id)?)
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.items.get(id, *self.keys.get(id)?)
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.items.get_mut(id, *self.keys.get(id)?)
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// In no particular order.
    #[inline]
    pub fn over(&self, span: Span) -> impl Iterator<Item = (Id, &T)> {
        self.items.over(span).map(|(id, _, item)| (id, item))
    }

    /// The newest thing that meets `span`.
    #[inline(always)]
    pub fn newest_over(&self, span: Span) -> Option<&T> {
        self.ids(span, |_, _| true).last().map(|&id| &self[id])
    }

    #[inline]
    pub fn has_any_over(&self, span: Span) -> bool {
        !self.is_empty() && self.items.has_any_over(span)
    }

    /// Any one thing that meets `span` and is wanted. It is quick near a span that was asked before.
    #[inline(always)]
    pub fn find(&self, span: Span, is_wanted: impl Fn(Span, &T) -> bool) -> Option<(Id, &T)> {
        if self.is_empty() {
            return None;
        }
        for stretch in STRETCHES {
            if let Some((id, its, item)) = self.items.at(self.recent_at(span, stretch).get())
                && its.overlaps(span)
                && is_wanted(its, item)
            {
                return Some((id, item));
            }
        }
        self.search(span, is_wanted)
    }

    #[inline(never)]
    fn search(&self, span: Span, is_wanted: impl Fn(Span, &T) -> bool) -> Option<(Id, &T)> {
        let (mut found, [long, short]) = (None, STRETCHES);
        self.items.any_key_over(span, |key| {
            found = self.items.at(key).filter(|it| is_wanted(it.1, it.2)).map(|it| (key, it));
            found.is_some()
        });
        let (key, (id, its, item)) = found?;
        self.recent_at(span, if its.len() >= long { long } else { short }).set(key);
        Some((id, item))
    }

    #[inline(always)]
    fn recent_at(&self, span: Span, stretch: u64) -> &Cell<SlabKey> {
        &self.recent[spread(span.start / stretch) & (self.recent.len() - 1)]
    }

    /// Any one thing that has this address.
    #[inline(always)]
    pub fn around(&self, address: u64) -> Option<&T> {
        let byte = Span { start: address, end: address.wrapping_add(1) };
        self.find(byte, |_, _| true).map(|(_, item)| item)
    }

    /// Oldest first, and free of the table so that the caller may change it.
    #[inline]
    pub fn ids(&self, span: Span, is_wanted: impl Fn(Id, &T) -> bool) -> Ids {
        let mut ids = Ids::new();
        if !self.is_empty() {
            self.items.any_key_over(span, |key| {
                let wanted = self.items.at(key).filter(|&(id, _, item)| is_wanted(id, item));
                wanted.inspect(|&(id, ..)| ids.push(id));
                false
            });
        }
        if ids.len() > 1 {
            ids.sort_unstable();
        }
        ids
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.keys.iter().map(|(id, _)| (id, &self[id]))
    }
}

impl<T> Index<Id> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        self.get(id).expect("ids come from this table")
    }
}

impl<T> IndexMut<Id> for Table<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.get_mut(id).expect("ids come from this table")
    }
}

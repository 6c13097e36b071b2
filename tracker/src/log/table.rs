//! Things that occupy addresses and may overlap, found by id or by address.

use std::ops::{Index, IndexMut};

use pinwatch_trace::Span;
use smallvec::SmallVec;

use super::WordMap;
use super::span_slab::{FEW_SPANS, Id, SlabKey, SpanSlab};

pub type Ids = SmallVec<[Id; 4]>;

pub struct Table<T> {
    items: SpanSlab<T, FEW_SPANS>,
    keys: WordMap<SlabKey>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { items: SpanSlab::default(), keys: WordMap::default() }
    }
}

impl<T> Table<T> {
    /// The id must be new.
    #[inline]
    pub fn insert(&mut self, id: Id, span: Span, item: T) {
        self.keys.insert(id, self.items.insert(id, span, || item));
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

    /// As [`Self::over`], and quicker.
    #[inline(always)]
    pub fn visit_over<'a>(&'a self, span: Span, visit: impl FnMut(Id, &'a T)) {
        self.items.visit_over(span, visit)
    }

    #[inline]
    pub fn has_any_over(&self, span: Span) -> bool {
        !self.is_empty() && self.items.has_any_over(span)
    }

    /// See [`SpanSlab::find`].
    #[inline(always)]
    pub fn find(&self, span: Span, is_wanted: impl Fn(&T) -> bool) -> Option<(Id, &T)> {
        if self.is_empty() { None } else { self.items.find(span, is_wanted) }
    }

    /// Any one thing that has this address.
    #[inline(always)]
    pub fn around(&self, address: u64) -> Option<&T> {
        let byte = Span { start: address, end: address.wrapping_add(1) };
        self.find(byte, |_| true).map(|(_, item)| item)
    }

    /// Oldest first, and free of the table so that the caller may change it.
    #[inline]
    pub fn ids(&self, span: Span, is_wanted: impl Fn(Id, &T) -> bool) -> Ids {
        let mut ids = Ids::new();
        if !self.is_empty() {
            self.visit_over(span, |id, item| _ = is_wanted(id, item).then(|| ids.push(id)));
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

//! The things that are alive at one moment of a replay, found by address.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use pinwatch_trace::{Span, SpanIndex};
use rustc_hash::FxHashMap;

/// The position of a thing's record in the trace, so it tells its age too.
pub type Id = usize;

pub struct Live<T> {
    items: FxHashMap<Id, (Span, T)>,
    index: SpanIndex<Id>,
    ends: BinaryHeap<Reverse<(u64, Id)>>,
    /// How many things the searches have turned up, which is what a replay's time goes into.
    pub visits: u64,
}

impl<T> Default for Live<T> {
    fn default() -> Self {
        let (items, index, ends) = Default::default();
        Self { items, index, ends, visits: 0 }
    }
}

impl<T> Live<T> {
    /// `end` is the sequence number at which it goes, or `u64::MAX`.
    pub fn insert(&mut self, id: Id, span: Span, end: u64, item: T) {
        self.index.insert(span, id);
        self.items.insert(id, (span, item));
        if end != u64::MAX {
            self.ends.push(Reverse((end, id)));
        }
    }

    pub fn remove(&mut self, id: Id) -> Option<T> {
        let (span, item) = self.items.remove(&id)?;
        self.index.remove(span, id);
        Some(item)
    }

    /// Takes out one of the things that ended before `seq`.
    #[inline]
    pub fn take_ended(&mut self, seq: u64) -> Option<T> {
        while self.ends.peek().is_some_and(|&Reverse((end, _))| end < seq) {
            let Reverse((_, id)) = self.ends.pop()?;
            if let Some(item) = self.remove(id) {
                return Some(item);
            }
        }
        None
    }

    /// Oldest first.
    pub fn ids(&mut self, span: Span) -> Vec<Id> {
        let ids = self.index.collect(span);
        self.visits += ids.len() as u64;
        ids
    }

    /// Oldest first.
    pub fn at(&mut self, span: Span) -> impl DoubleEndedIterator<Item = &T> {
        self.ids(span).into_iter().map(|id| &self.items[&id].1)
    }

    pub fn change_at(&mut self, span: Span, mut change: impl FnMut(&mut T)) {
        self.ids(span).into_iter().for_each(|id| change(self.get_mut(id)));
    }

    pub fn get_mut(&mut self, id: Id) -> &mut T {
        &mut self.items.get_mut(&id).expect("ids come from this table").1
    }

    /// Oldest first.
    pub fn into_items(self) -> impl Iterator<Item = T> {
        let mut items: Vec<_> = self.items.into_iter().collect();
        items.sort_unstable_by_key(|&(id, _)| id);
        items.into_iter().map(|(_, (_, item))| item)
    }
}

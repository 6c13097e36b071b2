//! Things that occupy addresses and may overlap, found by key or by address.

use std::cell::Cell;

use pinwatch_trace::{Span, SpanIndex};
use slab::Slab;

/// The sequence number at which a thing came into being, so it tells its age too.
pub type Id = u64;
/// Where a thing is stored. Another one gets the same key once it has gone.
pub type SlabKey = u32;

/// Up to this many spans are always quicker to scan than to index.
pub const FEW_SPANS: usize = 32;
/// Putting a span into the index and taking it out costs as much as this many looks at it.
const INDEXING_COST: usize = 128;

#[derive(Clone, Copy, Default)]
struct Label {
    id: Id,
    span: Span,
    /// In `newest`, unless it is indexed.
    position: Option<u32>,
}

/// Most things go before a search would gain from an index, so up to `UNINDEXED` wait in a list.
pub struct SpanSlab<T, const UNINDEXED: usize> {
    items: Slab<T>,
    /// By key.
    labels: Vec<Label>,
    newest: Vec<(Span, SlabKey)>,
    /// How many spans searches have looked at, less what has been saved by not indexing.
    scanned: Cell<usize>,
    index: SpanIndex<SlabKey>,
}

impl<T, const UNINDEXED: usize> Default for SpanSlab<T, UNINDEXED> {
    fn default() -> Self {
        let (items, labels, newest, scanned, index) = Default::default();
        Self { items, labels, newest, scanned, index }
    }
}

impl<T, const UNINDEXED: usize> SpanSlab<T, UNINDEXED> {
    #[inline(always)]
    pub fn insert(&mut self, id: Id, span: Span, item: T) -> SlabKey {
        let (waiting, scanned) = (self.newest.len(), self.scanned.get());
        if waiting < FEW_SPANS {
            self.scanned.set(0);
        } else if waiting >= UNINDEXED || scanned > waiting * INDEXING_COST {
            self.index_newest();
        } else {
            self.scanned.set(scanned.saturating_sub(INDEXING_COST));
        }
        let key = self.items.insert(item);
        if key == self.labels.len() {
            self.labels.push(Label::default());
        }
        self.labels[key] = Label { id, span, position: Some(self.newest.len() as u32) };
        self.newest.push((span, key as SlabKey));
        key as SlabKey
    }

    #[cold]
    fn index_newest(&mut self) {
        for (span, key) in self.newest.drain(..) {
            self.labels[key as usize].position = None;
            self.index.insert(span, key);
        }
    }

    /// The key must be in use.
    #[inline(always)]
    pub fn remove(&mut self, key: SlabKey) -> (Span, T) {
        let Label { span, position, .. } = self.labels[key as usize];
        if let Some(at) = position {
            self.newest.swap_remove(at as usize);
            if let Some(&(_, moved)) = self.newest.get(at as usize) {
                self.labels[moved as usize].position = position;
            }
        } else {
            self.index.remove(span, key);
        }
        (span, self.items.remove(key as usize))
    }

    /// `None` if the thing with that id has gone.
    #[inline]
    pub fn get(&self, id: Id, key: SlabKey) -> Option<&T> {
        self.items.get(key as usize).filter(|_| self.id(key) == id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id, key: SlabKey) -> Option<&mut T> {
        self.items.get_mut(key as usize).filter(|_| self.labels[key as usize].id == id)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    fn id(&self, key: SlabKey) -> Id {
        self.labels[key as usize].id
    }

    /// In no particular order.
    #[inline]
    pub fn over(&self, span: Span) -> impl Iterator<Item = (Id, SlabKey, &T)> {
        self.keys_over(span).map(|key| (self.id(key), key, &self.items[key as usize]))
    }

    #[inline]
    pub fn keys_over(&self, span: Span) -> impl Iterator<Item = SlabKey> {
        self.scanned.update(|scanned| scanned + self.newest.len());
        let (mut newest, mut indexed) = (self.newest.iter(), self.index.overlapping(span));
        std::iter::from_fn(move || {
            let newer = newest.find(|(newer, _)| newer.overlaps(span));
            newer.map(|&(_, key)| key).or_else(|| indexed.next())
        })
    }
}

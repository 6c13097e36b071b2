//! Things that occupy addresses and may overlap, found by key or by address.

use std::cell::Cell;

use pinwatch_trace::{Span, SpanIndex};

/// The sequence number at which a thing came into being, so it tells its age too.
pub type Id = u64;
/// Where a thing is stored. Another one gets the same key once it has gone.
pub type SlabKey = u32;

/// Up to this many spans are always quicker to scan than to index.
pub const FEW_SPANS: usize = 32;
/// Putting a span into the index and taking it out costs as much as this many looks at it.
const INDEXING_COST: usize = 128;
const INDEXED: u32 = u32::MAX;
/// Overlaps nothing, by the test that [`meet`] makes.
const NOWHERE: Span = Span { start: u64::MAX, end: 0 };

struct Entry<T> {
    id: Id,
    span: Span,
    /// In `unindexed`, or else [`INDEXED`].
    position: u32,
    item: Option<T>,
}

/// Most things go before a search would gain from an index, so up to `UNINDEXED` wait in a list.
/// It shares no cache line, since another thread may have the next one to itself.
#[repr(align(64))]
pub struct SpanSlab<T, const UNINDEXED: usize> {
    entries: Vec<Entry<T>>,
    /// The first `waiting` of these keys are in use, and the others are vacant.
    unindexed: Vec<(Span, SlabKey)>,
    waiting: usize,
    /// How many spans searches have looked at, less what has been saved by not indexing.
    scanned: Cell<usize>,
    index: SpanIndex<SlabKey>,
    indexed: usize,
}

impl<T, const UNINDEXED: usize> Default for SpanSlab<T, UNINDEXED> {
    fn default() -> Self {
        let (entries, unindexed, waiting, scanned, index, indexed) = Default::default();
        Self { entries, unindexed, waiting, scanned, index, indexed }
    }
}

#[inline(always)]
fn or_nowhere(span: Span) -> Span {
    if span.is_empty() { NOWHERE } else { span }
}

/// For spans that have been through [`or_nowhere`].
#[inline(always)]
fn meet(a: Span, b: Span) -> bool {
    a.start < b.end && b.start < a.end
}

impl<T, const UNINDEXED: usize> SpanSlab<T, UNINDEXED> {
    /// The item is made in its place, since a move of a large one costs time.
    #[inline(always)]
    pub fn insert(&mut self, id: Id, span: Span, item: impl FnOnce() -> T) -> SlabKey {
        if self.waiting >= FEW_SPANS || self.waiting >= self.unindexed.len() {
            self.make_room();
        }
        let (listed, key) = &mut self.unindexed[self.waiting];
        let entry = &mut self.entries[*key as usize];
        *listed = or_nowhere(span);
        (entry.id, entry.span, entry.position) = (id, span, self.waiting as u32);
        std::mem::forget(entry.item.replace(item()));
        self.waiting += 1;
        *key
    }

    #[inline(never)]
    fn make_room(&mut self) {
        if self.waiting >= UNINDEXED || self.is_worth_indexing() {
            self.index_all();
        }
        let scanned = if self.waiting > FEW_SPANS { self.scanned.get() } else { 0 };
        self.scanned.set(scanned.saturating_sub(INDEXING_COST));
        if self.waiting == self.unindexed.len() {
            self.unindexed.push((NOWHERE, self.entries.len() as SlabKey));
            self.entries.push(Entry { id: 0, span: NOWHERE, position: 0, item: None });
        }
    }

    /// For a table that may be searched again and again while nothing is added.
    #[inline(always)]
    pub fn index_if_worthwhile(&mut self) {
        if self.is_worth_indexing() {
            self.index_all();
        }
    }

    #[inline(always)]
    fn is_worth_indexing(&self) -> bool {
        self.waiting > FEW_SPANS && self.scanned.get() > self.waiting * INDEXING_COST
    }

    #[inline(never)]
    fn index_all(&mut self) {
        for (span, key) in self.unindexed.drain(..self.waiting) {
            self.entries[key as usize].position = INDEXED;
            self.index.insert(span, key);
        }
        self.indexed += std::mem::take(&mut self.waiting);
    }

    /// The key must be in use. Its item must be taken out of the place that is returned.
    #[inline(always)]
    fn vacate(&mut self, key: SlabKey) -> &mut Option<T> {
        let Entry { span, position, .. } = self.entries[key as usize];
        if position == INDEXED {
            self.unindex(span, key);
        } else {
            self.waiting -= 1;
            let last = self.unindexed[self.waiting];
            self.unindexed[position as usize] = last;
            self.unindexed[self.waiting].1 = key;
            self.entries[last.1 as usize].position = position;
        }
        &mut self.entries[key as usize].item
    }

    #[inline(never)]
    fn unindex(&mut self, span: Span, key: SlabKey) {
        self.index.remove(span, key);
        self.indexed -= 1;
        self.unindexed.push((NOWHERE, key));
    }

    /// The key must be in use.
    #[inline(always)]
    pub fn take(&mut self, key: SlabKey) -> Option<(Span, T)> {
        let span = self.entries[key as usize].span;
        Some((span, self.vacate(key).take()?))
    }

    /// As [`Self::take`], but the item is dropped where it lies.
    #[inline(always)]
    pub fn remove(&mut self, key: SlabKey) {
        let item = self.vacate(key);
        *item = None;
    }

    /// `None` if the thing with that id has gone.
    #[inline(always)]
    pub fn get(&self, id: Id, key: SlabKey) -> Option<&T> {
        self.entries.get(key as usize).filter(|it| it.id == id)?.item.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: Id, key: SlabKey) -> Option<&mut T> {
        self.entries.get_mut(key as usize).filter(|it| it.id == id)?.item.as_mut()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.waiting + self.indexed
    }

    /// In no particular order.
    #[inline]
    pub fn over(&self, span: Span) -> impl Iterator<Item = (Id, SlabKey, &T)> {
        let (mut listed, wanted) = (self.scan().iter(), or_nowhere(span));
        let mut indexed = self.index.overlapping(span);
        std::iter::from_fn(move || {
            let newer = listed.find(|&&(it, _)| meet(it, wanted));
            let key = newer.map(|&(_, key)| key).or_else(|| indexed.next())?;
            let entry = &self.entries[key as usize];
            Some((entry.id, key, entry.item.as_ref()?))
        })
    }

    /// Whatever has the key now.
    #[inline(always)]
    pub fn at(&self, key: SlabKey) -> Option<(Id, Span, &T)> {
        let Entry { id, span, item, .. } = self.entries.get(key as usize)?;
        Some((*id, *span, item.as_ref()?))
    }

    #[inline(always)]
    pub fn has_any_over(&self, span: Span) -> bool {
        self.any_key_over(span, |_| true)
    }

    /// Quicker than [`Self::over`], which must be able to pause.
    #[inline(always)]
    pub fn any_key_over(&self, span: Span, mut is_wanted: impl FnMut(SlabKey) -> bool) -> bool {
        let wanted = or_nowhere(span);
        for &(listed, key) in self.scan() {
            if meet(listed, wanted) && is_wanted(key) {
                return true;
            }
        }
        self.indexed > 0 && self.any_indexed_over(span, &mut is_wanted)
    }

    #[inline(never)]
    fn any_indexed_over(&self, span: Span, is_wanted: impl FnMut(SlabKey) -> bool) -> bool {
        self.index.overlapping(span).any(is_wanted)
    }

    #[inline(always)]
    fn scan(&self) -> &[(Span, SlabKey)] {
        self.scanned.update(|scanned| scanned + self.waiting);
        &self.unindexed[..self.waiting]
    }
}

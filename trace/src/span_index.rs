//! Finds, among spans that may overlap each other, those that overlap a given one.

use iset::IntervalMap;

use crate::Span;

/// An address. A start carries its id too, which tells equal spans apart.
type Bound<Id> = (u64, Option<Id>);

/// `None` until the first span comes.
pub struct SpanIndex<Id>(Option<IntervalMap<Bound<Id>, ()>>);

impl<Id> Default for SpanIndex<Id> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Id> std::fmt::Debug for SpanIndex<Id> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("SpanIndex").finish_non_exhaustive()
    }
}

impl<Id: Copy + Ord> SpanIndex<Id> {
    pub fn insert(&mut self, span: Span, id: Id) {
        if !span.is_empty() {
            self.0.get_or_insert_default().insert((span.start, Some(id))..(span.end, None), ());
        }
    }

    pub fn remove(&mut self, span: Span, id: Id) {
        if let Some(map) = self.0.as_mut().filter(|_| !span.is_empty()) {
            map.remove((span.start, Some(id))..(span.end, None));
        }
    }

    /// In no particular order.
    #[inline]
    pub fn overlapping(&self, span: Span) -> impl Iterator<Item = Id> + '_ {
        let map = self.0.iter().filter(move |map| !span.is_empty() && !map.is_empty());
        map.flat_map(move |map| map.intervals((span.start, None)..(span.end, None)))
            .filter_map(|interval| interval.start.1)
    }

    /// Ordered by id, and free of the index so that the caller may change it.
    pub fn collect(&self, span: Span) -> Vec<Id> {
        let mut ids = Vec::new();
        self.overlapping(span).for_each(|id| ids.push(id));
        ids.sort_unstable();
        ids
    }

    pub fn touches(&self, span: Span) -> bool {
        self.overlapping(span).next().is_some()
    }
}

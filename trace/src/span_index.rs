//! Finds, among spans that may overlap each other, those that overlap a given one.

use std::collections::BTreeMap;

use crate::Span;

/// Spans are grouped by the magnitude of their length, so a search in one group need only
/// look a bounded distance to the left, however large other spans are.
#[derive(Debug)]
pub struct SpanIndex<Id> {
    groups: Vec<Group<Id>>,
}

#[derive(Debug)]
struct Group<Id> {
    longest: u64,
    ends: BTreeMap<(u64, Option<Id>), u64>,
}

impl<Id> Default for SpanIndex<Id> {
    fn default() -> Self {
        Self { groups: Vec::new() }
    }
}

/// The next length of the form 8^n - 1.
fn longest_in_group(span: Span) -> u64 {
    let bits = (u64::BITS - span.len().leading_zeros()).next_multiple_of(3);
    1u64.checked_shl(bits).map_or(u64::MAX, |limit| limit - 1)
}

impl<Id: Copy + Ord> SpanIndex<Id> {
    pub fn insert(&mut self, span: Span, id: Id) {
        let longest = longest_in_group(span);
        let at =
            self.groups.iter().position(|group| group.longest == longest).unwrap_or_else(|| {
                self.groups.push(Group { longest, ends: BTreeMap::new() });
                self.groups.len() - 1
            });
        self.groups[at].ends.insert((span.start, Some(id)), span.end);
    }

    pub fn remove(&mut self, span: Span, id: Id) {
        let longest = longest_in_group(span);
        if let Some(group) = self.groups.iter_mut().find(|group| group.longest == longest) {
            group.ends.remove(&(span.start, Some(id)));
        }
    }

    /// In no particular order.
    pub fn overlapping(&self, span: Span) -> impl Iterator<Item = Id> + '_ {
        self.groups.iter().filter(move |group| !span.is_empty() && !group.ends.is_empty()).flat_map(
            move |group| {
                let first = span.start.saturating_sub(group.longest);
                let candidates = group.ends.range((first, None)..(span.end, None));
                candidates.filter_map(move |(&(start, id), &end)| {
                    id.filter(|_| span.overlaps(Span { start, end }))
                })
            },
        )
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

//! A range of addresses.

use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

/// A division would take much of the time of a hook.
#[inline]
fn round_down(address: u64, page: u64) -> u64 {
    if page.is_power_of_two() { address & !(page - 1) } else { address / page * page }
}

impl Span {
    /// Stops at the end of the address space: lengths come from faulty programs too.
    pub const fn new(start: u64, length: u64) -> Self {
        Self { start, end: start.saturating_add(length) }
    }

    pub const fn len(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub const fn is_empty(self) -> bool {
        self.end <= self.start
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.intersection(other).is_empty()
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { start: self.start.max(other.start), end: self.end.min(other.end) }
    }

    /// The smallest span that holds both.
    pub fn envelope(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    /// Every page that the span touches.
    #[inline]
    pub fn outer_pages(self, page: u64) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let end = round_down(self.end - 1, page).saturating_add(page);
        Self { start: round_down(self.start, page), end }
    }

    /// The pages that lie wholly inside.
    pub fn inner_pages(self, page: u64) -> Self {
        let start = self.start.checked_next_multiple_of(page).unwrap_or(u64::MAX);
        Self { start, end: self.end / page * page }
    }

    /// The span without the ends that it shares with other things, if that leaves anything.
    pub fn trimmed_to_pages(self, page: u64) -> Self {
        Some(self.inner_pages(page)).filter(|pages| !pages.is_empty()).unwrap_or(self)
    }

    /// Whether `parts` together leave no byte of the span out.
    pub fn is_covered_by(self, parts: impl IntoIterator<Item = Self>) -> bool {
        let mut parts: Vec<Self> = parts.into_iter().collect();
        parts.sort_unstable();
        let extend =
            |reach: u64, part: &Self| if part.start <= reach { reach.max(part.end) } else { reach };
        parts.iter().fold(self.start, extend) >= self.end
    }

    /// The parts that none of `others` covers, in order.
    pub fn without(self, others: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut others: Vec<Self> = others.into_iter().filter(|it| it.overlaps(self)).collect();
        others.sort_unstable();
        let (mut parts, mut start) = (Vec::new(), self.start);
        for other in others.into_iter().chain([Self::new(self.end, 0)]) {
            parts.extend((other.start > start).then_some(Self { start, end: other.start }));
            start = start.max(other.end);
        }
        parts
    }

    pub fn range(self) -> Range<u64> {
        self.start..self.end
    }
}

impl From<Range<u64>> for Span {
    fn from(range: Range<u64>) -> Self {
        Self { start: range.start, end: range.end }
    }
}

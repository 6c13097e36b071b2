//! The pages of the ring that an unmapped file lacks.

use std::cell::Cell;
use std::ops::Range;

/// One bit for each page.
pub struct Unwritten(Vec<Cell<u64>>);

impl Unwritten {
    pub fn new(pages: usize) -> Self {
        Self(vec![Cell::new(0); pages.div_ceil(64)])
    }

    #[inline]
    pub fn add(&self, page: usize) {
        self.0[page / 64].update(|group| group | 1 << (page % 64));
    }

    /// Takes all pages, as runs in the order in which to write them. A kill may come between any
    /// two, so they go round the ring and end with the `newest` records: the file never shows a
    /// free without the completion before it. The header follows, since it vouches for the rest,
    /// and always, since a thread without the lock may have changed it.
    pub fn take(&self, newest: usize) -> impl Iterator<Item = Range<usize>> {
        let older = self.take_runs(newest + 1..self.0.len() * 64);
        older.chain(self.take_runs(1..newest + 1)).chain(std::iter::once(0..1))
    }

    fn take_runs(&self, mut pages: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            while pages.start < pages.end && !self.remove(pages.start) {
                let later = self.0[pages.start / 64].get() >> (pages.start % 64);
                pages.start += (later.trailing_zeros() as usize).min(64 - pages.start % 64);
            }
            let first = pages.next()?;
            while pages.start < pages.end && self.remove(pages.start) {
                pages.start += 1;
            }
            Some(first..pages.start)
        })
    }

    /// Returns whether the page was there.
    fn remove(&self, page: usize) -> bool {
        let (group, bit) = (&self.0[page / 64], 1 << (page % 64));
        group.replace(group.get() & !bit) & bit != 0
    }
}

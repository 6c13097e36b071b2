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
    pub fn take(&mut self, newest: usize) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        self.0[0].update(|group| group & !1);
        for (number, group) in self.0.iter().enumerate() {
            let mut bits = group.take();
            while bits != 0 {
                let page = number * 64 + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                match runs.last_mut() {
                    Some(run) if run.end == page && page != newest + 1 => run.end += 1,
                    _ => runs.push(page..page + 1),
                }
            }
        }
        let up_to_newest = runs.partition_point(|run| run.start <= newest);
        runs.rotate_left(up_to_newest);
        runs.push(0..1);
        runs
    }
}

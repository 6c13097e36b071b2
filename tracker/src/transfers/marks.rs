//! Tells the `free` hook, which takes no lock for most blocks, where buffers are in use.

use super::buffer::Buffer;
use super::layout::Layout;
use crate::host::{Hints, Host};
use crate::log::Log;

/// Which starts of a buffer are marked. Each small heap block that it has bytes of must have one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Marks {
    /// It lies in a GPU driver's block.
    None,
    First,
    /// The first [`Self::FEW`] parts of each run.
    Runs,
    All,
}

impl Marks {
    pub const FEW: u64 = 4;

    #[inline(always)]
    pub fn count(self, log: &Log<impl Host>, buffer: &Buffer, change: i8) {
        match (self, &buffer.layout) {
            (Self::None, _) => {}
            (Self::First, _) | (_, None) => log.hints().count_start(buffer.span.start, change),
            (_, Some(layout)) => self.count_parts(log.hints(), buffer.span.start, layout, change),
        }
    }

    #[inline(never)]
    fn count_parts(self, hints: &Hints, start: u64, layout: &Layout, change: i8) {
        let most = if self == Self::All { Hints::DISTINCT_STARTS } else { Self::FEW };
        for run in layout.runs() {
            let first = start.wrapping_add(run.offset);
            for part in 0..run.count.min(most) {
                hints.count_start(first.wrapping_add(part.wrapping_mul(run.stride)), change);
            }
        }
    }
}

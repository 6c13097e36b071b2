//! Memory for private copies and snapshots. It is never unmapped: a library's cache may have
//! registered it, and would not hear of that.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinwatch_trace::Affects;
use pinwatch_tracker::Gap;

use crate::os::arch::PRIVATE_ADDRESSES;
use crate::os::guarded::Guarded;
use crate::os::{arena, options, sys};

pub static FULL: Gap = Gap {
    name: "watch-memory",
    affects: Affects::Detail,
    text: "--watch-access had no room for a copy of some pending buffers; PINWATCH_WATCH_MIB \
           raises the limit",
};

/// The addresses of the free chunks, by size.
static FREE: Guarded<BTreeMap<usize, Vec<usize>>> = Guarded::new(BTreeMap::new());
static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// Whole pages, which hold whatever their last user left there.
pub struct Chunk {
    pub start: usize,
    size: usize,
}

impl Chunk {
    pub fn new(bytes: u64) -> Option<Self> {
        // Four sizes to each doubling waste little, and still let chunks be reused.
        let step = (bytes.checked_next_power_of_two()? / 8).max(sys::page());
        let size = bytes.max(1).next_multiple_of(step) as usize;
        let reused = FREE.with(|free| free.get_mut(&size)?.pop()).flatten();
        Some(Self { start: reused.or_else(|| map(size))?, size })
    }
}

fn map(size: usize) -> Option<usize> {
    let bound = arena::affordable(options::watch_bound());
    let grow = |mapped: usize| mapped.checked_add(size).filter(|&total| total <= bound);
    let offset = MAPPED.fetch_update(Relaxed, Relaxed, grow).ok()?;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let hint = PRIVATE_ADDRESSES + (1 << 31) + offset;
    sys::map(hint, size, libc::PROT_READ | libc::PROT_WRITE, flags, -1).ok()
}

impl Drop for Chunk {
    fn drop(&mut self) {
        FREE.with(|free| free.entry(self.size).or_default().push(self.start));
    }
}

/// For a forked child.
pub fn reset() {
    FREE.reset(BTreeMap::new());
}

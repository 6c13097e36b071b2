//! The releases that wrappers are making right now. The monitor leaves those to them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pinwatch_trace::Span;

/// Lossless, since a release that finds no slot is reported by the monitor, as one of libc's.
const SLOTS: usize = 16;

/// A slot is free while its end is zero.
static ENDS: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; _];
static STARTS: [AtomicU64; SLOTS] = [const { AtomicU64::new(u64::MAX) }; _];

/// Lasts until it is dropped.
pub struct Announcement(Option<usize>);

#[inline]
pub fn announce(span: Span) -> Announcement {
    let is_wanted = super::has_started() && !span.is_empty();
    let claim = |end: &AtomicU64| end.compare_exchange(0, span.end, SeqCst, Relaxed).is_ok();
    let slot = is_wanted.then(|| ENDS.iter().position(claim)).flatten();
    Announcement(slot.inspect(|&slot| STARTS[slot].store(span.start, SeqCst)))
}

impl Drop for Announcement {
    #[inline]
    fn drop(&mut self) {
        self.0.inspect(|&slot| free(slot));
    }
}

fn free(slot: usize) {
    STARTS[slot].store(u64::MAX, SeqCst);
    ENDS[slot].store(0, SeqCst);
}

/// The unused ones are empty.
pub fn all() -> [Span; SLOTS] {
    std::array::from_fn(|slot| Span {
        start: STARTS[slot].load(SeqCst),
        end: ENDS[slot].load(SeqCst),
    })
}

/// For a forked child, in which other threads' calls will never end.
pub fn reset() {
    (0..SLOTS).for_each(free);
}

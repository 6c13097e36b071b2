//! Checksums of the program's buffers, which may be device memory or no memory at all.

use std::hash::Hasher;

use pinwatch_trace::{Bytes, Span};
use rustc_hash::FxHasher;

use crate::os::sys;

/// Asks the kernel about each page once, as long as spans come in rising order.
#[derive(Default)]
struct Probe {
    readable: Span,
}

impl Probe {
    fn can_read(&mut self, span: Span) -> bool {
        if self.readable.contains(span) {
            return true;
        }
        self.readable = span.outer_pages(sys::page());
        self.readable.range().step_by(sys::page() as usize).all(sys::is_readable)
    }
}

pub fn can_read(bytes: Bytes) -> bool {
    can_read_all(bytes.blocks())
}

pub fn can_read_all(mut blocks: impl Iterator<Item = Span>) -> bool {
    let mut probe = Probe::default();
    blocks.all(|block| probe.can_read(block))
}

/// In the order of their addresses. `None` if any cannot be read.
pub fn of(bytes: Bytes) -> Option<u64> {
    let (mut probe, mut hasher) = (Probe::default(), FxHasher::default());
    for block in bytes.blocks() {
        probe.can_read(block).then_some(())?;
        // SAFETY: every page was readable just now, and the program has lent us the buffer.
        hasher.write(unsafe {
            std::slice::from_raw_parts(block.start as *const u8, block.len() as usize)
        });
    }
    Some(hasher.finish())
}

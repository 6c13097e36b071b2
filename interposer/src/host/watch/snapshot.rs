//! The bytes of a buffer as they were, to be compared with what they are.

use pinwatch_trace::Span;

use super::pool::Chunk;

/// The blocks lie one after the other. The caller names them again each time.
pub struct Snapshot(Chunk);

/// # Safety
/// The bytes must stay readable.
pub unsafe fn bytes_at<'a>(span: Span) -> &'a [u8] {
    // SAFETY: passed on to the caller.
    unsafe { std::slice::from_raw_parts(span.start as *const u8, span.len() as usize) }
}

impl Snapshot {
    /// Holds no more than `room` bytes.
    pub fn with_room(room: u64) -> Option<Self> {
        Chunk::new(room).map(Self)
    }

    /// Each block, with the place of its old bytes.
    pub fn places(&self, blocks: impl Iterator<Item = Span>) -> impl Iterator<Item = (Span, Span)> {
        blocks.scan(self.0.start as u64, |next, block| {
            let place = Span::new(*next, block.len());
            *next = place.end;
            Some((block, place))
        })
    }

    /// # Safety
    /// The blocks must be readable, and fit the room.
    pub unsafe fn take(&mut self, blocks: impl Iterator<Item = Span>) {
        for (block, place) in self.places(blocks) {
            // SAFETY: passed on to the caller.
            unsafe { copy(block, place.start) };
        }
    }

    /// The address and the present value of each byte that differs.
    ///
    /// # Safety
    /// The blocks must be readable, and those that were taken.
    pub unsafe fn changes(
        &self,
        blocks: impl Iterator<Item = Span>,
    ) -> impl Iterator<Item = (u64, u8)> {
        // SAFETY: passed on to the caller.
        let both = |(block, place)| unsafe { (block, bytes_at(block), bytes_at(place)) };
        let changed = self.places(blocks).map(both).filter(|(_, now, old)| now != old);
        changed.flat_map(|(block, now, old)| {
            let bytes = block.range().zip(now.iter().copied()).zip(old);
            bytes.filter(|((_, now), old)| now != *old).map(|(change, _)| change)
        })
    }
}

/// # Safety
/// `from` must be readable, and as many bytes at `to` writable and apart from those.
pub unsafe fn copy(from: Span, to: u64) {
    // SAFETY: passed on to the caller.
    unsafe {
        std::ptr::copy_nonoverlapping(from.start as *const u8, to as *mut u8, from.len() as usize)
    }
}

//! Room for a copy of one of the program's buffers, which may be far larger than our heap.

use pinwatch_trace::Span;

use super::arch::PRIVATE_ADDRESSES;
use super::sys;

pub struct Room(Span);

impl Room {
    pub fn new(bytes: usize) -> Option<Self> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let start = sys::map(PRIVATE_ADDRESSES + (1 << 40), bytes, access, flags, -1).ok()?;
        Some(Self(Span::new(start as u64, bytes as u64)))
    }

    pub fn start(&self) -> usize {
        self.0.start as usize
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own.
        unsafe { sys::unmap(self.0) };
    }
}

//! What hooks may read without the tracker's lock, to learn that they have nothing to report.
//!
//! Hooks only leave news here, and the tracker writes the rest, so plain loads and stores are
//! enough. A hint may say "look" in vain, but never hides anything that the program has ordered
//! before the call.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use pinwatch_trace::{ALWAYS_COPIED_BYTES, Pinner, Span};

/// Heap blocks are aligned to this, so neighbours share no granule.
const GRANULE: u64 = 16;
/// Addresses that are this many granules apart share a mark.
const GRANULES: usize = 1 << 20;
/// glibc gives the heaps of its threads' arenas this size and alignment.
const STRETCH: u64 = 64 << 20;
/// Addresses that are this many stretches apart share a mark.
const STRETCHES: usize = 512;
/// Every GPU driver aligns its blocks to this, which spares most frees a load.
const GPU_ALIGNMENT: u64 = 256;

/// An array in which each key has one slot, which it shares with other keys.
pub struct HashedSlots<T, const N: usize>(pub [T; N]);

impl<T, const N: usize> HashedSlots<T, N> {
    #[inline]
    pub fn at(&self, key: u64) -> &T {
        &self.0[Self::index(key)]
    }

    #[inline]
    pub fn at_mut(&mut self, key: u64) -> &mut T {
        &mut self.0[Self::index(key)]
    }

    #[inline]
    fn index(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - N.ilog2())) as usize
    }
}

/// What every step writes must not share a cache line with what the other threads only read.
#[repr(align(64))]
pub struct OwnLine<T>(pub T);

/// All zeroes at first, so that a static one takes no room in the library's file.
pub struct Hints {
    sequence: OwnLine<AtomicU64>,
    wants_sizes: AtomicBool,
    has_stale_keys: AtomicBool,
    is_one_sided: AtomicBool,
    has_markers: AtomicBool,
    has_stack_buffers: AtomicBool,
    has_news_of_peers: AtomicBool,
    has_request: AtomicBool,
    request: AtomicU64,
    is_repair_due: [AtomicBool; 2],
    /// How far the smallest buffer or GPU registration lies below [`ALWAYS_COPIED_BYTES`].
    small_holder: AtomicU64,
    changed_kind: AtomicU64,
    /// How many of a GPU driver's blocks start at each address.
    gpu_blocks: HashedSlots<AtomicU32, 4096>,
    /// Whether each stretch has ever had a buffer or a registration.
    used: [AtomicBool; STRETCHES],
    /// How many buffers in flight start in each granule, and a bit for each that has any.
    starts: [AtomicU8; GRANULES],
    start_bits: [AtomicU64; GRANULES / 64],
}

impl Default for Hints {
    fn default() -> Self {
        Self::new()
    }
}

impl Hints {
    /// Blocks at a fixed stride, which is a multiple of half a granule, get no new marks after these.
    pub(crate) const DISTINCT_STARTS: u64 = 2 * GRANULES as u64;

    pub const fn new() -> Self {
        Self {
            sequence: OwnLine(AtomicU64::new(0)),
            wants_sizes: AtomicBool::new(false),
            has_stale_keys: AtomicBool::new(false),
            is_one_sided: AtomicBool::new(false),
            has_markers: AtomicBool::new(false),
            has_stack_buffers: AtomicBool::new(false),
            has_news_of_peers: AtomicBool::new(false),
            has_request: AtomicBool::new(false),
            request: AtomicU64::new(0),
            is_repair_due: [const { AtomicBool::new(false) }; _],
            small_holder: AtomicU64::new(0),
            changed_kind: AtomicU64::new(0),
            gpu_blocks: HashedSlots([const { AtomicU32::new(0) }; _]),
            used: [const { AtomicBool::new(false) }; _],
            starts: [const { AtomicU8::new(0) }; _],
            start_bits: [const { AtomicU64::new(0) }; _],
        }
    }

    /// The latest sequence number. Read before a call, it separates what the call can have
    /// affected from what other threads create while it is returning.
    #[inline]
    pub fn cutoff(&self) -> u64 {
        self.sequence.0.load(Relaxed)
    }

    /// Whether the size of the message matters for any pending receive.
    #[inline]
    pub fn wants_sizes(&self) -> bool {
        self.wants_sizes.load(Relaxed)
    }

    /// While this is false, a work request that names no remote memory needs no look.
    #[inline]
    pub fn has_stale_keys(&self) -> bool {
        self.has_stale_keys.load(Relaxed)
    }

    /// Whether the program has accessed a peer's window.
    #[inline]
    pub fn is_one_sided(&self) -> bool {
        self.is_one_sided.load(Relaxed)
    }

    /// While this is false, [`crate::Tracker::questions`] has none.
    #[inline]
    pub fn has_markers(&self) -> bool {
        self.has_markers.load(Relaxed)
    }

    /// While this is false, [`crate::Tracker::check_frames`] has nothing to check.
    #[inline]
    pub fn has_stack_buffers(&self) -> bool {
        self.has_stack_buffers.load(Relaxed)
    }

    /// A call may have told the program that the transfers so far have ended.
    #[inline]
    pub fn note_news_of_peers(&self) {
        // Threads that poll should only read the cache line.
        if !self.has_news_of_peers.load(Relaxed) {
            self.has_news_of_peers.store(true, Relaxed);
        }
    }

    /// News that comes between the two steps is as good as taken.
    #[inline]
    pub(crate) fn take_news_of_peers(&self) -> bool {
        let has_news = self.has_news_of_peers.load(Relaxed);
        if has_news {
            self.has_news_of_peers.store(false, Relaxed);
        }
        has_news
    }

    /// Leaves a handle for the next step. Only the one call may do so that
    /// [`crate::Tracker::expect_request`] has allowed to.
    #[inline]
    pub fn note_request(&self, handle: u64) {
        self.request.store(handle, Relaxed);
        self.has_request.store(true, Release);
    }

    #[inline]
    pub fn has_request(&self) -> bool {
        self.has_request.load(Acquire)
    }

    #[inline]
    pub(crate) fn take_request(&self) -> u64 {
        self.has_request.store(false, Relaxed);
        self.request.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_has_stack_buffers(&self, has: bool) {
        self.has_stack_buffers.store(has, Relaxed);
    }

    #[inline]
    pub fn is_repair_due(&self, pinner: Pinner) -> bool {
        self.is_repair_due[pinner as usize].load(Relaxed)
    }

    /// Whether `address` is the latest transferred one that had changed between host and device.
    #[inline]
    pub fn has_changed_kind(&self, address: u64) -> bool {
        address != 0 && self.changed_kind.load(Relaxed) == address
    }

    #[inline]
    pub fn may_be_gpu_block(&self, address: u64) -> bool {
        address.is_multiple_of(GPU_ALIGNMENT) && self.gpu_blocks.at(address).load(Relaxed) != 0
    }

    /// Whether a heap block may hold a watched buffer, a GPU registration or a buffer in flight.
    #[inline(always)]
    pub fn may_matter(&self, block: Span) -> bool {
        let length = block.end.wrapping_sub(block.start);
        length >= ALWAYS_COPIED_BYTES - self.small_holder.load(Relaxed) || self.has_start_in(block)
    }

    /// If not, nothing is tied to a block, however large. That holds for most threads' arenas.
    #[inline]
    pub fn was_ever_used(&self, block: Span) -> bool {
        self.stretches(block).any(|it| it.load(Relaxed))
    }

    /// Whatever ties itself to memory must come here once.
    #[inline(always)]
    pub(crate) fn note_use(&self, span: Span) {
        // Threads that free should not lose the cache line.
        self.stretches(span).filter(|it| !it.load(Relaxed)).for_each(|it| it.store(true, Relaxed));
    }

    #[inline(always)]
    fn stretches(&self, span: Span) -> impl Iterator<Item = &AtomicBool> {
        let (first, last) = ((span.start / STRETCH) as usize, (span.end / STRETCH) as usize);
        (first..last.min(first + STRETCHES) + 1).map(|at| &self.used[at % STRETCHES])
    }

    /// A buffer inside a block starts inside it, so only starts are marked.
    #[inline(always)]
    fn has_start_in(&self, block: Span) -> bool {
        let first = block.start / GRANULE;
        match self.start_word(first).load(Relaxed) >> (first % 64) {
            0 => {
                let last_of_word = block.start | (64 * GRANULE - 1);
                last_of_word < block.end && self.has_start_from(last_of_word + 1, block.end)
            }
            bits => (first + u64::from(bits.trailing_zeros())) * GRANULE < block.end,
        }
    }

    /// `start` is the first address of a word.
    #[inline(always)]
    fn has_start_from(&self, mut start: u64, end: u64) -> bool {
        while start < end {
            match self.start_word(start / GRANULE).load(Relaxed) {
                0 => start += 64 * GRANULE,
                bits => return start + u64::from(bits.trailing_zeros()) * GRANULE < end,
            }
        }
        false
    }

    #[inline(always)]
    fn start_word(&self, granule: u64) -> &AtomicU64 {
        &self.start_bits[granule as usize % GRANULES / 64]
    }

    /// A count that has filled its byte stays, and its granule is marked for good.
    #[inline(always)]
    pub(crate) fn count_start(&self, address: u64, change: i8) {
        let granule = address / GRANULE;
        let (count, word) = (&self.starts[granule as usize % GRANULES], self.start_word(granule));
        let (before, bit) = (count.load(Relaxed), 1 << (granule % 64));
        match (before, change > 0) {
            (u8::MAX, _) | (0, false) => return,
            (_, true) => word.store(word.load(Relaxed) | bit, Relaxed),
            (1, false) => word.store(word.load(Relaxed) & !bit, Relaxed),
            _ => {}
        }
        count.store(before.wrapping_add_signed(change), Relaxed);
    }

    pub(crate) fn count_gpu_block(&self, address: u64, change: i32) {
        let count = self.gpu_blocks.at(address);
        count.store(count.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }

    #[inline]
    pub(crate) fn next_seq(&self) -> u64 {
        let seq = self.cutoff() + 1;
        self.sequence.0.store(seq, Relaxed);
        seq
    }

    #[inline]
    pub(crate) fn set_wants_sizes(&self, wants: bool) {
        self.wants_sizes.store(wants, Relaxed);
    }

    pub(crate) fn set_has_stale_keys(&self, has: bool) {
        self.has_stale_keys.store(has, Relaxed);
    }

    pub(crate) fn note_one_sided(&self) {
        self.is_one_sided.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn set_has_markers(&self, has: bool) {
        self.has_markers.store(has, Relaxed);
    }

    pub(crate) fn set_repair_due(&self, pinner: Pinner, is_due: bool) {
        self.is_repair_due[pinner as usize].store(is_due, Relaxed);
    }

    pub(crate) fn set_changed_kind(&self, address: u64) {
        self.changed_kind.store(address, Relaxed);
    }

    pub(crate) fn note_holder(&self, bytes: u64) {
        self.small_holder.fetch_max(ALWAYS_COPIED_BYTES.saturating_sub(bytes), Relaxed);
    }
}

//! The library's own heap. The host's must not be used: its layout decides which addresses come
//! back, and hooks run inside it. This one takes no lock, so signals and forks cannot wedge it.

use std::alloc::{GlobalAlloc, Layout};
use std::num::NonZeroUsize;
use std::sync::atomic::{
    AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::*, compiler_fence,
};

use once_cell::race::OnceNonZeroUsize;

use pinwatch_trace::Stop;

use super::arch::PRIVATE_ADDRESSES;
use super::thread::Thread;
use super::{side_stack, sys};

/// Address space only: pages are made usable as they are needed.
const RESERVATION: usize = 256 << 20;
const COMMIT_STEP: usize = 256 << 10;
const SMALLEST: usize = 16;
/// No block needs more alignment than this.
const ALIGNMENT: usize = 4096;
/// The tracker leaves this much for what must not fail: the warning that it has stopped, and work
/// under the loader's lock.
const SPARE: usize = 1 << 20;

static BASE: OnceNonZeroUsize = OnceNonZeroUsize::new();
static RESERVED: AtomicUsize = AtomicUsize::new(0);
static COMMITTED: AtomicUsize = AtomicUsize::new(0);
/// Starts above zero, which stands for an empty free list.
static USED: AtomicUsize = AtomicUsize::new(SMALLEST);
/// For each power of two, the offset of a free block, under a counter that defeats ABA races.
static FREE: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

/// A [`Cache`] has blocks of up to this size, and this many bytes of each size.
const LARGEST_CACHED: usize = 512;
const CACHED_BYTES: usize = 256 << 10;

pub struct Arena;

/// Free blocks of one side stack's own, which its work takes with no atomic exchange.
pub struct Cache {
    /// Against a signal handler, or a fork by another thread, in the middle of a change.
    is_in_use: AtomicBool,
    /// For each power of two: the address of the first block, and the bytes of all.
    lists: [[AtomicUsize; 2]; LARGEST_CACHED.ilog2() as usize + 1],
}

impl Cache {
    /// Runs `change` on the list for `size`, if this thread has one.
    #[inline(always)]
    fn with<R>(size: usize, change: impl FnOnce(&[AtomicUsize; 2]) -> Option<R>) -> Option<R> {
        let cache = side_stack::cache().filter(|it| !it.is_in_use.load(Relaxed))?;
        let list = cache.lists.get(size.trailing_zeros() as usize)?;
        cache.is_in_use.store(true, Relaxed);
        compiler_fence(SeqCst);
        let result = change(list);
        cache.is_in_use.store(false, Release);
        result
    }

    #[inline(always)]
    fn take(size: usize) -> Option<*mut u8> {
        Self::with(size, |[first, bytes]| {
            let block = Some(first.load(Relaxed)).filter(|&block| block != 0)?;
            // SAFETY: the first word of a block in the list names the next one.
            first.store(unsafe { *(block as *const usize) }, Relaxed);
            bytes.store(bytes.load(Relaxed) - size, Relaxed);
            Some(block as *mut u8)
        })
    }

    /// # Safety
    /// The block must be free, and of that size.
    #[inline(always)]
    unsafe fn keep(block: *mut u8, size: usize) -> Option<()> {
        Self::with(size, |[first, bytes]| {
            let held = Some(bytes.load(Relaxed)).filter(|&held| held < CACHED_BYTES)?;
            // SAFETY: passed on to the caller.
            unsafe { *block.cast::<usize>() = first.load(Relaxed) };
            first.store(block as usize, Relaxed);
            bytes.store(held + size, Relaxed);
            Some(())
        })
    }
}

/// How much address space to take for something that would like `wanted`, given `ulimit -v`.
pub fn affordable(wanted: usize) -> usize {
    wanted.min((sys::limit(libc::RLIMIT_AS) / 64).next_multiple_of(sys::page()) as usize)
}

/// Must succeed before anything is allocated.
pub fn reserve() -> bool {
    let map = || {
        let length = affordable(RESERVATION);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let base = sys::map(PRIVATE_ADDRESSES, length, libc::PROT_NONE, flags, -1)?;
        RESERVED.store(length, Relaxed);
        NonZeroUsize::new(base).ok_or(0)
    };
    BASE.get_or_try_init(map).is_ok() && commit(2 * SPARE)
}

#[cold]
fn commit(needed: usize) -> bool {
    let (Some(base), length) = (BASE.get(), needed.next_multiple_of(COMMIT_STEP)) else {
        return false;
    };
    let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    // SAFETY: the range lies within our own reservation.
    let protect = || unsafe { sys::call(libc::SYS_mprotect, [base.get(), length, access]) };
    let committed = length <= RESERVED.load(Relaxed) && protect().is_ok();
    if committed {
        COMMITTED.fetch_max(length, Relaxed);
    }
    committed
}

#[inline(always)]
fn block_size(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(SMALLEST).next_power_of_two()
}

fn retagged(head: u64, offset: u32) -> u64 {
    (head >> 32).wrapping_add(1) << 32 | u64::from(offset)
}

/// The first word of a free block, which names the next one.
fn link(base: usize, offset: u32) -> &'static AtomicU32 {
    // SAFETY: blocks are aligned and never unmapped. If another thread has taken this one, the
    // value read is discarded when the exchange on the list's head fails.
    unsafe { AtomicU32::from_ptr((base + offset as usize) as *mut u32) }
}

// SAFETY: a block is handed out once, and is aligned to its size or 4 KiB.
unsafe impl GlobalAlloc for Arena {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = block_size(layout);
        Cache::take(size).unwrap_or_else(|| take_shared(size))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let size = block_size(layout);
        // SAFETY: the caller gives the block up.
        unsafe { Cache::keep(block, size) }.unwrap_or_else(|| share(block, size));
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and for the new size.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if block_size(wanted) == block_size(layout) {
                return block;
            }
            let new = self.alloc(wanted);
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            new
        }
    }
}

#[inline(never)]
fn take_shared(size: usize) -> *mut u8 {
    let Some(base) = BASE.get().map(NonZeroUsize::get) else { return std::ptr::null_mut() };
    let pop = |head: u64| {
        (head as u32 != 0).then(|| retagged(head, link(base, head as u32).load(Relaxed)))
    };
    if let Ok(head) = FREE[size.ilog2() as usize].fetch_update(AcqRel, Acquire, pop) {
        return (base + head as u32 as usize) as *mut u8;
    }
    let start = |used: usize| used.next_multiple_of(size.min(ALIGNMENT));
    let spare = if Thread::current().busy.get() { SPARE } else { 0 };
    let take = |used: usize| {
        let end = start(used).checked_add(size)?;
        (end + spare <= COMMITTED.load(Relaxed) || commit(end + spare)).then_some(end)
    };
    let Ok(used) = USED.fetch_update(Relaxed, Relaxed, take) else {
        // Rust would abort the job on a null pointer.
        side_stack::abandon(Stop::Memory);
        return std::ptr::null_mut();
    };
    (base + start(used)) as *mut u8
}

#[inline(never)]
fn share(block: *mut u8, size: usize) {
    let Some(base) = BASE.get().map(NonZeroUsize::get) else { return };
    let offset = (block as usize - base) as u32;
    FREE[size.ilog2() as usize].update(AcqRel, Acquire, |head| {
        link(base, offset).store(head as u32, Relaxed);
        retagged(head, offset)
    });
}

//! The library's own heap. The host's must not be used: its layout decides which addresses come
//! back, and hooks run inside it. This one takes no lock, so signals and forks cannot wedge it.

use std::alloc::{GlobalAlloc, Layout};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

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

pub struct Arena;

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

// SAFETY: a block is handed out once, by one atomic exchange, and is aligned to its size or 4 KiB.
unsafe impl GlobalAlloc for Arena {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(base) = BASE.get().map(NonZeroUsize::get) else { return std::ptr::null_mut() };
        let size = block_size(layout);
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

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(base) = BASE.get().map(NonZeroUsize::get) else { return };
        let offset = (block as usize - base) as u32;
        FREE[block_size(layout).ilog2() as usize].update(AcqRel, Acquire, |head| {
            link(base, offset).store(head as u32, Relaxed);
            retagged(head, offset)
        });
    }
}

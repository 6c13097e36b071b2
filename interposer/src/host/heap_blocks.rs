//! The bounds of glibc's live heap blocks, of every size and from the start of the process.
//!
//! `malloc` and `free` each touch one slot, with no lock. A block's slot is chosen by its end: a
//! buffer that runs past the block covers that end, so a search looks only at the slots under the
//! buffer. A newer block may take an older one's slot, and leaves a mark that reports a gap.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pinwatch_trace::{Affects, Span};
use pinwatch_tracker::Gap;

use crate::os::sys;

static DISPLACED: Gap = Gap {
    name: "heap-blocks",
    affects: Affects::Detail,
    text: "too many heap blocks were alive to know the size of each, so some buffers were not \
           checked against the end of their block",
};

static OTHER_ALLOCATOR: Gap = Gap {
    name: "allocator",
    affects: Affects::Detail,
    text: "the allocator is not glibc's, so no buffer was checked against the end of its heap block",
};
static IS_OTHER_ALLOCATOR: AtomicBool = AtomicBool::new(false);

/// A table for each range of sizes, so that a large buffer covers few slots and small blocks cannot
/// displace large ones. Each has blocks of at least `1 << shift` bytes with their headers, so that
/// no two of them end in the same granule of that size.
const SHIFTS: [u32; 4] = [5, 9, 13, 16];
/// The [`ENDS`] are known to this many bytes.
const REGION: u64 = 64 << 10;
const SLOT_BITS: u32 = 17;
const SLOTS: usize = 1 << SLOT_BITS;
const ADDRESS_BITS: u32 = 48;
const ADDRESS: u64 = (1 << ADDRESS_BITS) - 1;

struct Slot {
    /// Zero if it is vacant.
    start: AtomicU64,
    /// The end that the program asked for. Above it lie the [`mark`]s of displaced blocks.
    end: AtomicU64,
}

static TABLES: [[Slot; SLOTS]; SHIFTS.len()] =
    [const { [const { Slot { start: AtomicU64::new(0), end: AtomicU64::new(0) } }; _] }; _];

/// No block has ever ended outside these bounds, which spares a search for static and stack buffers.
static ENDS: [AtomicU64; 2] = [AtomicU64::new(u64::MAX), AtomicU64::new(0)];

/// All of a block that the program may use, and whether it has a mapping of its own.
///
/// # Safety
/// The word before `start` must be readable.
#[inline(always)]
pub unsafe fn usable(start: u64) -> (Span, bool) {
    const IS_MMAPPED: u64 = 2;
    // SAFETY: passed on to the caller. glibc keeps a chunk's size and flags in that word.
    let header = unsafe { (start as *const u64).sub(1).read_unaligned() };
    // A chunk in the heap may also use the first word of the next one.
    let end = start.wrapping_add(header & !7).wrapping_sub(8 + 4 * (header & IS_MMAPPED));
    (Span { start, end }, header & IS_MMAPPED != 0)
}

/// As [`usable`], if the block is small enough for the first table. Most are, and this is quicker.
///
/// # Safety
/// As for [`usable`].
#[inline(always)]
pub unsafe fn small(start: u64) -> Option<Span> {
    // SAFETY: passed on to the caller. No chunk this small has a mapping of its own.
    let header = unsafe { (start as *const u64).sub(1).read_unaligned() };
    let length = (header & !7).wrapping_sub(8);
    (length < 1 << SHIFTS[1]).then(|| Span { start, end: start.wrapping_add(length) })
}

/// The most by which glibc rounds a block up: in the heap, or in a mapping of its own.
#[inline(always)]
fn slack(table: usize) -> u64 {
    if table >= 2 { sys::page() + 64 } else { 64 }
}

/// Neighbours get neighbouring slots. The arenas of threads lie a whole number of tables apart, so
/// each stretch of addresses begins at another slot.
#[inline(always)]
fn index_of(granule: u64) -> usize {
    granule.wrapping_add((granule >> SLOT_BITS).wrapping_mul(81_007)) as usize % SLOTS
}

#[inline(always)]
fn slot_at(table: usize, granule: u64) -> &'static Slot {
    &TABLES[table][index_of(granule)]
}

/// A block's table and slot.
#[inline(always)]
fn slot_of(usable: Span) -> (usize, &'static Slot) {
    let length = usable.end.wrapping_sub(usable.start);
    if length < 1 << SHIFTS[1] {
        return (0, slot_at(0, usable.end >> SHIFTS[0]));
    }
    // Beside the allocation of such a block, a jump costs nothing.
    std::hint::cold_path();
    let table = 1 + usize::from(length >= 1 << SHIFTS[2]) + usize::from(length >= 1 << SHIFTS[3]);
    (table, slot_at(table, usable.end >> SHIFTS[table]))
}

/// Tells apart most of the granules that share a slot.
#[inline(always)]
fn mark(granule: u64) -> u64 {
    1 << (ADDRESS_BITS + (granule >> SLOT_BITS) as u32 % (u64::BITS - ADDRESS_BITS))
}

/// The program has asked for `size` bytes, and has got these.
#[inline(always)]
pub fn add(usable: Span, size: u64) {
    let (table, slot) = slot_of(usable);
    let (old, end) = (slot.end.load(Relaxed), usable.start.wrapping_add(size));
    if old ^ end >= REGION {
        std::hint::cold_path();
        return take_over(table, slot, Span { end: end & ADDRESS, ..usable });
    }
    slot.start.store(usable.start, Relaxed);
    slot.end.store(end, Relaxed);
}

/// For a slot that has marks, or whose latest block lay elsewhere.
#[inline(never)]
fn take_over(table: usize, slot: &Slot, block: Span) {
    let (other, old) = (slot.start.load(Relaxed), slot.end.load(Relaxed));
    let is_displaced = other != 0 && other != block.start;
    let marks =
        old & !ADDRESS | if is_displaced { mark((old & ADDRESS) >> SHIFTS[table]) } else { 0 };
    let ([lowest, highest], region) = (&ENDS, Span::new(block.end & !(REGION - 1), REGION));
    // Threads that allocate should only read the cache line.
    if region.start < lowest.load(Relaxed) || region.end > highest.load(Relaxed) {
        lowest.fetch_min(region.start, Relaxed);
        highest.fetch_max(region.end, Relaxed);
    }
    slot.start.store(block.start, Relaxed);
    slot.end.store(marks | block.end, Relaxed);
}

#[inline(always)]
pub fn remove(usable: Span) {
    let (_, slot) = slot_of(usable);
    if slot.start.load(Relaxed) == usable.start {
        slot.start.store(0, Relaxed);
    }
}

/// The end that the program asked for, unless the block has lost its slot.
pub fn asked_end(usable: Span) -> Option<u64> {
    let (_, slot) = slot_of(usable);
    let (start, end) = (slot.start.load(Relaxed), slot.end.load(Relaxed));
    Some(end & ADDRESS).filter(|&end| start == usable.start && start < end && end <= usable.end)
}

/// No block will be added.
pub fn note_other_allocator() {
    IS_OTHER_ALLOCATOR.store(true, Relaxed);
    ENDS[0].store(0, Relaxed);
    ENDS[1].store(u64::MAX, Relaxed);
}

/// See [`pinwatch_tracker::Host::may_leave_heap_block`].
#[inline(always)]
pub fn may_end_in(span: Span) -> bool {
    ENDS[0].load(Relaxed) <= span.end && span.start <= ENDS[1].load(Relaxed)
}

/// See [`pinwatch_tracker::Host::heap_block`].
#[inline(never)]
pub fn ending_in(span: Span) -> Result<Option<Span>, &'static Gap> {
    let mut is_marked = false;
    let found = (search::<3>(span, &mut is_marked))
        .or_else(|| search::<2>(span, &mut is_marked))
        .or_else(|| search::<1>(span, &mut is_marked))
        .or_else(|| search::<0>(span, &mut is_marked));
    match found {
        Some((block, slot)) => {
            Ok((block.contains(span) || is_intact(block, slot)).then_some(block))
        }
        None if IS_OTHER_ALLOCATOR.load(Relaxed) => Err(&OTHER_ALLOCATOR),
        None if is_marked => Err(&DISPLACED),
        None => Ok(None),
    }
}

/// Looks at the slots of one table that lie under `span`.
#[inline(always)]
fn search<const TABLE: usize>(span: Span, is_marked: &mut bool) -> Option<(Span, &'static Slot)> {
    let largest = SHIFTS.get(TABLE + 1).map_or(1 << (SHIFTS[TABLE] + SLOT_BITS), |it| 1 << it);
    let end = (span.start & ADDRESS) + span.len().min(largest) + slack(TABLE);
    let (mut granule, last) = ((span.start & ADDRESS) >> SHIFTS[TABLE], end >> SHIFTS[TABLE]);
    loop {
        // Within a stretch, neighbours have neighbouring slots.
        let (first, next) = (index_of(granule), last.min(granule | (SLOTS as u64 - 1)) + 1);
        let mut ends = 0;
        for index in first..first + (next - granule) as usize {
            let slot = &TABLES[TABLE][index % SLOTS];
            let (start, end) = (slot.start.load(Relaxed), slot.end.load(Relaxed));
            // A vacant slot's start wraps around. A block of no bytes can be overrun too.
            if start.wrapping_sub(1) < span.start {
                std::hint::cold_path();
                if span.start < end & ADDRESS || start == span.start {
                    return Some((Span { start, end: end & ADDRESS }, slot));
                }
            }
            ends |= end;
        }
        if ends > ADDRESS {
            std::hint::cold_path();
            *is_marked |= ends & mark(granule) != 0;
        }
        if next > last {
            return None;
        }
        std::hint::cold_path();
        granule = next;
    }
}

/// Two threads may have written the slot at once, or the block's free may have bypassed the hook.
#[cold]
fn is_intact(block: Span, slot: &Slot) -> bool {
    sys::is_readable(block.start.wrapping_sub(8)) && {
        // SAFETY: that word was readable just now, and a buffer of this call lies in its block.
        let (usable, _) = unsafe { usable(block.start) };
        let (table, own) = slot_of(usable);
        std::ptr::eq(own, slot) && usable.end.wrapping_sub(block.end) <= slack(table)
    }
}

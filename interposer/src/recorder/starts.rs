//! Lets `free` rule out, with one load and no lock, that a small block holds a buffer in flight.
//!
//! A buffer inside a block starts inside it, so there is a bit for each place where one starts.
//! Bits outlast their transfers, and distant addresses share one: a set bit only means "look".

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::Span;
use rustc_hash::FxHashSet;

use super::buffer::Buffer;

/// Heap blocks are aligned to this, so neighbours share no bit.
const GRANULE: u64 = 16;
const WORDS: usize = 1 << 14;
/// A buffer in more parts than this is looked for only in the blocks of the first ones.
const MAX_PARTS: usize = 256;

/// Written only under the recorder's lock.
static BITS: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];

#[inline]
fn word(granule: u64) -> &'static AtomicU64 {
    &BITS[(granule / 64) as usize % WORDS]
}

#[inline]
pub fn may_hold_buffer_in_flight(block: Span) -> bool {
    if block.is_empty() {
        return false;
    }
    let (first, last) = (block.start / GRANULE, (block.end - 1) / GRANULE);
    let from_first = word(first).load(Relaxed) >> (first % 64);
    match first / 64 == last / 64 {
        true => from_first << (63 - (last - first) % 64) != 0,
        false => from_first != 0 || is_any_set(first / 64 + 1, last),
    }
}

#[inline]
fn is_any_set(first_word: u64, last: u64) -> bool {
    (first_word..last / 64).any(|index| word(index * 64).load(Relaxed) != 0)
        || word(last).load(Relaxed) << (63 - last % 64) != 0
}

#[derive(Default)]
pub struct Starts {
    marked: Vec<u32>,
    /// How many marks the last sweep kept, and how many have been found idle since.
    kept: usize,
    false_alarms: usize,
}

fn granules(buffer: &Buffer) -> impl Iterator<Item = u32> {
    // The parts of one run lie at a fixed stride, and so in one block, unless there are just two.
    let runs = buffer.layout.iter().flat_map(|runs| runs.iter().take(MAX_PARTS));
    let offsets = runs.flat_map(|run| [run.offset, run.offset.wrapping_add(run.stride)]);
    offsets.chain([0]).map(|offset| granule_of(buffer.span.start.wrapping_add(offset)))
}

#[inline]
fn granule_of(address: u64) -> u32 {
    (address / GRANULE % (WORDS as u64 * 64)) as u32
}

impl Starts {
    #[inline]
    pub fn mark(&mut self, buffer: &Buffer) {
        self.set(granule_of(buffer.span.start));
        if buffer.layout.is_some() {
            self.mark_parts(buffer);
        }
    }

    #[inline(never)]
    fn mark_parts(&mut self, buffer: &Buffer) {
        granules(buffer).for_each(|granule| self.set(granule));
    }

    #[inline]
    fn set(&mut self, granule: u32) {
        let (word, bit) = (word(granule.into()), 1 << (granule % 64));
        if word.load(Relaxed) & bit == 0 {
            word.store(word.load(Relaxed) | bit, Relaxed);
            self.marked.push(granule);
        }
    }

    pub fn note_false_alarm(&mut self) {
        self.false_alarms += 1;
    }

    /// Seldom enough that a sweep's cost is spread thin.
    pub fn is_due_for_sweep(&self) -> bool {
        self.marked.len() > 4096 + 2 * self.kept || self.false_alarms > 64 + 8 * self.marked.len()
    }

    /// Clears the bits that no buffer `in_flight` needs.
    pub fn sweep<'a>(&mut self, in_flight: impl Iterator<Item = &'a Buffer>) {
        let needed: FxHashSet<u32> = in_flight.flat_map(granules).collect();
        self.marked.retain(|&granule| {
            let (word, is_needed) = (word(granule.into()), needed.contains(&granule));
            word.store(word.load(Relaxed) & !(u64::from(!is_needed) << (granule % 64)), Relaxed);
            is_needed
        });
        (self.kept, self.false_alarms) = (self.marked.len(), 0);
    }
}

//! The writer: a bounded ring of slots that steps over those still needed.
//!
//! There is one writer at a time. Every store is a release store, so the file is at all times
//! a prefix of what was written: it reads correctly whenever the process is killed.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::header::{FIRST_GAUGE, GAUGES, HEADER_WORDS};
use crate::slot::{self, FIRST_TALLY, PIECE_BYTES, Piece, SLOT_WORDS, Words};
use crate::{Entry, Field, Gauge, Identity, Payload, Record, Site, Span, Tally, VERSION};

/// Where a ring lives: the header's words, then the slots'.
pub trait Memory {
    fn load(&self, word: usize, order: Ordering) -> u64;
    fn store(&self, word: usize, value: u64, order: Ordering);
    /// Release stores of the `values`, in their order, from `word` on.
    fn store_all(&self, word: usize, values: &[u64]) {
        (word..).zip(values).for_each(|(word, &value)| self.store(word, value, Ordering::Release));
    }
    /// Makes the first `slots` slots usable, if the cap and the disk allow it.
    fn reserve(&mut self, slots: usize) -> bool;
    /// How many slots it can come to have.
    fn capacity(&self) -> usize {
        usize::MAX
    }
    /// Tells that the writer has come to this slot.
    fn reached(&mut self, _slot: usize) {}
}

/// A place in the ring. It holds its record for as long as it is retained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(u32);

/// A count that has come this far stays: the slot is never evicted.
const FOREVER: u16 = u16::MAX;

pub struct Ring<M> {
    memory: M,
    /// How many owners need each occupied slot.
    owners: Vec<u16>,
    retained: usize,
    /// Where the search for a slot to evict resumes. `None` while the ring still grows.
    cursor: Option<usize>,
}

impl<M: Memory> Ring<M> {
    pub fn create(memory: M, identity: Identity) -> Self {
        let gauges = [slot::guard(0); GAUGES];
        // Backwards, so that the magic number appears last.
        for (word, &value) in
            [&identity.encode(VERSION)[..], &gauges].concat().iter().enumerate().rev()
        {
            memory.store(word, value, Ordering::Release);
        }
        Self { memory, owners: Vec::new(), retained: 0, cursor: None }
    }

    pub fn memory(&self) -> &M {
        &self.memory
    }

    pub fn memory_mut(&mut self) -> &mut M {
        &mut self.memory
    }

    /// Writes a record, which the next write may evict unless it is retained.
    /// `None`, and counted as lost, if nearly every slot is retained.
    pub fn append<E: Payload>(&mut self, record: &Record<E>) -> Option<Slot> {
        self.write(record.encode())
    }

    /// Adds to the catalog, which is never evicted. Entries need distinct sequence numbers.
    pub fn define(&mut self, seq: u64, entry: &Entry) {
        let (kind, id, encoded) = entry.encode();
        let entry_length = encoded.len() as u64;
        for (number, chunk) in encoded.chunks(PIECE_BYTES).enumerate() {
            let offset = (number * PIECE_BYTES) as u64;
            let mut piece = Piece { seq, kind, id, offset, entry_length, bytes: [0; PIECE_BYTES] };
            piece.bytes[..chunk.len()].copy_from_slice(chunk);
            let Some(slot) = self.write(piece.encode()) else { return };
            self.retain(slot);
        }
    }

    #[inline]
    pub fn retain(&mut self, slot: Slot) {
        let owners = &mut self.owners[slot.0 as usize];
        self.retained += usize::from(*owners == 0);
        *owners = owners.saturating_add(1);
    }

    #[inline]
    pub fn release(&mut self, slot: Slot) {
        let owners = &mut self.owners[slot.0 as usize];
        if *owners != FOREVER {
            *owners -= 1;
            self.retained -= usize::from(*owners == 0);
        }
    }

    /// How many slots cannot be evicted.
    pub fn retained(&self) -> usize {
        self.retained
    }

    /// The sequence number, the site and the span of the record that has the slot now.
    #[inline(always)]
    pub fn heading(&self, slot: Slot) -> (u64, Site, Span) {
        let first = HEADER_WORDS + slot.0 as usize * SLOT_WORDS;
        slot::heading(|word| self.memory.load(first + word, Ordering::Relaxed))
    }

    #[inline]
    pub fn tally(&self, slot: Slot, tally: Tally) -> u64 {
        self.read(tally_word(slot, tally))
    }

    #[inline]
    pub fn set_tally(&self, slot: Slot, tally: Tally, value: u64) {
        self.memory.store(tally_word(slot, tally), slot::guard(value), Ordering::Release);
    }

    #[inline]
    pub fn add_tally(&self, slot: Slot, tally: Tally, amount: u64) {
        self.set_tally(slot, tally, self.tally(slot, tally).saturating_add(amount));
    }

    #[inline]
    pub fn get<T>(&self, slot: Slot, field: Field<T>) -> T {
        (field.decode)(self.tally(slot, field.tally))
    }

    #[inline]
    pub fn set<T>(&self, slot: Slot, field: Field<T>, value: T) {
        self.set_tally(slot, field.tally, (field.encode)(value));
    }

    pub fn gauge(&self, gauge: Gauge) -> u64 {
        self.read(gauge.word())
    }

    #[inline]
    pub fn set_gauge(&self, gauge: Gauge, value: u64) {
        let (word, value) = gauge.encode(value);
        self.memory.store(word, value, Ordering::Release);
    }

    pub fn count(&self, gauge: Gauge) {
        self.set_gauge(gauge, self.gauge(gauge) + 1);
    }

    #[inline]
    fn read(&self, word: usize) -> u64 {
        // Relaxed: the writer reads only what it stored itself.
        slot::guarded_value(self.memory.load(word, Ordering::Relaxed))
    }

    fn write(&mut self, words: Words) -> Option<Slot> {
        let fresh = self.owners.len();
        if self.cursor.is_none() && self.memory.reserve(fresh + 1) {
            self.owners.push(0);
            self.fill(fresh, words);
            self.set_gauge(Gauge::Occupied, fresh as u64 + 1);
            return Some(Slot(fresh as u32));
        }
        let Some(index) = self.next_evictable() else {
            self.count(Gauge::Lost);
            return None;
        };
        self.count(Gauge::Evicted);
        self.set_gauge(Gauge::Overwriting, index as u64 + 1);
        self.fill(index, words);
        self.set_gauge(Gauge::Overwriting, 0);
        Some(Slot(index as u32))
    }

    fn fill(&mut self, index: usize, mut words: Words) {
        self.memory.reached(index);
        slot::seal(index, &mut words);
        // The checksum, in word 0, goes last: it must not vouch for an older record's tallies.
        let first = HEADER_WORDS + index * SLOT_WORDS;
        self.memory.store_all(first + 1, &words[1..]);
        self.memory.store(first, words[0], Ordering::Release);
    }

    fn next_evictable(&mut self) -> Option<usize> {
        let slots = self.owners.len();
        // With fewer free slots than this, each write would search much of the ring.
        if slots - self.retained <= slots / 64 {
            return None;
        }
        let start = self.cursor.unwrap_or(0);
        let index = (start..slots).chain(0..start).find(|&index| self.owners[index] == 0)?;
        self.cursor = Some(index + 1);
        Some(index)
    }
}

#[inline]
fn tally_word(slot: Slot, tally: Tally) -> usize {
    HEADER_WORDS + slot.0 as usize * SLOT_WORDS + FIRST_TALLY + tally as usize
}

/// A transfer's tallies `started`, `finished` and `last`, for a writer that has no time to go
/// through the ring. It must keep the slot retained, and be the ring's only writer meanwhile.
#[derive(Clone, Copy)]
pub struct Counters(&'static [AtomicU64; 3]);

impl Counters {
    /// `words` gives the three words of the ring's memory that begin at an index.
    pub fn of(slot: Slot, words: impl FnOnce(usize) -> &'static [AtomicU64; 3]) -> Self {
        Self(words(tally_word(slot, Tally::Started)))
    }

    #[inline(always)]
    pub fn start(self, seq: u64) {
        self.count(Tally::Started);
        self.store(Tally::Last, seq);
    }

    #[inline(always)]
    pub fn finish(self) {
        self.count(Tally::Finished);
    }

    #[inline(always)]
    fn count(self, tally: Tally) {
        self.store(tally, self.0[tally as usize].load(Ordering::Relaxed).wrapping_add(1));
    }

    /// Wraps where the ring would saturate, which at a call a nanosecond takes three days.
    #[inline(always)]
    fn store(self, tally: Tally, value: u64) {
        self.0[tally as usize].store(slot::guard(slot::guarded_value(value)), Ordering::Release);
    }
}

impl Gauge {
    fn word(self) -> usize {
        FIRST_GAUGE + self as usize
    }

    /// The word of the file to store to and what to store, for a writer that cannot get the ring.
    pub fn encode(self, value: u64) -> (usize, u64) {
        (self.word(), slot::guard(value))
    }
}

/// A ring's memory on the heap, for traces that are made up rather than recorded.
pub struct VecMemory(Vec<AtomicU64>);

impl VecMemory {
    pub fn with_slots(slots: usize) -> Self {
        Self((0..HEADER_WORDS + slots * SLOT_WORDS).map(|_| AtomicU64::new(0)).collect())
    }

    pub fn bytes(&self) -> Vec<u8> {
        let words: Vec<_> =
            self.0.iter().map(|word| word.load(Ordering::Acquire).to_le_bytes()).collect();
        words.into_flattened()
    }
}

impl Memory for VecMemory {
    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.0[word].load(order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.0[word].store(value, order);
    }

    fn reserve(&mut self, slots: usize) -> bool {
        slots <= self.capacity()
    }

    fn capacity(&self) -> usize {
        (self.0.len() - HEADER_WORDS) / SLOT_WORDS
    }
}

//! The ring under loom, which tries the orders in which another processor may see its stores.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

use loom::sync::atomic::AtomicU64;
use loom::thread;
use pinwatch_trace::*;

const HEADER_WORDS: usize = HEADER_BYTES / 8;
const SLOT_WORDS: usize = SLOT_BYTES / 8;

#[derive(Clone)]
struct Shared {
    words: Arc<[AtomicU64]>,
    /// Replaces the ring's own choice of ordering, to show that the checks can fail.
    forced: Option<Ordering>,
}

impl Memory for Shared {
    fn load(&self, word: usize, order: Ordering) -> u64 {
        self.words[word].load(order)
    }

    fn store(&self, word: usize, value: u64, order: Ordering) {
        self.words[word].store(value, self.forced.unwrap_or(order));
    }

    fn reserve(&mut self, slots: usize) -> bool {
        HEADER_WORDS + slots * SLOT_WORDS <= self.words.len()
    }
}

impl Shared {
    fn with_ring(slots: usize, forced: Option<Ordering>) -> (Self, Ring<Self>) {
        let words = (0..HEADER_WORDS + slots * SLOT_WORDS).map(|_| AtomicU64::new(0)).collect();
        let shared = Self { words, forced };
        (shared.clone(), Ring::create(shared, Identity::default()))
    }

    /// Reads the file up to the end of so many slots.
    fn read(&self, slots: usize) -> Trace {
        let words = &self.words[..HEADER_WORDS + slots * SLOT_WORDS];
        let bytes: Vec<u8> =
            words.iter().flat_map(|word| word.load(Acquire).to_le_bytes()).collect();
        Trace::parse(&bytes).unwrap()
    }
}

fn record(seq: u64) -> Record {
    let event = Event::Deregistration(Deregistration { registration: seq });
    let mut record = Record::new(seq, event, Span::new(seq, seq));
    record.tallies.weight = seq;
    record
}

fn explore(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

fn counted_slots_are_whole(forced: Option<Ordering>) {
    explore(move || {
        let (shared, mut ring) = Shared::with_ring(2, forced);
        let reader = thread::spawn(move || {
            let (word, _) = Gauge::Occupied.encode(0);
            let seen = shared.load(word, Acquire);
            let occupied = (0..=2).find(|&count| Gauge::Occupied.encode(count).1 == seen).unwrap();
            let expected: Vec<Record> = (1..=occupied).map(record).collect();
            assert_eq!(shared.read(occupied as usize).records, expected, "a torn record");
        });
        ring.append(&record(1));
        ring.append(&record(2));
        reader.join().unwrap();
    });
}

fn a_new_checksum_comes_with_new_tallies(forced: Option<Ordering>) {
    explore(move || {
        let (shared, mut ring) = Shared::with_ring(1, forced);
        ring.append(&record(1));
        let old_checksum = shared.load(HEADER_WORDS, Relaxed);
        let reader = thread::spawn(move || {
            if shared.load(HEADER_WORDS, Acquire) != old_checksum {
                let trace = shared.read(1);
                let is_skipped = trace.gauge(Gauge::Overwriting) == 1;
                assert!(is_skipped || trace.records == [record(2)], "a torn record");
            }
        });
        ring.append(&record(2));
        reader.join().unwrap();
    });
}

#[test]
fn a_growing_ring_counts_only_whole_slots() {
    counted_slots_are_whole(None);
}

#[test]
#[should_panic(expected = "a torn record")]
fn growth_needs_ordered_stores() {
    counted_slots_are_whole(Some(Relaxed));
}

#[test]
fn an_overwritten_slot_is_sealed_last() {
    a_new_checksum_comes_with_new_tallies(None);
}

#[test]
#[should_panic(expected = "a torn record")]
fn overwriting_needs_ordered_stores() {
    a_new_checksum_comes_with_new_tallies(Some(Relaxed));
}

#[test]
fn a_retained_record_reads_whole_while_the_ring_turns() {
    explore(|| {
        let (shared, mut ring) = Shared::with_ring(2, None);
        let slot = ring.append(&record(1)).unwrap();
        ring.retain(slot);
        ring.append(&record(2));
        let reader = thread::spawn(move || {
            let seen = shared.read(1).records[0];
            assert!(matches!(seen.tallies.finished, 0 | 1));
            assert_eq!(Record { tallies: record(1).tallies, ..seen }, record(1));
        });
        ring.append(&record(3));
        ring.add_tally(slot, Tally::Finished, 1);
        reader.join().unwrap();
    });
}

#[test]
fn a_thread_without_the_lock_can_leave_word_that_recording_stopped() {
    explore(|| {
        let (shared, mut ring) = Shared::with_ring(1, None);
        let writer = thread::spawn(move || [1, 2].map(|seq| ring.append(&record(seq))));
        let (word, value) = Gauge::Stopped.encode(Stop::Stalled as u64);
        shared.store(word, value, Release);
        writer.join().unwrap();
        let trace = shared.read(1);
        assert_eq!((trace.stopped(), trace.damaged), (Some(Stop::Stalled), 0));
        assert_eq!(trace.records, [record(2)]);
    });
}

//! The reader on hostile files, under caps on memory and time.
//!
//! Checksums stop nearly all random changes at once, so most files here are sealed again, by
//! a second implementation that follows `docs/trace-format.md`. `PROPTEST_CASES` lengthens the run.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;

use pinwatch_trace::{Gauge, HEADER_BYTES, SLOT_BYTES, Trace};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use zerocopy::IntoBytes;

const SAMPLE: &[u8] = include_bytes!("samples/version-1.pwt");
const HEADER_WORDS: usize = HEADER_BYTES / 8;
const SLOT_WORDS: usize = SLOT_BYTES / 8;
const PIECE: u64 = 0xffff;
/// Only ends a hang.
const PATIENCE: Duration = Duration::from_secs(60);

thread_local!(static ALLOWANCE: Cell<usize> = const { Cell::new(usize::MAX) });

/// Fails once a thread has asked for more than its allowance, whatever it freed meanwhile.
struct Capped;

#[global_allocator]
static ALLOCATOR: Capped = Capped;

// SAFETY: the system's allocator, but for refusals.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(left) = ALLOWANCE.get().checked_sub(layout.size()) else {
            return std::ptr::null_mut();
        };
        ALLOWANCE.set(left);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

fn parse_within_caps(bytes: Vec<u8>) -> Option<Trace> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        // The constant is for the buffer through which the file is streamed.
        ALLOWANCE.set(20 * bytes.len() + (72 << 10));
        let parsed = Trace::parse(&bytes);
        ALLOWANCE.set(usize::MAX);
        sender.send(parsed.ok()).unwrap();
    });
    receiver.recv_timeout(PATIENCE).expect("the reader panicked or hung")
}

fn sample_words() -> Vec<u64> {
    SAMPLE.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

fn sealed(mut words: Vec<u64>) -> Vec<u8> {
    let mix = |state: u64, word: u64| {
        let product = u128::from(state ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    for (index, slot) in (0..).zip(words[HEADER_WORDS..].chunks_exact_mut(SLOT_WORDS)) {
        if slot.iter().any(|&word| word != 0) {
            let (thread, end) =
                (slot[0] >> 32 << 32, if slot[3] & PIECE == PIECE { 16 } else { 11 });
            let state = [&[thread | index], &slot[1..end], &[0]].concat().into_iter().fold(1, mix);
            slot[0] = thread | u64::from(((state ^ state >> 32) as u32).max(1));
        }
    }
    words.as_bytes().to_vec()
}

#[test]
fn the_documented_checksum_is_the_real_one() {
    assert_eq!(sealed(sample_words()), SAMPLE);
}

#[test]
fn a_count_of_slots_that_are_not_there_takes_no_memory() {
    let (mut words, (word, value)) = (sample_words(), Gauge::Occupied.encode(u64::MAX));
    words[word] = value;
    assert!(parse_within_caps(sealed(words)).unwrap().damaged > 1 << 47);
}

#[test]
fn one_huge_entry_of_empty_fields_stays_within_the_caps() {
    let (mut words, pieces) = (sample_words()[..HEADER_WORDS].to_vec(), 50_000);
    for number in (0..pieces).rev() {
        words.extend([0, 1, 0, PIECE | 4 << 16, number * 80, pieces * 80]);
        words.extend([0; 10]);
    }
    assert_eq!(parse_within_caps(sealed(words)).unwrap().damaged, 1);
}

fn awkward_word() -> impl Strategy<Value = u64> {
    prop_oneof![
        0..200u64,
        (0..200u64).prop_map(|below| u64::MAX - below),
        (0..64).prop_map(|bit| 1u64 << bit),
        (0..8u64, any::<u32>()).prop_map(|(kind, id)| PIECE | kind << 16 | u64::from(id) << 32),
        any::<u64>(),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: Config::default().cases.max(2000),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn changed_words_under_valid_checksums(
        changes in prop::collection::vec((any::<Index>(), awkward_word()), 1..30),
    ) {
        let mut words = sample_words();
        for (place, word) in changes {
            *place.get_mut(&mut words[HEADER_WORDS..]) = word;
        }
        let trace = parse_within_caps(sealed(words)).expect("the header is intact");
        prop_assert!(trace.records.is_sorted_by_key(|record| record.seq));
    }

    #[test]
    fn noise_after_a_true_beginning(kept: Index, noise in prop::collection::vec(any::<u8>(), 0..400)) {
        let bytes = [&SAMPLE[..kept.index(SAMPLE.len())], &noise].concat();
        if let Some(trace) = parse_within_caps(bytes) {
            let whole = Trace::parse(SAMPLE).unwrap();
            prop_assert!(whole.records.starts_with(&trace.records));
            prop_assert!(trace.damaged > 0 || trace.records == whole.records);
        }
    }
}

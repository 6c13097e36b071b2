//! A damaged file is refused, or read in part and marked as damaged. It never reads as another.

use pinwatch_trace::*;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::script::{Step, Writer, steps};

const GAUGES: [Gauge; 5] =
    [Gauge::Evicted, Gauge::Lost, Gauge::Stopped, Gauge::Exited, Gauge::LastGpuCopy];

fn assert_noticed_or_harmless(original: &Trace, bytes: &[u8]) {
    let Ok(trace) = Trace::parse(bytes) else { return };
    assert_eq!(trace.identity, original.identity);
    assert!(trace.records.iter().all(|record| original.records.contains(record)));
    for (key, value) in &trace.catalog.facts {
        assert_eq!(original.catalog.facts.get(key), Some(value));
    }
    if trace.damaged == 0 {
        assert_eq!(trace.records, original.records);
        assert_eq!(trace.catalog.facts, original.catalog.facts);
        assert_eq!(GAUGES.map(|gauge| trace.gauge(gauge)), GAUGES.map(|at| original.gauge(at)));
    }
}

fn flipped(bytes: &[u8], bits: impl IntoIterator<Item = usize>) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bits.into_iter().for_each(|bit| bytes[bit / 8] ^= 1 << (bit % 8));
    bytes
}

/// A record, an entry of two pieces, another record and an unused slot.
fn small() -> Writer {
    let append = Step::Append { retain: false };
    Writer::after(5, &[append.clone(), Step::Define { length: 100 }, append])
}

#[test]
fn every_single_bit_is_guarded() {
    let (original, bytes) = (small().trace(), small().bytes());
    for bit in 0..bytes.len() * 8 {
        assert_noticed_or_harmless(&original, &flipped(&bytes, [bit]));
    }
}

#[test]
fn two_flips_in_a_word_or_its_neighbour_do_not_cancel() {
    let writer = Writer::after(1, &[Step::Append { retain: false }]);
    let (bytes, slot) = (writer.bytes(), HEADER_BYTES * 8..(HEADER_BYTES + SLOT_BYTES) * 8);
    for first in slot.clone() {
        for second in first + 1..slot.end.min(first + 64) {
            let trace = Trace::parse(&flipped(&bytes, [first, second])).unwrap();
            assert_eq!((trace.damaged, trace.records.len()), (1, 0), "bits {first} and {second}");
        }
    }
}

#[test]
fn a_cut_at_any_byte_keeps_the_records_before_it() {
    let (original, bytes) = (small().trace(), small().bytes());
    for length in 0..bytes.len() {
        assert_noticed_or_harmless(&original, &bytes[..length]);
        let records = Trace::parse(&bytes[..length]).ok().map(|trace| trace.records.len());
        let whole_slots = length.checked_sub(HEADER_BYTES).map(|rest| rest / SLOT_BYTES);
        assert_eq!(records, whole_slots.map(|slots| [0, 1, 1, 1, 2][slots]));
    }
}

#[test]
fn a_file_that_ends_within_a_slot_is_damaged() {
    let bytes = small().bytes();
    assert_eq!(Trace::parse(&bytes[..bytes.len() - 1]).unwrap().damaged, 1);
}

#[test]
fn an_unknown_reason_for_stopping_does_not_pass_for_none() {
    let writer = small();
    writer.ring.set_gauge(Gauge::Stopped, 99);
    assert_eq!(writer.trace().damaged, 1);
}

#[test]
fn a_newer_version_is_refused_with_the_cure() {
    let mut bytes = small().bytes();
    bytes[8..16].copy_from_slice(&(VERSION + 1).to_le_bytes());
    let error = Trace::parse(&bytes).unwrap_err();
    assert_eq!(error, ReadError::NewerVersion(VERSION + 1));
    assert!(error.to_string().contains("upgrade pinwatch"));
}

#[test]
fn another_kind_of_file_is_refused() {
    for text in ["x", "#!/bin/sh\n", &"pinwatc".repeat(100)] {
        assert_eq!(Trace::parse(text.as_bytes()).err(), Some(ReadError::NotATrace));
    }
}

proptest! {
    #![proptest_config(crate::seeded(300))]

    #[test]
    fn scattered_flips(steps in steps(60), bits in prop::collection::vec(any::<Index>(), 1..20)) {
        let writer = Writer::after(16, &steps);
        let bytes = writer.bytes();
        let bits = bits.iter().map(|bit| bit.index(bytes.len() * 8));
        assert_noticed_or_harmless(&writer.trace(), &flipped(&bytes, bits));
    }

    #[test]
    fn a_wiped_stretch(
        steps in steps(60),
        start: Index,
        length in 1..600usize,
        filler in prop_oneof![Just(0), Just(0xff), any::<u8>()],
    ) {
        let writer = Writer::after(16, &steps);
        let mut bytes = writer.bytes();
        let start = start.index(bytes.len());
        bytes.iter_mut().skip(start).take(length).for_each(|byte| *byte = filler);
        assert_noticed_or_harmless(&writer.trace(), &bytes);
    }

    #[test]
    fn a_misplaced_slot(steps in steps(60), from in 0..16usize, to in 0..16usize) {
        let writer = Writer::after(16, &steps);
        let (mut bytes, place) = (writer.bytes(), |slot| HEADER_BYTES + slot * SLOT_BYTES);
        bytes.copy_within(place(from)..place(from + 1), place(to));
        assert_noticed_or_harmless(&writer.trace(), &bytes);
    }
}

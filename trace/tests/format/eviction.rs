//! A full ring gives up only what nobody needs, and counts what it cannot take.

use pinwatch_trace::*;
use proptest::prelude::*;

use crate::script::{IDENTITY, Step, Writer, record, steps};

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn retained_records_and_the_catalog_survive(slots in 1..80usize, steps in steps(400)) {
        let writer = Writer::after(slots, &steps);
        let trace = writer.trace();
        prop_assert_eq!(trace.damaged, 0);
        for &(_, seq) in &writer.owned {
            prop_assert!(trace.records.iter().any(|record| record.seq == seq), "{seq} is gone");
        }
        for record in &trace.records {
            prop_assert_eq!(Some(record), writer.expected(record.seq));
        }
        prop_assert!(trace.records.is_sorted_by(|a, b| a.seq < b.seq));
        prop_assert_eq!(&trace.catalog.facts, &writer.facts);
        prop_assert_eq!(trace.gauge(Gauge::Lost), writer.refused);
    }

    #[test]
    fn a_write_is_refused_only_when_nearly_all_is_retained(
        slots in 1..140usize,
        steps in steps(1500),
    ) {
        let mut writer = Writer::new(slots);
        for step in &steps {
            let refused = writer.refused;
            writer.take(step);
            prop_assert!(writer.refused == refused || writer.ring.retained() >= slots - slots / 64);
        }
    }
}

#[test]
fn the_oldest_records_go_first() {
    let trace = Writer::after(4, &vec![Step::Append { retain: false }; 10]).trace();
    assert_eq!(trace.records, [7, 8, 9, 10].map(record));
    assert_eq!((trace.gauge(Gauge::Evicted), trace.gauge(Gauge::Lost)), (6, 0));
}

#[test]
fn more_owners_than_can_be_counted_keep_a_record() {
    let mut ring = Ring::create(VecMemory::with_slots(2), IDENTITY);
    let slot = ring.append(&record(1)).unwrap();
    (0..70_000).for_each(|_| ring.retain(slot));
    (1..70_000).for_each(|_| ring.release(slot));
    (2..10).for_each(|seq| assert_ne!(ring.append(&record(seq)), Some(slot)));
    assert_eq!(Trace::parse(&ring.memory().bytes()).unwrap().records, [1, 9].map(record));
}

#[test]
fn a_tally_stops_at_its_largest_value() {
    let mut ring = Ring::create(VecMemory::with_slots(1), IDENTITY);
    let slot = ring.append(&record(1)).unwrap();
    ring.add_tally(slot, Tally::Started, u64::MAX);
    let trace = Trace::parse(&ring.memory().bytes()).unwrap();
    assert_eq!(trace.records[0].tallies.started, (1 << 48) - 1);
}

//! A writer may be killed between any two stores.

use std::sync::atomic::Ordering;

use pinwatch_trace::*;
use proptest::prelude::*;

use crate::script::{IDENTITY, Writer, steps};

/// The file after each store that the writer has made since the last call.
fn moments(writer: &Writer, file: &VecMemory) -> Vec<Vec<u8>> {
    let replay = |(word, value)| {
        file.store(word, value, Ordering::Relaxed);
        file.bytes()
    };
    writer.ring.memory().stores.take().into_iter().map(replay).collect()
}

#[test]
fn a_half_written_header_reads_as_unwritten() {
    let mut files = moments(&Writer::new(4), &VecMemory::with_slots(4));
    assert_eq!(Trace::parse(&files.pop().unwrap()).unwrap().identity, IDENTITY);
    for file in files.into_iter().chain([vec![], vec![0; 100]]) {
        assert_eq!(Trace::parse(&file).err(), Some(ReadError::Unwritten));
    }
}

proptest! {
    #![proptest_config(crate::seeded(24))]

    #[test]
    fn every_moment_lies_between_two_steps(slots in 1..12usize, steps in steps(50)) {
        let (mut writer, file) = (Writer::new(slots), VecMemory::with_slots(slots));
        moments(&writer, &file);
        for step in &steps {
            let before = writer.trace();
            writer.take(step);
            let after = writer.trace();
            for moment in moments(&writer, &file) {
                let now = Trace::parse(&moment).unwrap();
                prop_assert_eq!(now.damaged, 0);
                for record in &now.records {
                    prop_assert!(before.records.contains(record) || after.records.contains(record));
                }
                for old in &before.records {
                    let is_in = |trace: &Trace| trace.records.iter().any(|new| new.seq == old.seq);
                    prop_assert!(is_in(&now) || !is_in(&after), "{} is missing", old.seq);
                }
                let facts = &now.catalog.facts;
                prop_assert!(*facts == before.catalog.facts || *facts == after.catalog.facts);
            }
        }
    }
}

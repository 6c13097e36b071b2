//! The index of spans, against a plain set.

use std::collections::BTreeSet;

use pinwatch_trace::{Span, SpanIndex};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn spans() -> impl Strategy<Value = Span> {
    let lengths = prop_oneof![4 => 0..3u64, 1 => 0..60u64];
    (0..60u64, lengths).prop_map(|(start, length)| Span::new(start, length))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_search_finds_what_overlaps_and_nothing_else(
        steps in prop::collection::vec((spans(), 0..3u8, 0..4u8, spans()), 1..300),
    ) {
        let (mut index, mut plain) = (SpanIndex::default(), BTreeSet::new());
        for (span, id, action, wanted) in steps {
            let entry = (span, id);
            let known = plain.range(entry..).next().copied().filter(|_| action == 0);
            if action < 2 {
                let entry @ (span, _) = known.unwrap_or(entry);
                index.remove(span, entry);
                plain.remove(&entry);
            } else {
                index.insert(span, entry);
                plain.insert(entry);
            }
            let expected: Vec<_> = plain.iter().copied().filter(|it| it.0.overlaps(wanted)).collect();
            prop_assert_eq!(index.touches(wanted), !expected.is_empty());
            prop_assert_eq!(index.collect(wanted), expected);
        }
    }
}

/// A tree that leant to one side would overflow the stack.
#[test]
fn spans_in_the_order_of_their_addresses_leave_it_shallow() {
    let (mut index, span) = (SpanIndex::default(), |id: u64| Span::new(id * 16, 8));
    (0..100_000).for_each(|id| index.insert(span(id), id));
    (0..100_000).step_by(2).for_each(|id| index.remove(span(id), id));
    assert_eq!(index.collect(Span::new(16 * 90_000, 64)), [90_001, 90_003]);
}

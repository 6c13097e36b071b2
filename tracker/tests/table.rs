//! The table of things at addresses, against a plain list.

use std::collections::BTreeMap;

use pinwatch_trace::Span;
use pinwatch_tracker::Table;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Close enough to overlap, and both smaller and larger than the stretches that are remembered.
fn spans() -> impl Strategy<Value = Span> {
    let length = prop_oneof![20 => 0..5000u64, 1 => (1u64 << 20)..(4 << 20)];
    (0..1u64 << 20, length).prop_map(|(start, length)| Span::new(start, length))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_search_agrees_as_it_grows_and_shrinks(
        steps in prop::collection::vec((spans(), 0..10u8), 1..600),
    ) {
        let (mut table, mut plain) = (Table::default(), BTreeMap::new());
        let over = |plain: &BTreeMap<u64, Span>, span: Span| -> Vec<u64> {
            plain.iter().filter(|(_, it)| it.overlaps(span)).map(|(&id, _)| id).collect()
        };
        for (id, (span, action)) in (1..).zip(steps) {
            if let (0..3, Some(&old)) = (action, over(&plain, span).first()) {
                prop_assert_eq!(table.remove(old), plain.remove(&old).map(|span| (span, old)));
            } else {
                table.insert(id, span, id);
                plain.insert(id, span);
            }
            let all = over(&plain, span);
            prop_assert_eq!(&table.ids(span, |_, _| true)[..], &all[..]);
            prop_assert_eq!(table.newest_over(span), all.last());
            // The second search meets what the first has remembered.
            for parity in [0, 1] {
                let found = table.find(span, |its, id| its == plain[id] && id % 2 == parity);
                let mut wanted = all.iter().filter(|&id| id % 2 == parity);
                match found {
                    Some((id, _)) => prop_assert!(wanted.any(|&it| it == id)),
                    None => prop_assert_eq!(wanted.next(), None),
                }
            }
        }
    }
}

//! Scattered buffers, against plain sets of addresses.

use std::collections::BTreeSet;

use pinwatch_trace::{Bytes, Run, Span};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn buffers() -> impl Strategy<Value = (Span, Vec<Run>, BTreeSet<u64>)> {
    let run = (0..60u64, 1..5u64, 1..6u64, 1..12u64).prop_map(|(offset, length, count, gap)| Run {
        offset,
        length,
        count,
        stride: length + gap,
    });
    (100..140u64, prop::collection::vec(run, 1..4)).prop_map(|(start, runs)| {
        let blocks = runs.iter().flat_map(|run| {
            (0..run.count)
                .map(move |block| Span::new(start + run.offset + block * run.stride, run.length))
        });
        let addresses: BTreeSet<u64> = blocks.flat_map(Span::range).collect();
        (Span { start, end: addresses.last().unwrap() + 1 }, runs, addresses)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_first_shared_byte_is_that_of_the_sets(a in buffers(), b in buffers()) {
        let [ours, theirs] = [&a, &b].map(|(span, runs, _)| Bytes { span: *span, runs: Some(runs) });
        let shared = ours.first_shared(theirs);
        prop_assert_eq!(shared.map(|span| span.start), a.2.intersection(&b.2).next().copied());
        prop_assert_eq!(ours.touches(b.0), a.2.range(b.0.range()).next().is_some());
    }

    #[test]
    fn each_byte_is_counted_once((span, runs, addresses) in buffers()) {
        prop_assert_eq!(Bytes { span, runs: Some(&runs) }.count(), addresses.len() as u64);
    }
}

#[test]
fn a_span_without_others_keeps_exactly_the_uncovered_bytes() {
    let span = |start, end| Span { start, end };
    let others =
        [span(16, 18), span(0, 11), span(13, 14), span(13, 17), span(19, 19), span(30, 40)];
    assert_eq!(span(10, 20).without(others), [span(11, 13), span(18, 20)]);
    assert_eq!(span(10, 20).without([span(5, 25)]), []);
}

//! Spans, their index and strided runs, against versions that go byte by byte.

use std::collections::BTreeSet;

use pinwatch_trace::{Run, Span, SpanIndex};
use proptest::prelude::*;

const PAGE: u64 = 8;

/// Short, perhaps empty or reversed, and near either end of the address space.
fn spans<const N: usize>() -> impl Strategy<Value = [Span; N]> {
    let ends = prop::array::uniform((0..=40u64, 0..=40u64));
    (prop_oneof![Just(0), Just(u64::MAX - 40)], ends).prop_map(|(base, ends)| {
        ends.map(|(start, end): (u64, u64)| Span { start: base + start, end: base + end })
    })
}

fn bytes(span: Span) -> BTreeSet<u64> {
    span.range().collect()
}

fn of_any_magnitude() -> impl Strategy<Value = u64> {
    prop_oneof![0..70u64, (any::<u64>(), 0..64).prop_map(|(bits, shift)| bits >> shift)]
}

fn wide_span() -> impl Strategy<Value = Span> {
    (of_any_magnitude(), of_any_magnitude()).prop_map(|(start, length)| Span::new(start, length))
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn two_spans([a, b] in spans()) {
        prop_assert_eq!((a.len(), a.is_empty()), (bytes(a).len() as u64, bytes(a).is_empty()));
        prop_assert_eq!(bytes(a.intersection(b)), &bytes(a) & &bytes(b));
        prop_assert_eq!(a.overlaps(b), !bytes(a).is_disjoint(&bytes(b)));
        if !b.is_empty() {
            prop_assert_eq!(a.contains(b), bytes(b).is_subset(&bytes(a)));
        }
        if !a.is_empty() && !b.is_empty() {
            let (all, envelope) = (&bytes(a) | &bytes(b), bytes(a.envelope(b)));
            prop_assert_eq!((envelope.first(), envelope.last()), (all.first(), all.last()));
        }
    }

    #[test]
    fn pages([span] in spans()) {
        let page_of = |byte: u64| byte / PAGE * PAGE..=byte | (PAGE - 1);
        let touched = span.range().flat_map(page_of).filter(|&byte| byte != u64::MAX);
        prop_assert_eq!(bytes(span.outer_pages(PAGE)), touched.collect());
        let inside = span.range().filter(|&byte| page_of(byte).all(|at| span.range().contains(&at)));
        prop_assert_eq!(bytes(span.inner_pages(PAGE)), inside.collect());
    }

    #[test]
    fn cover([span, parts @ ..] in spans::<8>()) {
        let is_in_a_part = |byte| parts.iter().any(|part| part.range().contains(&byte));
        prop_assert_eq!(span.is_covered_by(parts), span.range().all(is_in_a_part));
    }

    #[test]
    fn a_run([span] in spans(), [length, count, stride] in prop::array::uniform(0..9u64), gap in 0..30u64) {
        let offset = span.start.saturating_sub(20).saturating_add(gap);
        let block = |number| (0..length).filter_map(move |at| offset.checked_add(number * stride + at));
        let touches = (0..count).flat_map(block).any(|byte| span.range().contains(&byte));
        prop_assert_eq!(Run { offset, length, count, stride }.touches(span), touches);
    }

    #[test]
    fn a_run_of_any_size(
        span in wide_span(),
        [offset, length, stride] in prop::array::uniform(of_any_magnitude()),
        count in 0..50u64,
    ) {
        let touches = (0..count).any(|number| {
            let start = u128::from(offset) + u128::from(number) * u128::from(stride);
            start.max(span.start.into()) < (start + u128::from(length)).min(span.end.into())
        });
        prop_assert_eq!(Run { offset, length, count, stride }.touches(span), touches);
    }
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn the_index_finds_what_a_list_finds(
        entries in prop::collection::vec((wide_span(), prop::bool::weighted(0.3)), 0..60),
        queries in prop::collection::vec(wide_span(), 20),
    ) {
        let (mut index, numbered) = (SpanIndex::default(), || entries.iter().copied().enumerate());
        numbered().for_each(|(id, (span, _))| index.insert(span, id));
        for (id, (span, _)) in numbered().filter(|&(_, (_, removed))| removed) {
            index.remove(span, id);
        }
        let last_bytes = entries.iter().map(|(span, _)| Span::new(span.end.saturating_sub(1), 1));
        for query in queries.into_iter().chain(last_bytes) {
            let found = numbered().filter(|&(_, (span, removed))| !removed && span.overlaps(query));
            let ids: Vec<usize> = found.map(|(id, _)| id).collect();
            prop_assert_eq!(index.touches(query), !ids.is_empty());
            prop_assert_eq!(index.collect(query), ids);
        }
    }
}

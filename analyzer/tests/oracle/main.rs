//! Random runs through the tracker, the ring and the analyzer, against plain models of the truth.
//!
//! Each run is made with the real caps, with tiny ones, and with no record of any repeat. Every
//! hazard must be found or the report must be incomplete, and nothing false may be found.

mod process;
mod requests;
mod stale;
mod streams;

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use self::process::{Limits, Report};

fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(11);
    ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 100,
        ..Default::default()
    }
}

/// What a run must and may report, each finding as its rule and the calls at fault.
#[derive(Debug, Default)]
struct Truth {
    certain: BTreeSet<String>,
    /// Besides those.
    possible: BTreeSet<String>,
}

/// `play` makes the same run under each of the [`Limits`].
fn check(play: impl Fn(Limits) -> (Report, Truth)) -> Result<(), TestCaseError> {
    let mut found = Vec::new();
    for limits in [Limits::Real, Limits::NoRepeats, Limits::Tiny] {
        let (report, truth) = play(limits);
        let missed: Vec<_> = truth.certain.difference(&report.causes).collect();
        let wrong: Vec<_> = report
            .causes
            .iter()
            .filter(|it| !truth.certain.contains(*it) && !truth.possible.contains(*it))
            .collect();
        prop_assert!(wrong.is_empty(), "with {limits:?}, these are false: {wrong:?}");
        prop_assert!(
            missed.is_empty() || !report.gaps.is_empty(),
            "with {limits:?}, these are missed in silence: {missed:?}"
        );
        prop_assert!(
            limits == Limits::Tiny || report.gaps.is_empty(),
            "with {limits:?}: {:?}",
            report.gaps
        );
        found.push(report.causes);
    }
    prop_assert_eq!(&found[0], &found[1], "counting repeats has changed the findings");
    Ok(())
}

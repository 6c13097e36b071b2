//! The trace format's promises, checked on generated cases.

mod damage;
mod eviction;
mod geometry;
mod killed;
mod script;
mod stored;

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

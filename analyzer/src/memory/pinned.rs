//! How much host memory a process had pinned.

use pinwatch_trace::{Measure, Trace};

use super::series;

/// The bytes pinned from each time on, in the clock of the records.
pub fn over_time(trace: &Trace) -> Vec<(u64, u64)> {
    series::of(trace, Measure::Pinned)
}

pub fn peak(trace: &Trace) -> u64 {
    series::peak(&over_time(trace))
}

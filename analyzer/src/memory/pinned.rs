//! How much host memory a process had pinned.

use pinwatch_trace::{Measure, Trace};

use super::course;

/// The bytes pinned from each time on, in the clock of the records.
pub fn over_time(trace: &Trace) -> Vec<(u64, u64)> {
    course::of(trace, Measure::Pinned)
}

pub fn peak(trace: &Trace) -> u64 {
    course::peak(&over_time(trace))
}

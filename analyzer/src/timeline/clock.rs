//! Gives every sequence number a time, in nanoseconds since the trace began.
//!
//! Small transfers have no time, and a record gives its end as a sequence number. Those are placed
//! evenly between the records that have one, so that the order of times is the order of events.

use pinwatch_trace::Trace;

/// A browser's numbers are exact up to twice this, which is 52 days.
pub const MAX_TIME: u64 = 1 << 52;

pub struct Clock {
    /// Sequence numbers with their times. Both rise, and the times at least as fast.
    known: Vec<(u64, u64)>,
}

impl Clock {
    pub fn of(trace: &Trace) -> Self {
        let mut known = vec![(0, 0)];
        for record in &trace.records {
            let time = record.time.saturating_sub(trace.identity.started);
            let (last_seq, last_time) = known[known.len() - 1];
            if record.seq > last_seq
                && time < MAX_TIME
                && time.saturating_sub(last_time) >= record.seq - last_seq
            {
                known.push((record.seq, time));
            }
        }
        Self { known }
    }

    pub fn at(&self, seq: u64) -> u64 {
        let next = self.known.partition_point(|&(known, _)| known <= seq);
        let (before, time) = self.known[next - 1];
        let Some(&(after, later)) = self.known.get(next) else {
            return time.saturating_add(seq - before).min(MAX_TIME);
        };
        let passed = u128::from(seq - before) * u128::from(later - time);
        time + (passed / u128::from(after - before)) as u64
    }

    pub fn end(&self) -> u64 {
        self.known[self.known.len() - 1].1
    }
}

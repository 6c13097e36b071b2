//! A total over time, in a number of records that grows only with the logarithm of the time.

use pinwatch_trace::{Event, Level, Measure, Site, Slot, Tally};

use crate::recorder::log::Log;

/// So many changes get a record each.
const EXACT: usize = 64;
/// After those, a record lasts for one part in this many of the time before it.
const RESOLUTION: u64 = 32;

#[derive(Default)]
pub struct Levels {
    current: Option<Slot>,
    written: usize,
    until: u64,
    bytes: u64,
    /// Since the current record began.
    most: u64,
}

impl Levels {
    /// Takes the change to have happened at the log's latest time.
    pub fn note(&mut self, log: &mut Log, measure: Measure, bytes: u64) {
        if std::mem::replace(&mut self.bytes, bytes) == bytes {
            return;
        }
        let elapsed = log.latest_time.saturating_sub(log.started);
        if (self.written < EXACT || elapsed > self.until)
            && self.written < log.share(64)
            && let Some(slot) = log.open_tally(Site::default(), Event::Level(Level { measure }))
        {
            (self.current, self.until) = (Some(slot), elapsed + elapsed / RESOLUTION);
            (self.written, self.most) = (self.written + 1, 0);
        }
        if let Some(slot) = self.current {
            log.ring.set_tally(slot, Tally::Received, bytes);
            if bytes > self.most {
                self.most = bytes;
                log.ring.set_tally(slot, Tally::Weight, bytes);
            }
            log.ring.set_tally(slot, Tally::Last, elapsed / 1000);
        }
    }
}

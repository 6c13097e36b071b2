//! A total over time, in a number of records that grows only with the logarithm of the time.

use pinwatch_trace::{Event, Level, Measure, Site, Slot, Tally};

use crate::recorder::log::Log;
use crate::sys;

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
}

impl Levels {
    pub fn note(&mut self, log: &mut Log, measure: Measure, bytes: u64) {
        if std::mem::replace(&mut self.bytes, bytes) == bytes {
            return;
        }
        let elapsed = sys::now().saturating_sub(log.started);
        if (self.written < EXACT || elapsed > self.until)
            && self.written < log.share(64)
            && let Some(slot) = log.open_tally(Site::default(), Event::Level(Level { measure }))
        {
            (self.current, self.until) = (Some(slot), elapsed + elapsed / RESOLUTION);
            self.written += 1;
        }
        if let Some(slot) = self.current {
            log.ring.set_tally(slot, Tally::Received, bytes);
            log.ring.set_tally(slot, Tally::Weight, log.ring.tally(slot, Tally::Weight).max(bytes));
            log.ring.set_tally(slot, Tally::Last, elapsed / 1000);
        }
    }
}

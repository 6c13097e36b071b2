//! A total over time, in a number of records that grows only with the logarithm of the time.

use pinwatch_trace::tallies::Elapsed;
use pinwatch_trace::{Event, Level, Measure, Site};

use super::accounts::open_tally;
use crate::host::{Cap, Host};
use crate::log::{Kept, Log};

/// So many changes get a record each.
const EXACT: usize = 64;
/// After those, a record lasts for one part in this many of the time before it.
const RESOLUTION: u64 = 32;
/// Lossless, since the last record goes on, with the peak and the latest value.
const RECORDS: Cap = Cap::lossless(usize::MAX, "levels").with_ring_share(64);

#[derive(Default)]
pub struct Levels {
    current: Option<Kept>,
    written: usize,
    until: u64,
    bytes: u64,
}

impl Levels {
    /// Takes the change to have happened at the log's latest time.
    pub fn note(&mut self, log: &mut Log<impl Host>, measure: Measure, bytes: u64) {
        if std::mem::replace(&mut self.bytes, bytes) == bytes {
            return;
        }
        let age = log.age();
        if (self.written < EXACT || age > self.until) && log.has_room(&RECORDS, self.written) {
            self.current = Some(open_tally(log, Site::default(), Event::Level(Level { measure })));
            (self.written, self.until) = (self.written + 1, age + age / RESOLUTION);
        }
        if let Some(record) = &self.current {
            log.set(record, Level::LATEST_BYTES, bytes);
            log.set(record, Level::MOST_BYTES, log.get(record, Level::MOST_BYTES).max(bytes));
            log.set(record, Level::LATEST, Some(Elapsed(age / 1000)));
        }
    }
}

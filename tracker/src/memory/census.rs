//! Counts the buffers that each means has watched, for the report.

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{Means, Note, Site, Span, Watched};
use rustc_hash::FxHashMap;

use crate::host::Host;
use crate::log::{Kept, Log};

#[derive(Default)]
pub struct Census(FxHashMap<Means, Kept>);

impl Census {
    pub fn count(&mut self, log: &mut Log<impl Host>, means: Means) {
        self.0.entry(means).and_modify(|record| log.add(record, REPEATS, 1)).or_insert_with(|| {
            log.write_at(
                log.latest_time(),
                Site::default(),
                Span::default(),
                Note::Watched(Watched { means }),
            )
        });
    }
}

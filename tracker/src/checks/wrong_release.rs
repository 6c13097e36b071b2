//! Records the calls that were to release a GPU driver's block or registration, and did not.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Event, Rejection, Span};
use rustc_hash::FxHashMap;

use crate::host::{Call, Host};
use crate::log::{FEW, Id, Kept, Log, Occurrence};

/// By block or registration.
#[derive(Default)]
pub struct WrongReleases(FxHashMap<Id, Occurrence>);

impl WrongReleases {
    /// `error` is zero for a call of the heap's, which may well crash.
    pub fn rejected(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        held: &Kept,
        address: u64,
        error: i32,
    ) {
        if error == 0 || !self.0.contains_key(&held.seq) {
            let (site, event) =
                (log.site(call), Event::Rejection(Rejection { error, held: held.seq }));
            let record = log.write(site, Span { start: address, ..held.span }, event);
            let mut occurrence = Occurrence::new(record, (error, address == held.span.start));
            occurrence.cite(held);
            if let Some(earlier) = self.0.insert(held.seq, occurrence) {
                log.set(&earlier.record, WEIGHT, 0);
            }
        }
    }

    /// Unless it went with its context, the program has found the right call after all.
    pub fn ended(&mut self, log: &mut Log<impl Host>, held: Id, is_teardown: bool) {
        match self.0.remove(&held) {
            Some(occurrence) if is_teardown => log.keep_example(occurrence, &FEW),
            Some(occurrence) => log.set(&occurrence.record, WEIGHT, 0),
            None => {}
        }
    }
}

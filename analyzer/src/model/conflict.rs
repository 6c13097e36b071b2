//! Something that touched a buffer while it was in flight.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Event, Interference, Intrusion, Record, Trace, Transfer};

use super::History;
use super::gpu::is_library_work;

#[derive(Debug)]
pub struct Conflict<'t> {
    /// Its span is the affected bytes, and its site is the call that touched them.
    pub record: &'t Record,
    pub how: Intrusion,
    pub in_flight: (&'t Record, Transfer),
    /// The transfer that overlapped it, if that is what happened.
    pub intruder: Option<(&'t Record, Transfer)>,
    pub allocation: Option<&'t Record>,
}

impl<'t> Conflict<'t> {
    pub(super) fn of(history: &History<'t>, trace: &Trace, record: &'t Record) -> Option<Self> {
        let Event::Interference(Interference { transfer, other, how }) = record.event else {
            return None;
        };
        let (in_flight, intruder) = (history.transfer(transfer)?, history.transfer(other));
        let is_librarys =
            intruder.into_iter().chain([in_flight]).any(|it| is_library_work(trace, it));
        let allocation = record.get(Interference::BLOCK).and_then(|seq| history.record(seq));
        (record.get(WEIGHT) > 0 && !is_librarys).then_some(Self {
            record,
            how,
            in_flight,
            intruder,
            allocation,
        })
    }
}

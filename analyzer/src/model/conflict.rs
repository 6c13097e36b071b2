//! Something that touched a buffer while it was in flight.

use pinwatch_trace::{Intrusion, Record, Transfer};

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

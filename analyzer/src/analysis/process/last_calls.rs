//! What a process that did not finish was doing, whether or not a rule fired.

use pinwatch_trace::{Event, Hold, Record, Transfer};

use crate::report::{Role, Step};
use crate::rules::Context;

const LAST_CALLS: usize = 5;
const IN_FLIGHT: usize = 8;

/// The sequence number of a call's last repeat, and its verb. `None` if the program made no call.
fn last_repeat(record: &Record) -> Option<(u64, &'static str)> {
    match record.event {
        // This stands for pages that a window or a registration has lost, and for no call.
        Event::Transfer(it) if it.hold == Hold::Exposure && !it.direct => None,
        Event::Transfer(it) => Some((
            record.seq.max(record.get(Transfer::LATEST).unwrap_or(0)),
            if it.access.writes() { "wrote" } else { "read" },
        )),
        Event::Allocation(_) => Some((record.seq, "allocated")),
        Event::Free(_) => Some((record.seq, "freed")),
        Event::Release(it) if !it.witnessed && !it.by_driver => Some((record.seq, "released")),
        Event::Registration(it) if it.mpi_call == 0 => Some((record.seq, "registered")),
        _ => None,
    }
}

/// Oldest first.
fn newest<'t>(
    records: impl Iterator<Item = &'t Record>,
    count: usize,
) -> Vec<(&'t Record, &'static str)> {
    let mut dated: Vec<_> =
        records.filter_map(|record| Some((last_repeat(record)?, record))).collect();
    dated.sort_unstable_by_key(|&((when, _), _)| when);
    dated
        .drain(dated.len().saturating_sub(count)..)
        .map(|((_, verb), record)| (record, verb))
        .collect()
}

pub fn latest(context: &Context) -> Vec<Step> {
    let calls = newest(context.trace.records.iter(), LAST_CALLS);
    calls.into_iter().map(|(record, verb)| context.step(Role::Call, verb, record)).collect()
}

pub fn in_flight(context: &Context) -> Vec<Step> {
    let is_in_flight = |it: &&Record| matches!(it.event, Event::Transfer(_)) && it.unfinished() > 0;
    let transfers = newest(context.trace.records.iter().filter(is_in_flight), IN_FLIGHT);
    transfers
        .into_iter()
        .map(|(record, _)| context.step(Role::InFlight, "had begun on", record))
        .collect()
}

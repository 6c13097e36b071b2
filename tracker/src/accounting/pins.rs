//! What each block and registration adds to the pinned memory. Pages that are pinned twice count once.

use pinwatch_trace::{Affects, Measure, Span};
use rustc_hash::FxHashMap;

use super::accounts::Accounts;
use crate::host::{Cap, Gap, Host};
use crate::log::{Id, Kept, Log};
use crate::memory::{Holder, Memory};

/// Bounds the work where everything overlaps.
const OVERLAPPING: Cap = Cap::lossy(
    64,
    &Gap {
        name: "overlapping-pins",
        affects: Affects::Amounts,
        text: "too many registrations overlapped to count each pinned page exactly once",
    },
);

/// By registration: the bytes that it adds to those of earlier pins.
#[derive(Default)]
pub struct Pins(FxHashMap<Id, u64>);

fn registrations_over<'m>(
    log: &mut Log<impl Host>,
    memory: &'m Memory,
    span: Span,
) -> Vec<(Id, &'m Holder)> {
    let registrations = memory.holders.over(span).filter(|(_, it)| it.registration().is_some());
    registrations
        .enumerate()
        .map_while(|(count, it)| log.has_room(&OVERLAPPING, count).then_some(it))
        .collect()
}

impl Pins {
    /// Counts the bytes that lie in no GPU driver's block, and that no earlier registration pins.
    /// One whose pages had gone before this was made holds others, although at the same address.
    pub fn recount(
        &mut self,
        log: &mut Log<impl Host>,
        accounts: &mut Accounts,
        memory: &Memory,
        registration: &Kept,
    ) {
        let (id, span) = (registration.seq, registration.span);
        let had_same_pages =
            |it: &Holder| it.first_release.as_ref().is_none_or(|&(_, cutoff)| cutoff >= id);
        let others = registrations_over(log, memory, span).into_iter();
        let earlier =
            others.filter(|&(other, it)| other < id && had_same_pages(it)).map(|(_, it)| it.span());
        let blocks =
            memory.blocks.gpu_over(span).filter(|block| block.id < id).map(|block| block.what.span);
        let bytes: u64 = span.without(earlier.chain(blocks)).iter().map(|part| part.len()).sum();
        let before = self.0.insert(id, bytes).unwrap_or(0);
        accounts.change(log, Measure::Pinned, registration.site, bytes as i64 - before as i64);
    }

    /// A block or a registration has ended. The later registrations over it stand for its pages now.
    pub fn ended(
        &mut self,
        log: &mut Log<impl Host>,
        accounts: &mut Accounts,
        memory: &Memory,
        pin: &Kept,
    ) {
        let bytes = self.0.remove(&pin.seq).unwrap_or(0);
        accounts.change(log, Measure::Pinned, pin.site, -(bytes as i64));
        for (_, later) in
            registrations_over(log, memory, pin.span).into_iter().filter(|&(id, _)| id > pin.seq)
        {
            self.recount(log, accounts, memory, &later.record);
        }
        accounts.note_level(log, Measure::Pinned);
    }
}

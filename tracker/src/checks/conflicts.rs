//! Records what touches a buffer while it is in flight: another transfer, or a free.

use std::cell::RefCell;
use std::rc::Rc;

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{
    Affects, Channel, Event, Hold, Interference, Intrusion, Site, Span, Transfer,
};
use rustc_hash::FxHashMap;

use super::overlap::Comparer;
use crate::host::{Call, Cap, Gap, Host};
use crate::log::{FEW, Kept, Log, Occurrence};
use crate::memory::Blocks;
use crate::transfers::{Certainty, Flying, InFlight, Outcome, Ticket};

const RIVALS: Cap = Cap::lossy(
    4096,
    &Gap {
        name: "rivals",
        affects: Affects::Verdicts,
        text: "a transfer lay within the bounds of too many others in flight to compare it with all",
    },
);

static SCATTERED: Gap = Gap {
    name: "scattered-buffers",
    affects: Affects::Detail,
    text: "some scattered buffers have too many parts, so only their outer bounds are known",
};

/// A conflict that may yet prove harmless: a receive may get a short message, and a kernel may not
/// write what it was given.
struct Undecided {
    occurrence: Occurrence,
    first_shared: u64,
    is_harmless: bool,
}

#[derive(Default)]
pub struct Conflicts {
    comparer: Comparer,
    /// By each transfer whose end it waits for.
    undecided: FxHashMap<Ticket, Vec<Rc<RefCell<Undecided>>>>,
    /// The checksum of the bytes behind a kernel's argument, at its launch.
    kernel_samples: FxHashMap<Ticket, Option<u64>>,
    /// Only the last one of a process can be a hazard.
    latest_abandonment: Option<Occurrence>,
}

/// Of the transfers from one line that something has met: the latest, and how many they are.
struct Met {
    ticket: Ticket,
    span: Span,
    count: u64,
}

fn add_met(met: &mut Vec<(Site, Met)>, site: Site, ticket: Ticket, span: Span) {
    match met.iter_mut().find(|(known, _)| *known == site) {
        Some((_, known)) if known.ticket > ticket => known.count += 1,
        Some((_, known)) => *known = Met { ticket, span, count: known.count + 1 },
        None => met.push((site, Met { ticket, span, count: 1 })),
    }
}

/// Writes that `span` of the buffer of `transfer` was met at `site`, perhaps `by` another transfer.
pub fn write_interference(
    log: &mut Log<impl Host>,
    blocks: &mut Blocks,
    transfer: &Kept,
    how: Intrusion,
    (site, span): (Site, Span),
    by: Option<&Kept>,
) -> Occurrence {
    let block = blocks.record_around(log, transfer.span);
    let event = Interference { transfer: transfer.seq, other: by.map_or(0, |by| by.seq), how };
    let record = log.write(site, span, Event::Interference(event));
    log.set(&record, Interference::BLOCK, block.as_ref().map(|block| block.seq));
    let mut occurrence = Occurrence::new(record, how);
    occurrence.cite(transfer);
    occurrence.attach(block.iter().chain(by));
    occurrence
}

impl Conflicts {
    /// Compares a transfer that has just begun with itself, and with the others in flight.
    #[inline]
    pub fn begun(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        in_flight: &mut InFlight,
        ticket: Ticket,
    ) {
        let Flying { buffer, record, .. } = &in_flight[ticket];
        if !buffer.is_exclusive() {
            return;
        }
        if !buffer.is_exact() {
            log.report(&SCATTERED);
        } else if buffer.hold == Hold::Kernel {
            self.kernel_samples.insert(ticket, log.host.checksum(buffer.bytes()));
        } else if buffer.access.writes()
            && buffer.channel != Channel::Gpu
            && self.comparer.repeats_a_byte(log, buffer)
        {
            let place = (record.site, buffer.span);
            let occurrence =
                write_interference(log, blocks, record, Intrusion::Itself, place, None);
            log.keep_example(occurrence, &FEW);
        }
        if in_flight.rivals(ticket).next().is_some() {
            for (_, met) in self.find_conflicts(log, in_flight, ticket) {
                self.record_conflict(log, blocks, in_flight, met, ticket);
            }
        }
    }

    #[inline(never)]
    fn find_conflicts(
        &mut self,
        log: &mut Log<impl Host>,
        in_flight: &InFlight,
        ticket: Ticket,
    ) -> Vec<(Site, Met)> {
        let (buffer, mut met, mut doubt) = (&in_flight[ticket].buffer, Vec::new(), None);
        let rivals =
            in_flight.rivals(ticket).filter(|(_, it)| it.buffer.is_exclusive() && !it.is_lost);
        for (compared, (other, rival)) in rivals.enumerate() {
            if !log.has_room(&RIVALS, compared) {
                break;
            }
            match self.comparer.first_shared(log, &rival.buffer, buffer) {
                Ok(Some(shared)) => add_met(&mut met, rival.record.site, other, shared),
                Ok(None) => {}
                Err(gap) => doubt = Some(gap),
            }
        }
        doubt.inspect(|gap| log.report(gap));
        met
    }

    fn record_conflict(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        in_flight: &mut InFlight,
        earlier: Met,
        later: Ticket,
    ) {
        let (transfer, by) = (&in_flight[earlier.ticket].record, &in_flight[later].record);
        let place = (by.site, earlier.span);
        let mut occurrence =
            write_interference(log, blocks, transfer, Intrusion::Transfer, place, Some(by));
        log.set(&occurrence.record, REPEATS, earlier.count);
        occurrence.distinguish(transfer.span.start == by.span.start);
        let conflict = Rc::new(RefCell::new(Undecided {
            occurrence,
            first_shared: earlier.span.start,
            is_harmless: false,
        }));
        for ticket in [earlier.ticket, later] {
            in_flight[ticket].has_conflict = true;
            in_flight.want_size(log, ticket);
            let buffer = &in_flight[ticket].buffer;
            if buffer.has_status || buffer.hold == Hold::Kernel {
                self.undecided.entry(ticket).or_default().push(conflict.clone());
            }
        }
        decide_if_last(log, conflict);
    }

    /// `outcome` is `None` if the transfer's end was not seen.
    #[inline]
    pub fn landed(
        &mut self,
        log: &mut Log<impl Host>,
        (ticket, flying): (Ticket, &Flying),
        outcome: Option<Outcome>,
    ) {
        let Flying { buffer, record, has_conflict, .. } = flying;
        let mut used =
            outcome.and_then(|outcome| outcome.received).filter(|_| buffer.layout.is_none());
        if buffer.hold == Hold::Kernel {
            let before = self.kernel_samples.remove(&ticket).flatten();
            let has_written = *has_conflict
                && outcome.is_some()
                && log.host.checksum(buffer.bytes()).is_some_and(|now| Some(now) != before);
            if has_written {
                log.set(record, Transfer::RECEIVED, Some(buffer.span.len()));
            }
            used = (!has_written).then_some(0);
        }
        if *has_conflict {
            for conflict in self.undecided.remove(&ticket).unwrap_or_default() {
                let first_shared = conflict.borrow().first_shared;
                conflict.borrow_mut().is_harmless |= used
                    .is_some_and(|bytes| buffer.span.start.saturating_add(bytes) <= first_shared);
                decide_if_last(log, conflict);
            }
        }
    }

    /// The request of an active receive is being freed.
    pub fn abandoned(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        call: &Call,
        receive: &Kept,
    ) {
        let place = (log.site(call), receive.span);
        self.latest_abandonment =
            Some(write_interference(log, blocks, receive, Intrusion::Abandonment, place, None));
    }
}

fn decide_if_last(log: &mut Log<impl Host>, conflict: Rc<RefCell<Undecided>>) {
    if let Some(Undecided { mut occurrence, is_harmless, .. }) =
        Rc::into_inner(conflict).map(RefCell::into_inner)
    {
        occurrence.distinguish(is_harmless);
        log.keep_example(occurrence, &FEW);
    }
}

/// The memory of `span` was freed or released.
pub fn memory_ended(
    log: &mut Log<impl Host>,
    blocks: &mut Blocks,
    in_flight: &mut InFlight,
    call: &Call,
    how: Intrusion,
    span: Span,
    cutoff: u64,
) {
    let (mut met, mut lost) = (Vec::new(), Vec::new());
    for (ticket, Flying { buffer, record, is_lost, .. }) in in_flight.over(span) {
        if ticket.since() > cutoff || *is_lost || buffer.channel == Channel::Local {
            continue;
        }
        // Of a buffer whose parts are not known, only the first byte is sure.
        let has_first_byte = span.range().contains(&record.span.start);
        match buffer.certainty {
            Certainty::Exact if !buffer.bytes().touches(span) => {}
            Certainty::Unordered if !has_first_byte => {}
            Certainty::Bounds(gap) if !has_first_byte => log.report(gap),
            _ => {
                add_met(&mut met, record.site, ticket, span);
                lost.push(ticket);
            }
        }
    }
    lost.into_iter().for_each(|ticket| in_flight[ticket].is_lost = true);
    for (_, Met { ticket, count, .. }) in met {
        let place = (log.site(call), span);
        let occurrence =
            write_interference(log, blocks, &in_flight[ticket].record, how, place, None);
        log.set(&occurrence.record, REPEATS, count);
        log.keep_example(occurrence, &FEW);
    }
}

//! Records what touches a buffer while it is in flight: another transfer, or a free.

use std::cell::RefCell;
use std::rc::Rc;

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{
    Affects, Chance, Channel, Event, Evidence, Hold, Interference, Intrusion, KernelUse, Note,
    Site, Span,
};
use rustc_hash::FxHashMap;

use super::overlap::Comparer;
use crate::host::{Call, Gap, Host};
use crate::log::{FEW, Hazard, Kept, Log, Occurrence, Written};
use crate::memory::Blocks;
use crate::streams::{DOUBTED, Rival, Standing};
use crate::transfers::{Certainty, Flying, InFlight, Outcome, Ticket};

static SCATTERED: Gap = Gap {
    name: "scattered-buffers",
    affects: Affects::Detail,
    text: "some scattered buffers have too many parts, so only their outer bounds are known",
};

static PART_RELEASED: Gap = Gap {
    name: "kernel-memory",
    affects: Affects::Detail,
    text: "a part of registered memory was released under a kernel, which may not have used that part",
};

/// A conflict that may yet prove harmless, since a receive may get a short message.
struct Undecided {
    occurrence: Occurrence,
    first_shared: u64,
    is_harmless: bool,
    /// With the site of the transfer in flight.
    alarm: Option<(Hazard, Site)>,
}

#[derive(Default)]
pub struct Conflicts {
    comparer: Comparer,
    /// By each transfer whose end it waits for.
    undecided: FxHashMap<Ticket, Vec<Rc<RefCell<Undecided>>>>,
    /// Only the last one of a process can be a hazard.
    latest_abandonment: Option<Occurrence>,
}

/// Of the transfers from one line that something has met: the latest, and how many they are.
struct Met {
    ticket: Ticket,
    span: Span,
    chance: Chance,
    count: u64,
}

fn add_met(met: &mut Vec<(Site, Met)>, site: Site, ticket: Ticket, span: Span, chance: Chance) {
    match met.iter_mut().find(|(known, _)| *known == site) {
        Some((_, known)) if known.ticket > ticket => known.count += 1,
        Some((_, known)) => *known = Met { ticket, span, chance, count: known.count + 1 },
        None => met.push((site, Met { ticket, span, chance, count: 1 })),
    }
}

/// Writes what else the verdict on an occurrence depends on, if anything.
pub fn add_evidence(
    log: &mut Log<impl Host>,
    occurrence: &mut Occurrence,
    (kernel, is_of_intruder): (KernelUse, bool),
    chance: Chance,
) {
    if (kernel, chance) != (KernelUse::None, Chance::None) {
        let evidence =
            Evidence { subject: occurrence.record.seq.into(), kernel, is_of_intruder, chance };
        let note = log.write(Site::default(), occurrence.record.span, Note::Evidence(evidence));
        occurrence.attach([&note]);
        occurrence.distinguish((kernel, is_of_intruder, chance));
    }
}

/// Writes that `span` of the buffer of `transfer` was met at `site`, perhaps `by` another transfer.
pub fn write_interference(
    log: &mut Log<impl Host>,
    blocks: &mut Blocks,
    transfer: &Written,
    how: Intrusion,
    (site, span): (Site, Span),
    by: Option<&Written>,
) -> Occurrence {
    let block = blocks.record_around(log, transfer.span);
    let event = Interference { transfer: transfer.seq, other: by.map_or(0, |by| by.seq), how };
    let record = log.write(site, span, Event::Interference(event));
    log.set(&record, Interference::BLOCK, block.as_ref().map(|block| block.seq));
    let mut occurrence = Occurrence::new(record, how);
    occurrence.cite(&log.keep(transfer));
    occurrence.attach(block.iter().chain(&by.map(|by| log.keep(by))));
    occurrence
}

impl Conflicts {
    /// For a transfer that has just begun, and is no kernel.
    #[inline(never)]
    pub fn compare_with_itself(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        Flying { buffer, record, .. }: &Flying,
    ) {
        if !buffer.is_exclusive() {
            return;
        }
        if !buffer.is_exact() {
            log.report(&SCATTERED);
        } else if buffer.access.writes()
            && buffer.channel != Channel::Gpu
            && self.comparer.repeats_a_byte(log, buffer)
        {
            let place = (record.site, buffer.span);
            let occurrence =
                write_interference(log, blocks, record, Intrusion::Itself, place, None);
            log.raise(Hazard::OverlappingBuffers, &occurrence.record, record.site);
            log.keep_example(occurrence, &FEW);
        }
    }

    /// For a transfer that has just begun. Neither it nor a rival is a kernel.
    pub fn compare_with_rivals(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        in_flight: &mut InFlight,
        ticket: Ticket,
        rivals: &[Rival],
    ) {
        for (_, met) in self.find_conflicts(log, in_flight, ticket, rivals) {
            self.record_conflict(log, blocks, in_flight, met, ticket);
        }
    }

    fn find_conflicts(
        &mut self,
        log: &mut Log<impl Host>,
        in_flight: &InFlight,
        ticket: Ticket,
        rivals: &[Rival],
    ) -> Vec<(Site, Met)> {
        let (buffer, mut met, mut doubt) = (&in_flight[ticket].buffer, Vec::new(), None);
        for &Rival { ticket: other, standing } in rivals {
            let rival = &in_flight[other];
            match (self.comparer.first_shared(log, &rival.buffer, buffer), standing) {
                (Ok(None), _) => {}
                (_, Standing::Doubted) => doubt = doubt.or(Some(&DOUBTED)),
                (Ok(Some(shared)), Standing::Unordered(chance)) => {
                    add_met(&mut met, rival.record.site, other, shared, chance)
                }
                (Err(gap), _) => doubt = Some(gap),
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
        add_evidence(log, &mut occurrence, (KernelUse::None, false), earlier.chance);
        let buffers = [earlier.ticket, later].map(|ticket| &in_flight[ticket].buffer);
        let hazard = match buffers.map(|it| it.is_stream_ordered()) {
            [true, false] => Hazard::UnsynchronizedGpuWork,
            _ => Hazard::OverlappingBuffers,
        };
        let alarm = (earlier.chance == Chance::None).then_some((hazard, transfer.site));
        if let Some((hazard, site)) = alarm
            && buffers.iter().all(|it| !it.has_status || it.span.start == earlier.span.start)
        {
            log.raise(hazard, &occurrence.record, site);
        }
        let conflict = Rc::new(RefCell::new(Undecided {
            occurrence,
            alarm,
            first_shared: earlier.span.start,
            is_harmless: false,
        }));
        for ticket in [earlier.ticket, later] {
            in_flight[ticket].has_conflict = true;
            in_flight.want_size(log, ticket);
            if in_flight[ticket].buffer.has_status {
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
        let Flying { buffer, has_conflict, .. } = flying;
        let used = outcome.and_then(|outcome| outcome.received).filter(|_| buffer.layout.is_none());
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
        receive: &Written,
    ) {
        let place = (log.site(call), receive.span);
        self.latest_abandonment =
            Some(write_interference(log, blocks, receive, Intrusion::Abandonment, place, None));
    }
}

fn decide_if_last(log: &mut Log<impl Host>, conflict: Rc<RefCell<Undecided>>) {
    if let Some(Undecided { mut occurrence, is_harmless, alarm, .. }) =
        Rc::into_inner(conflict).map(RefCell::into_inner)
    {
        if let Some((hazard, site)) = alarm.filter(|_| !is_harmless) {
            log.raise(hazard, &occurrence.record, site);
        }
        occurrence.distinguish(is_harmless);
        log.keep_example(occurrence, &FEW);
    }
}

/// The memory of `span` was freed or released. `standing` is `None` for what is ordered before that.
/// Returns each interference that it wrote, with its transfer.
pub fn memory_ended<H: Host>(
    log: &mut Log<H>,
    blocks: &mut Blocks,
    in_flight: &mut InFlight,
    call: &Call,
    (how, span): (Intrusion, Span),
    standing: impl Fn(&Log<H>, Ticket, &Flying) -> Option<Standing>,
) -> Vec<(Ticket, Kept)> {
    let (mut met, mut lost, mut written) = (Vec::new(), Vec::new(), Vec::new());
    for (ticket, flying @ Flying { buffer, record, is_lost, .. }) in in_flight.over(span) {
        let is_judged = !is_lost && buffer.channel != Channel::Local;
        let Some(standing) = is_judged.then(|| standing(log, ticket, flying)).flatten() else {
            continue;
        };
        // Of a buffer whose parts are not known, only the first byte is sure.
        let has_first_byte = span.range().contains(&record.span.start);
        match (buffer.certainty, standing) {
            (Certainty::Exact, _) if !buffer.bytes().touches(span) => {}
            (Certainty::Unordered, _) if !has_first_byte => {}
            (_, Standing::Doubted) => log.report(&DOUBTED),
            (Certainty::Bounds(gap), _) if !has_first_byte => log.report(gap),
            _ if buffer.hold == Hold::Kernel && !has_first_byte => log.report(&PART_RELEASED),
            (_, Standing::Unordered(chance)) => {
                add_met(&mut met, record.site, ticket, span, chance);
                lost.push(ticket);
            }
        }
    }
    lost.into_iter().for_each(|ticket| in_flight[ticket].is_lost = true);
    for (_, Met { ticket, count, chance, .. }) in met {
        let (place, Flying { buffer, record, .. }) = ((log.site(call), span), &in_flight[ticket]);
        let mut occurrence = write_interference(log, blocks, record, how, place, None);
        let kernel = match (buffer.hold, buffer.direct) {
            (Hold::Kernel, true) => KernelUse::Given,
            (Hold::Kernel, false) => KernelUse::GivenAmongMany,
            _ => KernelUse::None,
        };
        add_evidence(log, &mut occurrence, (kernel, false), chance);
        log.set(&occurrence.record, REPEATS, count);
        if chance == Chance::None && !matches!(buffer.hold, Hold::Exposure | Hold::Kernel) {
            log.raise(Hazard::FreedInFlight, &occurrence.record, record.site);
        }
        written.push((ticket, occurrence.record.clone()));
        log.keep_example(occurrence, &FEW);
    }
    written
}

//! Records the uses that meet a stale holder, with all that the analyzer needs to judge them.

use pinwatch_trace::{
    Affects, Bytes, Comparison, Completion, Event, Hooks, Pinner, Refusal, Site, Span, WorkRequest,
};
use rustc_hash::FxHashMap;

use crate::host::{Call, Digest, Gap, Host, SAMPLES};
use crate::log::{FEW, Hazard, Id, Kept, Log, ONE, Occurrence};
use crate::memory::{Holder, Meeting, Memory, Noted, StaleUses, size_class, write_notes};
use crate::transfers::{Buffer, Flying, Outcome, Ticket};

/// A cache asks the driver whether a device block is still the same, so only its key accuses it.
static UNSEEN_DEVICE_KEY: Gap = Gap {
    name: "device-keys",
    affects: Affects::Detail,
    text: "device memory was released and transferred again while its old registration lived. \
           This process was not seen to use the old key, so a use is found only if a peer's trace \
           or --verify shows it",
};

/// No known stack copies a larger message.
const LARGEST_COPIED: u64 = 128 << 10;

type Digests = [Option<Digest>; SAMPLES];

struct Open {
    ticket: Ticket,
    occurrence: Occurrence,
    stale: Vec<Id>,
    /// Whether every cache hears the releases that it met.
    is_ordinary: bool,
    /// The holder whose witness has the old pages, and what it showed beforehand.
    sampled: Option<(Id, Digests)>,
}

#[derive(Default)]
pub struct StaleUseCheck {
    uses: StaleUses,
    /// By the sequence number of the transfer's record.
    open: FxHashMap<Id, Open>,
}

impl StaleUseCheck {
    /// For a transfer that has a record of its own.
    pub fn begin(
        &mut self,
        log: &mut Log<impl Host>,
        memory: &Memory,
        (ticket, buffer, record): (Ticket, &Buffer, &Kept),
        block: Option<&Kept>,
        meeting: &Meeting,
    ) {
        let (holders, page) = (&memory.holders, log.options.page);
        let Buffer { access, direct, largest_message, span, .. } = *buffer;
        // Whether a stale key was used may be known only to the peer.
        let peer = meeting.has_stale_registration.then_some(buffer.peer);
        let mut occurrence =
            Occurrence::new(record.clone(), (access, direct, size_class(largest_message), peer));
        block.inspect(|block| occurrence.cite(block));
        let notes = self.uses.begin(holders, (record, block), buffer.bytes(), &meeting.stale, page);
        write_notes(log, &mut occurrence, notes);
        let mut stale = meeting.stale.iter().map(|&id| (id, &holders[id]));
        // A GPU driver picks a registration by the first byte.
        let is_drivers = |(_, it): &(Id, &Holder)| {
            it.is_registration_with(Pinner::GpuDriver)
                && it.span().range().contains(&span.start)
                && !memory.blocks.is_file_at(span.start)
        };
        for (_, holder) in stale.clone().filter(is_drivers) {
            raise(log, Hazard::StaleCudaRegistration, record, holder, span);
        }
        let is_ordinary =
            stale.clone().all(|(_, it)| it.pinner() == Pinner::Network && it.is_ordinary());
        // The oldest witness is the one that was there when the stale registration was made.
        let sampled = stale.find_map(|(id, holder)| Some((id, holder.digests(span, page)?)));
        self.open.insert(
            record.seq,
            Open { ticket, occurrence, stale: meeting.stale.clone(), is_ordinary, sampled },
        );
    }

    #[inline]
    pub fn landed(
        &mut self,
        log: &mut Log<impl Host>,
        memory: &mut Memory,
        (ticket, flying): (Ticket, &Flying),
        outcome: Outcome,
    ) {
        if !self.open.is_empty()
            && self.open.get(&flying.record.seq).is_some_and(|open| open.ticket == ticket)
            && let Some(open) = self.open.remove(&flying.record.seq)
        {
            self.close(log, memory, open, &flying.buffer, outcome);
        }
    }

    fn close(
        &mut self,
        log: &mut Log<impl Host>,
        memory: &mut Memory,
        open: Open,
        buffer: &Buffer,
        outcome: Outcome,
    ) {
        let Open { mut occurrence, stale, is_ordinary, sampled, .. } = open;
        let (subject, span, page) = (occurrence.record.clone(), buffer.span, log.options.page);
        let samples = sampled
            .and_then(|(id, before)| Some((before, memory.holders.get(id)?.digests(span, page)?)));
        let completion = compare(subject.seq, outcome.error, samples);
        let record =
            log.write(Site { stack: 0, ..subject.site }, span, Event::Completion(completion));
        occurrence.attach([&record]);

        let message =
            outcome.received.map_or(buffer.largest_message, |it| it.min(buffer.largest_message));
        let moved = outcome.received.map_or(span, |bytes| Span::new(span.start, bytes));
        let mut survivors = 0;
        for holder in stale.iter().filter_map(|&id| memory.holders.get(id)) {
            // The guard may have made a repair meanwhile.
            let causes = holder.releases_under(buffer.bytes());
            occurrence.attach(causes.into_iter().flat_map(|it| holder.evidence_of(Some(it))));
            survivors += usize::from(holder.registration().is_some());
        }
        let is_reached =
            stale.iter().any(|&id| memory.holders.get(id).is_some_and(|it| it.has_lost(moved)));
        let is_stale_on_device = |it: &Holder| it.is_on_device && it.has_lost(moved);
        let is_unjudged = buffer.direct
            && stale.iter().filter_map(|&id| memory.holders.get(id)).any(is_stale_on_device)
            && !self.uses.has_used_key(subject.seq);
        let is_renewed = self.uses.end(subject.seq, moved.inner_pages(page));
        if is_unjudged && !is_renewed {
            log.report(&UNSEEN_DEVICE_KEY);
        }
        let Completion { error, comparison, wrote_old_pages, wrote_new_pages, .. } = completion;
        let is_in_place = buffer.direct && !is_renewed && comparison != Comparison::Same;
        if is_in_place && (wrote_old_pages || message > LARGEST_COPIED && !wrote_new_pages) {
            let holders = stale.iter().filter_map(|&id| memory.holders.get(id));
            for holder in holders.filter(|it| is_unheard(it)) {
                raise(log, Hazard::StaleRegistration, &subject, holder, moved);
            }
        }
        occurrence.distinguish((error, comparison, wrote_old_pages, wrote_new_pages));
        occurrence.distinguish((survivors, is_renewed, is_reached, size_class(message)));
        log.keep_example(occurrence, if is_ordinary && survivors == 0 { &ONE } else { &FEW });

        for id in stale {
            memory.holders.supersede(id, span, message, page);
            memory.forget_if_ordinary(log, id);
            // A repeat of a short receive may get a longer message, and so needs its own record.
            if let Some(holder) =
                memory.holders.get_mut(id).filter(|_| message < buffer.largest_message)
            {
                holder.version += 1;
            }
        }
    }

    pub fn registered(&mut self, log: &mut Log<impl Host>, holder: &Holder) {
        let notes = self.uses.registered(holder);
        self.add_notes(log, notes);
    }

    /// A work request for `span` names the key of a `registration` that has lost some of it.
    pub fn stale_key_posted(
        &mut self,
        log: &mut Log<impl Host>,
        memory: &mut Memory,
        call: &Call,
        registration: Id,
        span: Span,
        request: WorkRequest,
    ) {
        let subjects = self.uses.key_used(registration, span);
        if subjects.as_ref().is_some_and(|it| it.is_empty()) {
            return;
        }
        let (block, site) = (memory.blocks.record_around(log, span), log.site(call));
        let record = log.write(site, span, Event::WorkRequest(request));
        if !memory.blocks.is_file_at(span.start) {
            raise(log, Hazard::StaleRegistration, &record, &memory.holders[registration], span);
        }
        match subjects {
            Some(subjects) => self.add_notes(
                log,
                subjects.into_iter().map(|it| Noted::stale_key(it, &record, registration)),
            ),
            None => {
                let notes =
                    Noted::of_lone_request(&memory.holders[registration], &record, block.as_ref());
                keep_story(log, record, block, notes);
            }
        }
    }

    fn add_notes(&mut self, log: &mut Log<impl Host>, notes: impl IntoIterator<Item = Noted>) {
        for noted in notes {
            if let Some(open) = self.open.get_mut(&noted.subject) {
                write_notes(log, &mut open.occurrence, [noted]);
            }
        }
    }
}

/// A GPU driver would not register `span`, because it overlaps a registration.
pub fn refused(log: &mut Log<impl Host>, memory: &mut Memory, call: &Call, span: Span, error: i32) {
    if memory.holders.over(span).any(|(_, holder)| holder.is_left_behind()) {
        let (block, site) = (memory.blocks.record_around(log, span), log.site(call));
        let record = log.write(site, span, Event::Refusal(Refusal { error }));
        let notes = Noted::of_refusal(&memory.holders, &record, block.as_ref());
        keep_story(log, record, block, notes);
    }
}

/// Whether it is a registration of host memory whose cache may know nothing of its loss.
fn is_unheard(holder: &Holder) -> bool {
    holder.is_registration_with(Pinner::Network)
        && !holder.is_on_device
        && !holder.is_ordinary()
        && ![Hooks::OpenMpi, Hooks::Ucx].iter().any(|&hooks| holder.was_heard_by(hooks))
}

fn raise(log: &mut Log<impl Host>, hazard: Hazard, usage: &Kept, holder: &Holder, span: Span) {
    if let Some(release) = holder.releases_under(Bytes { span, runs: None }).first() {
        log.raise(hazard, usage, release.site);
    }
}

fn keep_story(log: &mut Log<impl Host>, record: Kept, block: Option<Kept>, notes: Vec<Noted>) {
    let mut occurrence = Occurrence::new(record, ());
    occurrence.attach(&block);
    write_notes(log, &mut occurrence, notes);
    log.keep_example(occurrence, &FEW);
}

/// What a witness's samples from before and after a transfer say about where its bytes went.
fn compare(transfer: Id, error: i32, samples: Option<(Digests, Digests)>) -> Completion {
    let pairs = samples.into_iter().flat_map(|(before, after)| before.into_iter().zip(after));
    let pairs: Vec<(Digest, Digest)> =
        pairs.filter_map(|(before, after)| before.zip(after)).collect();
    Completion {
        transfer,
        error,
        comparison: match pairs.iter().any(|(_, after)| after.old != after.new) {
            true => Comparison::Differs,
            false if pairs.is_empty() => Comparison::NotSampled,
            false => Comparison::Same,
        },
        wrote_old_pages: pairs.iter().any(|(before, after)| before.old != after.old),
        wrote_new_pages: pairs.iter().any(|(before, after)| before.new != after.new),
    }
}

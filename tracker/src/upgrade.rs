//! Gives a trace with no links, as version 1 wrote them, the notes that the tracker writes today.
//! Its records are fed through the same model that a running process has.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Affects, Allocation, Bytes, Catalog, Channel, Event, Gap, Interference,
    Note, Pinner, Record, Registration, Site, Span, Trace, Transfer, WorkRequest, facts,
};

use crate::log::{Id, Kept, Table};
use crate::memory::{Holders, Noted, Owner, Registered, StaleUses, Use};

/// With the next, bounds the time for a trace in which everything overlaps everything.
const STEPS_PER_RECORD: u64 = 64;
const SPARE_STEPS: u64 = 64 << 20;
/// A note takes this many steps' worth of time and memory.
const STEPS_PER_NOTE: u64 = 256;

const CUT_SHORT: &str = "too many buffers and registrations overlap to judge them all";

#[derive(Default)]
struct Replay {
    page: u64,
    /// With the time of each allocation.
    blocks: Table<(u64, Kept)>,
    holders: Holders,
    uses: StaleUses,
    /// When each block and registration ends.
    ends: BinaryHeap<Reverse<(u64, Id)>>,
    /// The stale holders that each open transfer has met, and the size of its largest message.
    open: rustc_hash::FxHashMap<Id, (Vec<Id>, u64)>,
    notes: Vec<Record<Note>>,
    steps: u64,
}

/// Does nothing to a trace that has its links.
pub fn add_links(trace: &mut Trace) {
    if trace.catalog.fact(facts::LINKED).is_some() {
        return;
    }
    trace.catalog.facts.insert(facts::LINKED.into(), String::new());
    let mut replay = Replay { page: trace.page_size(), ..Replay::default() };
    let allowance = SPARE_STEPS + STEPS_PER_RECORD * trace.records.len() as u64;
    let is_whole = (0..trace.records.len()).all(|at| {
        let (earlier, later) = trace.records.split_at_mut(at);
        replay.apply(&trace.catalog, earlier, &mut later[0]);
        replay.steps <= allowance
    });
    trace.notes.append(&mut replay.notes);
    if !is_whole {
        let (name, note) = ("upgrade", Note::Gap(Gap { affects: Affects::Verdicts }));
        let site = Site { call: u16::MAX, stack: 0 };
        trace.catalog.calls.insert(site.call, name.into());
        trace.catalog.facts.insert([facts::GAP, name].concat(), CUT_SHORT.into());
        trace.notes.push(Record { site, ..Record::new(u64::MAX, note, Span::default()) });
    }
}

fn find(records: &[Record], seq: u64) -> Option<&Record> {
    records.binary_search_by_key(&seq, |record| record.seq).ok().map(|at| &records[at])
}

impl Replay {
    fn apply(&mut self, catalog: &Catalog, earlier: &[Record], record: &mut Record) {
        while let Some(&Reverse((_, id))) = self.ends.peek().filter(|it| it.0.0 < record.seq) {
            self.ends.pop();
            self.blocks.remove(id);
            self.holders.remove(id);
        }
        let span = record.span;
        let is_small = matches!(record.event, Event::Transfer(it) if !it.suspect && it.largest_message <= ALWAYS_COPIED_BYTES);
        // Only a damaged trace gives two records one number, and the tables need each id once.
        let is_repeated = earlier.last().is_some_and(|it| it.seq >= record.seq);
        if is_small || span.is_empty() || is_repeated {
            return;
        }
        let kept = Kept::stored(record);
        self.steps += self.holders.over(span).count() as u64;
        match record.event {
            Event::Allocation(_) => {
                self.blocks.insert(record.seq, span, (record.time, kept));
                self.ends
                    .extend(record.get(Allocation::ENDED).map(|end| Reverse((end, record.seq))));
            }
            Event::Registration(event) => self.register(record, event, kept),
            Event::Free(free) => {
                for id in self
                    .holders
                    .ids(span, |it| it.is_left_by_free() && it.record.seq <= free.cutoff)
                {
                    self.holders[id].free = Some(kept.clone());
                    self.link_if_left_behind(id, &kept);
                }
            }
            Event::Release(release) => {
                for id in self.holders.changed_by(span, &release) {
                    let is_first = !self.holders[id].has_lost_pages();
                    self.holders.note_release(id, &kept, &release);
                    is_first.then(|| self.link_if_left_behind(id, &kept));
                }
            }
            Event::Heard(heard) => {
                for id in self.holders.unheard_by(heard.hooks, span) {
                    self.holders[id].note_heard(&kept, heard.hooks);
                }
            }
            Event::Transfer(transfer) => self.transfer(catalog, record, transfer, kept),
            Event::Completion(completion) => self.complete(earlier, completion.transfer),
            Event::WorkRequest(request) => self.post(record, request, kept),
            Event::Refusal(_) => {
                let block = self.block_around(span);
                self.add(record.seq, Noted::of_refusal(&self.holders, &kept, block.as_ref()));
            }
            Event::Repair(repair) => {
                let holder = self.holders.get(repair.registration);
                self.add(
                    record.seq,
                    holder.map(|it| Noted::of_repair(it, &kept)).unwrap_or_default(),
                );
            }
            Event::Interference(it) => {
                let block = find(earlier, it.transfer).and_then(|it| self.block_around(it.span));
                record.set(Interference::BLOCK, block.map(|block| block.seq));
            }
            _ => {}
        }
    }

    fn register(&mut self, record: &Record, event: Registration, kept: Kept) {
        let registered = Registered::new(event, record.seq, Owner::Program);
        let block = self.block_around(record.span);
        self.holders.register(kept, registered, block);
        self.ends.extend(record.get(Registration::ENDED).map(|end| Reverse((end, record.seq))));
        let notes = self.uses.registered(&self.holders[record.seq]);
        self.add(record.seq, notes);
    }

    fn transfer(&mut self, catalog: &Catalog, record: &Record, transfer: Transfer, kept: Kept) {
        let Some(pinner) = transfer.channel.pinner() else { return };
        let runs = catalog.layouts.get(&{ transfer.layout }).map(Vec::as_slice);
        let (bytes, message) = (Bytes { span: record.span, runs }, transfer.largest_message);
        let is_in_place = transfer.channel == Channel::Network && transfer.direct;
        let in_place = Some(message).filter(|_| is_in_place && message > ALWAYS_COPIED_BYTES);
        let parts: usize =
            self.holders.over(record.span).map(|(_, it)| it.lost_parts_in(record.span)).sum();
        self.steps +=
            (parts as u64).saturating_mul(runs.map_or(1, |runs| runs.len() as u64 / 16 + 1));
        let meeting = self.holders.meet(&Use { bytes, pinner, in_place, by: None });
        let needs_home =
            in_place.is_some_and(|it| self.holders.home_of(record.span, it, self.page) == 0);
        let block =
            (needs_home || transfer.suspect).then(|| self.block_around(record.span)).flatten();
        if transfer.suspect && record.get(WEIGHT) > 0 {
            let notes = self.uses.begin(
                &self.holders,
                (&kept, block.as_ref()),
                bytes,
                &meeting.stale,
                self.page,
            );
            self.add(record.seq, notes);
            self.open.insert(record.seq, (meeting.stale, message));
        } else {
            // The recorder had judged this one already, or had forgotten those buffers.
            meeting
                .stale
                .iter()
                .for_each(|&id| self.holders.supersede(id, record.span, message, self.page));
        }
        if needs_home {
            self.holders.add_buffer(kept, message, block, self.page);
        }
    }

    fn complete(&mut self, earlier: &[Record], transfer: Id) {
        self.uses.end(transfer, Span::default());
        if let Some(((stale, largest), record)) =
            self.open.remove(&transfer).zip(find(earlier, transfer))
        {
            let message = record.get(Transfer::RECEIVED).map_or(largest, |it| it.min(largest));
            stale
                .into_iter()
                .for_each(|id| self.holders.supersede(id, record.span, message, self.page));
        }
    }

    fn post(&mut self, record: &Record, request: WorkRequest, kept: Kept) {
        let Some(id) = self.holders.with_stale_key(0, request.local_key, record.span) else {
            return;
        };
        self.steps += (self.open.len() + self.holders[id].lost_parts_in(record.span)) as u64;
        let notes = match self.uses.key_used(id, record.span) {
            Some(subjects) => {
                subjects.into_iter().map(|it| Noted::stale_key(it, &kept, id)).collect()
            }
            // The one that was written for its stale key has a stack.
            None if record.site.stack == 0 => Vec::new(),
            None => {
                let block = self.block_around(record.span);
                Noted::of_lone_request(&self.holders[id], &kept, block.as_ref())
            }
        };
        self.add(record.seq, notes);
    }

    fn link_if_left_behind(&mut self, id: Id, cause: &Kept) {
        let holder = &self.holders[id];
        if holder.is_registration_with(Pinner::GpuDriver) {
            let link = Note::Link(holder.link(None, None, Some(cause)));
            self.notes.push(Record::new(cause.seq, link, holder.span()));
        }
    }

    /// The youngest block around the middle of `span`: its ends may be rounded to pages.
    fn block_around(&mut self, span: Span) -> Option<Kept> {
        let around = self
            .blocks
            .over(Span::new(span.start + span.len() / 2, 1))
            .inspect(|_| self.steps += 1);
        around.max_by_key(|&(id, &(time, _))| (time, id)).map(|(_, (_, block))| block.clone())
    }

    fn add(&mut self, seq: u64, notes: Vec<Noted>) {
        self.steps += STEPS_PER_NOTE * notes.len() as u64;
        self.notes.extend(notes.into_iter().map(|it| Record::new(seq, it.note, Span::default())));
    }
}

//! Walks through a trace's records once, keeping only what is alive.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{ALWAYS_COPIED_BYTES, Channel, Event, Pinner, Record, Span, Trace, Transfer};
use rustc_hash::{FxHashMap, FxHashSet};

use super::gpu::is_library_work;
use super::holder::end_of;
use super::live::{Id, Live};
use super::{Conflict, History, Holder, Repaired, Use};

/// The recorder writes no more than this for one holder.
const MAX_RELEASES: usize = 128;
/// How many earlier buffers one transfer may overlap, as in the recorder. The smallest go first.
const MAX_OVERLAPPING: usize = 8;
/// With the next, bounds the time for a trace in which everything overlaps everything.
const VISITS_PER_RECORD: u64 = 64;
const SPARE_VISITS: u64 = 4 << 20;

#[derive(Default)]
pub struct Replay<'t> {
    blocks: Live<&'t Record>,
    holders: Live<Holder<'t>>,
    buffers: Live<Holder<'t>>,
    open: Live<Use<'t>>,
    open_by_seq: FxHashMap<u64, Id>,
    registrations_seen: FxHashSet<(u32, bool)>,
    history: History<'t>,
}

impl<'t> Replay<'t> {
    pub fn run(trace: &'t Trace) -> History<'t> {
        let mut replay = Self::default();
        replay.history.records = &trace.records;
        let allowance = SPARE_VISITS + VISITS_PER_RECORD * trace.records.len() as u64;
        for (id, record) in trace.records.iter().enumerate() {
            replay.expire(record.seq);
            replay.apply(trace, id, record);
            let Self { blocks, holders, buffers, open, .. } = &replay;
            if blocks.visits + holders.visits + buffers.visits + open.visits > allowance {
                replay.history.is_cut_short = true;
                break;
            }
        }
        let Self { holders, open, mut history, .. } = replay;
        history.uses.extend(open.into_items());
        history.uses.sort_by_key(|usage| usage.record.seq);
        history.dangling.extend(holders.into_items().filter(is_dangling));
        history
    }

    #[inline]
    fn expire(&mut self, seq: u64) {
        while self.blocks.take_ended(seq).is_some() {}
        while let Some(holder) = self.holders.take_ended(seq) {
            self.history.dangling.extend(Some(holder).filter(is_dangling));
        }
    }

    fn apply(&mut self, trace: &'t Trace, id: Id, record: &'t Record) {
        let span = record.span;
        match record.event {
            Event::Allocation(_) => self.blocks.insert(id, span, end_of(record), record),
            Event::Free(free) => self.holders.change_at(span, |holder| {
                if holder.record.seq <= free.cutoff {
                    holder.free.get_or_insert(record);
                }
            }),
            Event::Registration(registration) => {
                if registration.pinner == Pinner::Network {
                    self.note_network_registration(record);
                }
                self.open.change_at(span, |usage| usage.fresh.push(record));
                let holder = Holder::new(record, self.block_of(span));
                // An on-demand registration follows the page tables, so nothing makes it stale.
                if !registration.on_demand {
                    self.holders.insert(id, span, end_of(record), holder);
                }
            }
            Event::Release(release) => self.change_holders(span, |holder| {
                if holder.record.seq <= release.cutoff && holder.releases.len() < MAX_RELEASES {
                    holder.releases.push(record);
                }
            }),
            Event::Heard(heard) => {
                let tell = |holder: &mut Holder| {
                    if holder.record.span.overlaps(span) && !holder.heard.contains(&heard.hooks) {
                        holder.heard.push(heard.hooks);
                    }
                };
                self.change_holders(span, tell);
            }
            Event::Transfer(transfer) => self.begin_transfer(trace, id, record, transfer),
            Event::Completion(completion) => {
                let open = self.open_by_seq.remove(&{ completion.transfer });
                if let Some(usage) = open.and_then(|id| self.open.remove(id)) {
                    self.history.uses.push(Use { completion: Some(record), ..usage });
                }
            }
            Event::WorkRequest(request) => {
                self.history.posted_keys.insert(request.local_key);
                self.note_work_request(record);
            }
            Event::Refusal(_) => {
                let usage = self.begin_use(record, Some(Pinner::GpuDriver));
                self.history.uses.extend(usage);
            }
            Event::Interference(it) => {
                let is_by_library =
                    |seq| self.history.transfer(seq).is_some_and(|it| is_library_work(trace, it));
                if let Some(in_flight) = self.history.transfer(it.transfer)
                    && !is_by_library(it.transfer)
                    && !is_by_library(it.other)
                {
                    let (intruder, allocation) =
                        (self.history.transfer(it.other), self.block_of(in_flight.0.span));
                    self.history.conflicts.push(Conflict {
                        record,
                        how: it.how,
                        in_flight,
                        intruder,
                        allocation,
                    });
                }
            }
            Event::Repair(repair) => {
                let holder =
                    self.holders.at(span).find(|it| it.record.seq == { repair.registration });
                if let Some(holder) = holder.cloned() {
                    self.holders.visits += holder.releases.len() as u64;
                    let (causes, place) = (holder.releases.iter(), self.history.repairs.len());
                    let causes = causes.chain([&holder.record]).map(|record| (record.seq, place));
                    self.history.repair_positions.extend(causes);
                    self.history.repairs.push(Repaired { record, repair, holder });
                }
            }
            // A registration's own record says when it ended, and the others need no context.
            Event::Deregistration(_)
            | Event::Message(_)
            | Event::Traffic(_)
            | Event::Denial(_)
            | Event::Fork(_)
            | Event::Stray(_)
            | Event::Rejection(_)
            | Event::Holdings(_)
            | Event::Waits(_)
            | Event::Export(_)
            | Event::Import(_)
            | Event::ImportUse(_)
            | Event::Account(_)
            | Event::Level(_)
            | Event::Growth(_) => {}
        }
    }

    fn change_holders(&mut self, span: Span, change: impl Fn(&mut Holder<'t>)) {
        self.holders.change_at(span, &change);
        self.buffers.change_at(span, &change);
    }

    /// The youngest block around the middle of `span`: its ends may be rounded to pages.
    fn block_of(&mut self, span: Span) -> Option<&'t Record> {
        let middle = Span::new(span.start + span.len() / 2, 1);
        self.blocks.at(middle).copied().max_by_key(|block| block.time)
    }

    fn note_network_registration(&mut self, record: &'t Record) {
        self.history.first_registration.get_or_insert(record);
        let mut last_use = 0;
        self.buffers.change_at(record.span, |buffer| {
            buffer.was_registered |= buffer.releases.is_empty();
            last_use = last_use.max(buffer.last_use);
        });
        let outlasted = end_of(record) > last_use;
        if (record.seq..u64::MAX).contains(&last_use)
            && self.registrations_seen.insert((record.site.stack, outlasted))
        {
            self.history.buffer_registrations.push((record, outlasted));
        }
    }

    fn note_work_request(&mut self, record: &'t Record) {
        let mut is_explained = false;
        self.open.change_at(record.span, |usage| {
            usage.work_requests.push(record);
            is_explained = true;
        });
        // Only a request with a stale key is given a stack.
        if !is_explained && record.site.stack != 0 {
            let usage = self.begin_use(record, Some(Pinner::Network));
            self.history
                .uses
                .extend(usage.map(|usage| Use { work_requests: vec![record], ..usage }));
        }
    }

    fn begin_transfer(&mut self, trace: &'t Trace, id: Id, record: &'t Record, transfer: Transfer) {
        if transfer.suspect
            && let Some(mut usage) = self.begin_use(record, transfer.channel.pinner())
        {
            usage.layout = trace.catalog.layouts.get(&{ transfer.layout }).map(Vec::as_slice);
            self.open.insert(id, record.span, u64::MAX, usage);
            self.open_by_seq.insert(record.seq, id);
        }
        if transfer.channel == Channel::Network
            && transfer.direct
            && transfer.largest_message > ALWAYS_COPIED_BYTES
        {
            self.note_buffer(id, record);
        }
    }

    /// `None` if the use meets nothing that has ended, or another record stands for it.
    fn begin_use(&mut self, record: &'t Record, pinner: Option<Pinner>) -> Option<Use<'t>> {
        let (span, pinner) = (record.span, pinner.filter(|_| record.get(WEIGHT) > 0)?);
        let (mut stale, mut fresh) = (Vec::new(), Vec::new());
        for holder in self.holders.at(span) {
            if holder.registration().is_some_and(|it| it.pinner == pinner) {
                match holder.release_of(span).is_some() || is_dangling(holder) {
                    true => stale.push(holder.clone()),
                    false => fresh.push(holder.record),
                }
            }
        }
        let is_earlier =
            |buffer: &&Holder| pinner == Pinner::Network && buffer.release_of(span).is_some();
        let earlier_buffers: Vec<_> = self.buffers.at(span).filter(is_earlier).cloned().collect();
        // Copies cost memory, so each of their words counts as a visit.
        let words = |holder: &Holder| (size_of::<Holder>() / 8 + holder.releases.len()) as u64;
        self.holders.visits += stale.iter().chain(&earlier_buffers).map(words).sum::<u64>();
        (!stale.is_empty() || !earlier_buffers.is_empty()).then(|| Use {
            record,
            allocation: self.block_of(span),
            stale,
            earlier_buffers,
            fresh,
            work_requests: Vec::new(),
            completion: None,
            layout: None,
        })
    }

    /// Counts the transfer towards the buffer that holds it with today's pages, or begins one.
    fn note_buffer(&mut self, id: Id, record: &'t Record) {
        let (span, latest) = (record.span, record.get(Transfer::LATEST).unwrap_or(0));
        let last_use = if record.unfinished() > 0 { u64::MAX } else { latest };
        let mut others = self.buffers.ids(span);
        for &other in others.iter().rev() {
            let buffer = self.buffers.get_mut(other);
            if buffer.record.span.contains(span) && buffer.release_of(span).is_none() {
                buffer.last_use = buffer.last_use.max(last_use);
                return;
            }
        }
        others.retain(|&other| {
            let is_covered = span.contains(self.buffers.get_mut(other).record.span);
            !(is_covered && self.buffers.remove(other).is_some())
        });
        others.sort_by_cached_key(|&other| {
            std::cmp::Reverse(self.buffers.get_mut(other).record.span.len())
        });
        others.into_iter().skip(MAX_OVERLAPPING).for_each(|other| drop(self.buffers.remove(other)));

        let is_network =
            |holder: &Holder| holder.registration().is_some_and(|it| it.pinner == Pinner::Network);
        let was_registered = self.holders.at(span).any(is_network);
        let buffer =
            Holder { was_registered, last_use, ..Holder::new(record, self.block_of(span)) };
        self.buffers.insert(id, span, u64::MAX, buffer);
    }
}

fn is_dangling(holder: &Holder) -> bool {
    holder.registration().is_some_and(|it| it.pinner == Pinner::GpuDriver)
        && (holder.free.is_some() || !holder.releases.is_empty())
}

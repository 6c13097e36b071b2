//! Begins and finishes transfers.

use arrayvec::ArrayVec;
use pinwatch_trace::{Access, Channel, Event, Hold, Intrusion, Site, Span, Tally, Transfer};

use super::Recorder;
use super::buffer::{Buffer, Caller, Outcome};
use super::folds::{FoldId, FoldKey};
use super::log::Written;
use super::watches::History;
use crate::thread::Thread;
use crate::{checksum, options};

pub type Tickets = ArrayVec<Ticket, 3>;

/// A transfer that has begun. It keeps its fold, and so its record, until it is finished.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub(super) fold: FoldId,
    /// Of the bytes at the start, under `--verify`. Zero for none.
    checksum: u32,
    /// It is the suspect transfer whose story the fold's record begins.
    has_episode: bool,
    pub wants_size: bool,
}

impl Ticket {
    pub(super) fn plain(fold: FoldId) -> Self {
        Self { fold, checksum: 0, has_episode: false, wants_size: false }
    }
}

impl Recorder {
    #[inline]
    pub fn begin_transfers(&mut self, caller: Caller, buffers: &[Buffer]) -> Tickets {
        buffers.iter().filter_map(|buffer| self.begin(caller, buffer)).collect()
    }

    #[inline]
    pub fn finish_transfers(&mut self, tickets: &[Ticket], outcome: Outcome) {
        for &ticket in tickets {
            self.land(ticket, outcome);
            self.count_finished(ticket);
        }
    }

    /// The first half of finishing: the buffer is the program's again.
    #[inline]
    pub(super) fn land(&mut self, ticket: Ticket, outcome: Outcome) {
        let fold = &mut self.folds[ticket.fold];
        fold.in_flight -= 1;
        if fold.in_flight == 0 {
            self.flight.of_mpi -= usize::from(fold.buffer.channel != Channel::Gpu);
            self.flight.leave(fold.buffer.span, ticket.fold);
        }
        if outcome.received.is_some() || ticket.has_episode || options::verifies() {
            self.examine_landed(ticket, outcome);
        }
    }

    /// The second half: the program has asked for the completion.
    #[inline]
    pub(super) fn count_finished(&mut self, ticket: Ticket) {
        let (slot, seq) = (self.folds[ticket.fold].slot, self.log.next_seq());
        self.log.ring.add_tally(slot, Tally::Finished, 1);
        self.log.ring.set_tally(slot, Tally::Last, seq);
        self.folds.release(&mut self.log, ticket.fold);
    }

    /// Finishes transfers whose end was not seen, so that nothing is concluded from their bytes.
    pub(super) fn abandon_transfers(&mut self, tickets: &[Ticket]) {
        for &ticket in tickets {
            if !self.arrivals.is_empty() {
                self.end_arrival(ticket.fold);
            }
            self.finish_transfers(&[Ticket { checksum: 0, ..ticket }], Outcome::default());
        }
    }

    #[inline(never)]
    fn examine_landed(&mut self, ticket: Ticket, outcome: Outcome) {
        let was_written_twice = self.end_arrival(ticket.fold);
        let fold = &self.folds[ticket.fold];
        let (slot, seq, span) = (fold.slot, fold.seq, fold.buffer.span);
        let received = outcome.received.filter(|_| fold.buffer.has_status);
        if let Some(bytes) = received {
            let most = self.log.ring.tally(slot, Tally::Received).max(bytes + 1);
            self.log.ring.set_tally(slot, Tally::Received, most);
        }
        let has_changed =
            || ticket.checksum != 0 && ![0, ticket.checksum].contains(&self.checksum(ticket.fold));
        // An overlapping receive explains a change already.
        if !fold.is_lost && !fold.has_clashed && (was_written_twice || has_changed()) {
            let call = Thread::current().mpi_call.get().map_or(self.gpu.waiter, |call| call.name);
            let site = self.log.here(call);
            self.interfere(ticket.fold, Intrusion::Write, None, span, site);
        }
        if ticket.has_episode {
            self.close_episode(seq, Outcome { received, ..outcome });
        }
    }

    #[inline]
    pub(super) fn begin(&mut self, caller: Caller, buffer: &Buffer) -> Option<Ticket> {
        if buffer.may_be_pinned() {
            return self.begin_pinnable(caller, buffer);
        }
        self.note_transferred(buffer.span);
        let key = FoldKey::new(caller, buffer, self.log.position(caller.return_address));
        if let Some(id) = self.folds.find(&key) {
            return Some(self.repeat(id));
        }
        let (site, event) = (self.log.here(caller.name), self.transfer_event(buffer, false));
        let record = self.log.write_at(0, site, buffer.span, event);
        let ticket = self.first(buffer, site, record)?;
        self.folds.publish(&mut self.log, key, ticket.fold);
        Some(ticket)
    }

    pub(super) fn begin_pinnable(&mut self, caller: Caller, buffer: &Buffer) -> Option<Ticket> {
        let span = buffer.span;
        self.note_transferred(span);
        self.examine_witnesses_if_due(span, |log| log.here(caller.name));
        let stale: Vec<_> = self.holders.stale(buffer.channel.pinner()?, span).collect();
        let history = |recorder: &Self| {
            if buffer.is_watched() { recorder.watches.history(span) } else { History::default() }
        };
        let mut now = history(self);
        let (position, is_foldable) = (self.log.position(caller.return_address), stale.is_empty());
        let key = |history: u64| FoldKey::new(caller, buffer, history ^ position);

        let mut ticket = if let Some(id) = self.folds.find(&key(now.digest)).filter(|_| is_foldable)
        {
            self.repeat(id)
        } else {
            let (site, suspect) = (self.log.here(caller.name), now.has_releases || !is_foldable);
            let (allocation, event) =
                (self.allocation_record(span), self.transfer_event(buffer, suspect));
            let record = self.log.write_at(crate::sys::now(), site, span, event);
            let ticket = Ticket { has_episode: suspect, ..self.first(buffer, site, record)? };
            if suspect {
                self.open_episode(buffer, site, record, allocation, stale);
            }
            if buffer.is_watched() && now.home.is_none() {
                self.watch_transfer(span, site, record, allocation);
                now = history(self);
            }
            if is_foldable {
                self.folds.publish(&mut self.log, key(now.digest), ticket.fold);
            }
            ticket
        };
        ticket.wants_size = buffer.has_status;
        now.home.inspect(|&home| self.keep_sampling(home, self.folds[ticket.fold].site));
        self.check_forked_children(buffer, ticket.fold);
        Some(ticket)
    }

    pub(super) fn first(&mut self, buffer: &Buffer, site: Site, record: Written) -> Option<Ticket> {
        let Some(slot) = record.slot else {
            // The ring is full, perhaps of nothing but folds.
            self.folds.start_afresh(&mut self.log);
            return None;
        };
        let id = self.folds.create(&mut self.log, buffer, site, record.seq, slot);
        self.check_against_itself(id);
        self.check_against_gpu_blocks(id);
        self.sweep_starts_if_due();
        Some(self.take_off(id))
    }

    #[inline]
    pub(super) fn repeat(&mut self, id: FoldId) -> Ticket {
        self.folds.retain(id);
        self.log.ring.add_tally(self.folds[id].slot, Tally::Started, 1);
        self.take_off(id)
    }

    #[inline]
    fn take_off(&mut self, id: FoldId) -> Ticket {
        let fold = &self.folds[id];
        let may_have_rivals = fold.buffer.channel != Channel::Gpu || self.flight.of_mpi > 0;
        if may_have_rivals
            && (self.flight.has_young_over(fold.buffer.span) || fold.clear_at != self.flight.epoch)
        {
            self.meet_rivals(id);
        }
        let seq = self.log.next_seq();
        self.put_in_flight(id, seq);
        let fold = &self.folds[id];
        self.log.ring.set_tally(fold.slot, Tally::Last, seq);
        let wants_size = fold.has_clashed & fold.buffer.has_status;
        let mut checksum = 0;
        if options::verifies() {
            self.await_arrival(id);
            checksum = self.checksum(id);
        }
        Ticket { checksum, wants_size, ..Ticket::plain(id) }
    }

    #[inline]
    pub(super) fn put_in_flight(&mut self, id: FoldId, since: u64) {
        let fold = &mut self.folds[id];
        fold.is_lost = false;
        fold.in_flight += 1;
        if fold.in_flight == 1 {
            fold.since = since;
            self.flight.of_mpi += usize::from(fold.buffer.channel != Channel::Gpu);
            self.starts.mark(&fold.buffer);
            if self.flight.enter(fold.buffer.span, id) {
                self.folds.forget_shortcuts();
            }
        }
    }

    /// Zero where the bytes may change in flight, or cannot be read.
    #[cold]
    fn checksum(&self, id: FoldId) -> u32 {
        let buffer = &self.folds[id].buffer;
        let must_stay = buffer.access == Access::Read
            && buffer.is_exclusive()
            && !matches!(buffer.hold, Hold::Call | Hold::Partitioned);
        let sum =
            (must_stay && !self.is_managed(buffer.span)).then(|| checksum::of(buffer.bytes()));
        sum.flatten().map_or(0, |sum| (sum as u32).max(1))
    }

    pub(super) fn sweep_starts_if_due(&mut self) {
        if self.starts.is_due_for_sweep() {
            let in_flight = self.flight.over(Span { start: 0, end: u64::MAX });
            self.starts.sweep(in_flight.map(|id| &self.folds[id].buffer));
            self.folds.forget_shortcuts();
        }
    }

    /// For when a datatype's handle may come to name another type.
    pub fn forget_shortcuts(&mut self) {
        self.folds.forget_shortcuts();
    }

    pub(super) fn transfer_event(&mut self, buffer: &Buffer, suspect: bool) -> Event {
        let &Buffer { channel, access, hold, direct, peer, largest_message, .. } = buffer;
        let layout = buffer.layout.as_ref().map_or(0, |runs| self.log.layout_id(runs, suspect));
        // Without its layout, nothing says that the bytes moved are the ones that were released.
        let direct = direct && (layout != 0 || buffer.layout.is_none());
        Event::Transfer(Transfer {
            channel,
            access,
            direct,
            suspect,
            peer,
            largest_message,
            layout,
            hold,
        })
    }
}

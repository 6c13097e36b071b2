//! The tracker's side of transfers and requests.

use pinwatch_trace::{Hold, Message, Site, Span};

use super::Tracker;
use crate::checks::Readback;
use crate::host::{Call, Host};
use crate::transfers::{
    Buffer, Ending, Envelope, Outcome, RequestEvent, Ticket, Tickets, Variable, count_finished,
};

impl<H: Host> Tracker<H> {
    /// To be called before the real call, which may be the one that kills the job. It fills the
    /// `tickets` in place, since a copy of them would cost more.
    #[inline(always)]
    pub fn begin_transfers(&mut self, call: &Call, buffers: &[Buffer], tickets: &mut Tickets) {
        self.checks.loans.catch_up(&self.log);
        for buffer in buffers {
            let ticket = self.begin(call, buffer, None);
            tickets.push(ticket);
            self.latest_message = ticket.since();
        }
        self.streams.forget_answers(&self.log);
    }

    #[inline]
    pub fn finish_transfers(&mut self, call: &Call, tickets: &[Ticket], outcome: Outcome) {
        for &ticket in tickets {
            self.end_transfer(call, ticket, Some(&outcome), true);
        }
    }

    /// Before a call that is to make a request for these transfers, in the variable at `place`.
    /// If this returns true, the hook need only pass the handle to [`crate::Hints::note_request`].
    #[inline(always)]
    pub fn expect_request(&mut self, place: u64, tickets: &Tickets, envelope: Envelope) -> bool {
        self.requests.expect(&self.transfers, (place, tickets, envelope))
    }

    /// Must come first in any step while [`crate::Hints::has_request`].
    #[inline(never)]
    pub fn take_request(&mut self, call: &Call) {
        let handle = self.log.hints().take_request();
        self.requests.made(&mut self.log, &mut self.transfers, handle);
        self.end_transfers(call);
    }

    /// After the call that has made the request of these transfers.
    #[inline(always)]
    pub fn request_started(
        &mut self,
        call: &Call,
        variable: Variable,
        tickets: Tickets,
        envelope: Envelope,
    ) {
        self.requests.start(&mut self.log, &mut self.transfers, call, variable, tickets, envelope);
        self.end_transfers(call);
    }

    /// `cutoff` is the sequence number from before the call: by the time that a completion is
    /// reported, another thread may have got the same handle.
    #[inline(always)]
    pub fn request_completed(
        &mut self,
        call: &Call,
        variable: Variable,
        cutoff: u64,
        outcome: Outcome,
    ) {
        let pending = self.requests.take(&mut self.log, &mut self.transfers, variable, cutoff);
        let tickets = pending.map(|it| it.finish(&mut self.log)).unwrap_or_default();
        self.end_transfers(call);
        self.finish_transfers(call, &tickets, outcome);
    }

    pub fn request(&mut self, call: &Call, event: RequestEvent) {
        let (mut is_freed, mut synchronized) = (false, None);
        match event {
            RequestEvent::Freed { handle, .. } => {
                self.request_freed(call, handle);
                is_freed = true;
            }
            RequestEvent::MadePersistent { handle, buffers, .. } => self.checks.persistent.made(
                &mut self.log,
                &self.memory.blocks,
                call,
                handle,
                buffers,
            ),
            RequestEvent::Renamed { old, new } => self.checks.persistent.renamed(old, new),
            RequestEvent::Owned { owner, ref tickets, .. }
                if tickets.iter().any(|&it| self.is_exposure(it)) =>
            {
                self.checks.windows.exposed(owner, tickets)
            }
            RequestEvent::OwnerSynchronized { owner, .. } => synchronized = Some(owner),
            _ => {}
        }
        self.requests.apply(&mut self.log, &mut self.transfers, call, event);
        for &ending in self.transfers.endings.iter().filter(|_| is_freed) {
            if let Ending::Completed(ticket, _) = ending {
                let flying = &self.transfers.in_flight[ticket];
                self.checks.loans.request_freed(&mut self.log, call, ticket, flying);
            }
        }
        self.end_transfers(call);
        if let Some(owner) = synchronized {
            self.checks.exposures.epoch_ended(&self.log, self.requests.exposed(owner));
        }
    }

    fn request_freed(&mut self, call: &Call, handle: u64) {
        self.checks.loans.catch_up(&self.log);
        self.checks.persistent.forget(&self.log, handle);
        if let Some(receive) = self.requests.active_receive(&self.transfers, handle) {
            let receive = &self.transfers.in_flight[receive].record;
            self.checks.conflicts.abandoned(&mut self.log, &mut self.memory.blocks, call, receive);
        }
    }

    fn is_exposure(&self, ticket: Ticket) -> bool {
        self.transfers.in_flight[ticket].buffer.hold == Hold::Exposure
    }

    pub fn persistent_started(&mut self, call: &Call, handle: u64) {
        if let Some(request) = self.requests.persistent(handle).cloned() {
            let name = request.name;
            self.checks.persistent.started(&mut self.log, call, handle);
            let site = Site { call: self.log.call_id(name), ..self.log.site(call) };
            let call = &Call { name, ..call.clone() }.at(site);
            let mut tickets = Tickets::default();
            self.begin_transfers(call, &request.buffers, &mut tickets);
            self.request_started(call, (handle, 0), tickets, request.envelope);
        }
    }

    /// The memory that a persistent request uses.
    pub fn spans_of_request(&self, handle: u64) -> Vec<Span> {
        self.requests
            .persistent(handle)
            .iter()
            .flat_map(|it| &*it.buffers)
            .map(|it| it.span)
            .collect()
    }

    pub fn is_persistent(&self, handle: u64) -> bool {
        self.requests.persistent(handle).is_some()
    }

    /// Whether it matters how much these transfers really receive.
    #[inline]
    pub fn wants_size(&self, tickets: &[Ticket]) -> bool {
        self.transfers.in_flight.wants_size(tickets)
    }

    pub fn request_wants_size(&self, handle: u64, cutoff: u64) -> bool {
        self.wants_size(self.requests.tickets(handle, cutoff))
    }

    /// Under `--verify`: just before a call that may complete receives, and after one that began one.
    pub fn look_at_receives(&mut self) {
        self.checks.modifications.look_at_receives(&self.log.host);
    }

    /// Under `--verify`: a point-to-point message has left or arrived.
    pub fn message(&mut self, site: Site, span: Span, message: Message) {
        self.checks.messages.add(&mut self.log, site, span, message);
    }

    /// Under `--verify`: at the end of a communication library's call, which began at `cutoff`.
    pub fn next_readback(&mut self, cutoff: u64) -> Option<Readback> {
        self.checks.kernels.poll(&mut self.log, &mut self.memory.blocks);
        self.checks.readbacks.take(&self.log.host, cutoff)
    }

    /// `copy` is where those bytes now lie on the host, if they could be read.
    pub fn read_back(&mut self, readback: Readback, copy: Option<u64>) {
        self.checks.read_back(&mut self.log, &mut self.memory.blocks, readback.ticket, copy);
    }

    #[inline(always)]
    pub(super) fn end_transfers(&mut self, call: &Call) {
        if !self.transfers.endings.is_empty() {
            self.end_listed_transfers(call);
        }
    }

    #[inline(never)]
    fn end_listed_transfers(&mut self, call: &Call) {
        for at in 0..self.transfers.endings.len() {
            match self.transfers.endings[at] {
                Ending::Completed(it, outcome) => self.end_transfer(call, it, Some(&outcome), true),
                Ending::Landed(it) => self.end_transfer(call, it, Some(&Outcome::default()), false),
                Ending::Unseen(it) => self.end_transfer(call, it, None, true),
            }
        }
        self.transfers.endings.clear();
    }

    /// `outcome` is `None` if the end was not seen. `is_counted`, unless its request is still pending.
    #[inline(never)]
    fn end_transfer(
        &mut self,
        call: &Call,
        ticket: Ticket,
        outcome: Option<&Outcome>,
        is_counted: bool,
    ) {
        let Self { log, memory, transfers, checks, .. } = self;
        let Some(flying) = transfers.in_flight.get(ticket) else { return };
        let received = outcome.and_then(|it| it.received).filter(|_| flying.buffer.has_status);
        if let Some(bytes) = received {
            transfers.note_received(log, flying, bytes);
        }
        if checks.awaits(log, flying) {
            let outcome = outcome.map(|&it| Outcome { received, ..it });
            checks.landed(log, memory, call, (ticket, flying), outcome);
        }
        if let Some(stack) = flying.stack {
            checks.loans.on_stacks.forget(log, stack);
        }
        if is_counted {
            count_finished(log, &flying.record);
        }
        transfers.in_flight.remove(log, ticket);
    }
}

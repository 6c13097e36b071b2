//! The tracker's side of transfers and requests.

use pinwatch_trace::{ALWAYS_COPIED_BYTES, Channel, Hold, MemoryKind, Message, Site, Span};

use super::Tracker;
use crate::checks::{Invalid, Readback};
use crate::host::{Call, Host};
use crate::memory::{Meeting, Owner, Use};
use crate::transfers::{
    Buffer, Ending, Key, Outcome, RequestEvent, Stream, Ticket, Tickets, count_finished,
};

impl<H: Host> Tracker<H> {
    /// To be called before the real call, which may be the one that kills the job.
    #[inline]
    pub fn begin_transfers(&mut self, call: &Call, buffers: &[Buffer]) -> Tickets {
        self.checks.loans.catch_up(&self.log);
        let mut tickets = Tickets::new();
        buffers.iter().for_each(|it| tickets.push(self.begin(call, it, None)));
        self.latest_message = tickets.last().copied();
        self.streams.forget_answers(&self.log);
        tickets
    }

    #[inline]
    pub fn finish_transfers(&mut self, call: &Call, tickets: &[Ticket], outcome: Outcome) {
        tickets
            .iter()
            .for_each(|&ticket| self.end_transfer(call, Ending::Completed(ticket, outcome)));
    }

    #[inline(always)]
    pub fn request(&mut self, call: &Call, event: RequestEvent) {
        let (mut is_freed, mut synchronized) = (false, None);
        match event {
            RequestEvent::Freed { handle, .. } => {
                self.request_freed(call, handle);
                is_freed = true;
            }
            RequestEvent::MadePersistent { handle, buffers, .. } => {
                self.checks.persistent.made(&mut self.log, call, handle, buffers)
            }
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
        if let Some((name, buffers)) = self.requests.persistent(handle) {
            self.checks.persistent.started(&mut self.log, call, handle);
            let site = Site { call: self.log.call_id(name), ..self.log.site(call) };
            let call = &Call { name, ..call.clone() }.at(site);
            let tickets = self.begin_transfers(call, &buffers);
            self.request(call, RequestEvent::Started { handle, place: 0, tickets });
        }
    }

    /// The memory that a persistent request uses.
    pub fn spans_of_request(&self, handle: u64) -> Vec<Span> {
        self.requests
            .persistent(handle)
            .iter()
            .flat_map(|(_, buffers)| buffers)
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

    /// `stream` is the one that it is about to go into, if any.
    #[inline]
    pub(super) fn begin(&mut self, call: &Call, buffer: &Buffer, stream: Option<Stream>) -> Ticket {
        self.begin_by(call, buffer, stream, None)
    }

    /// For `by`, see [`crate::Registered::serves`].
    #[inline]
    pub(super) fn begin_by(
        &mut self,
        call: &Call,
        buffer: &Buffer,
        stream: Option<Stream>,
        by: Option<Owner>,
    ) -> Ticket {
        let Self { log, memory, transfers, checks, streams, .. } = self;
        let (site, span) = (log.site(call), buffer.span);
        self.accounting.transferred(log, span);
        let block =
            memory.blocks.has_gpu_blocks().then(|| memory.blocks.gpu_at(span.start)).flatten();
        let is_librarys = matches!(buffer.channel, Channel::Network | Channel::File);
        let invalid =
            is_librarys.then(|| checks.bounds.check(log, &memory.blocks, block, buffer)).flatten();
        // No cache of host memory keeps a GPU's own, unless it is seen to register it.
        let is_on_device = block.is_some_and(|block| block.what.kind == MemoryKind::Device);
        let block = block.map(|block| block.id);
        let invalid = match invalid {
            None if is_librarys && block.is_none() => {
                Invalid::in_heap(log, &mut memory.blocks, buffer)
            }
            invalid => invalid,
        };
        // A driver's block cannot go stale for that driver.
        let may_be_pinned = buffer.may_be_pinned() || log.hints().has_stale_keys();
        let pinner =
            buffer.channel.pinner().filter(|_| may_be_pinned && (is_librarys || block.is_none()));
        if (buffer.hold, buffer.channel) == (Hold::Epoch, Channel::Network) {
            log.hints().note_one_sided();
        }
        let usage = pinner.map(|pinner| Use {
            bytes: buffer.bytes(),
            pinner,
            in_place: buffer.in_place(),
            by,
        });
        let mut meeting =
            usage.map_or_else(Meeting::default, |usage| memory.meet(log, call, usage));

        let key = |&Meeting { digest, home, .. }: &Meeting| {
            Key::new(site, buffer, (digest, home.unwrap_or(0), block.unwrap_or(0)))
        };
        let may_repeat = !meeting.has_stale_registration && invalid.is_none();
        let homeless = buffer.in_place().filter(|&it| {
            meeting.home.is_none() && !is_on_device && memory.has_room_for_buffer(log, it)
        });
        let repeated = (may_repeat && homeless.is_none())
            .then(|| transfers.repeat(log, &key(&meeting)))
            .flatten();
        let (is_new, is_suspect) = (repeated.is_none(), !meeting.stale.is_empty());
        let allocation =
            (is_new && usage.is_some()).then(|| memory.blocks.record_around(log, span)).flatten();
        let record = repeated.unwrap_or_else(|| transfers.write(log, site, buffer, is_suspect));
        let ticket = transfers.in_flight.add(log, buffer.clone(), record.clone());
        if is_new && is_suspect {
            checks.stale_uses.begin(
                log,
                memory,
                (ticket, &transfers.in_flight[ticket]),
                allocation.as_ref(),
                &meeting,
            );
        }
        if let Some(message) = homeless {
            memory.add_buffer(log, &record, message, allocation);
            meeting.home = Some(record.seq);
        }
        if is_new && may_repeat {
            transfers.remember(log, key(&meeting), &record);
        }

        if usage.is_some() && (buffer.may_be_pinned() || is_suspect) || invalid.is_some() {
            transfers.in_flight.want_size(log, ticket);
        }
        if let Some(block) = block.filter(|_| is_librarys) {
            checks.bounds.transferred(log, block, buffer, &record);
        }
        if let Some(invalid) = invalid {
            checks.bounds.record(log, ticket.since(), site, buffer, invalid, Some(&record));
        }
        checks.begun(log, (&mut memory.blocks, streams), &mut transfers.in_flight, ticket, stream);
        if is_librarys && buffer.hold != Hold::Call && !buffer.is_stream_ordered() {
            checks.loans.begun(log, ticket, &transfers.in_flight[ticket]);
        }
        if checks.forks.has_children()
            && span.len() > ALWAYS_COPIED_BYTES
            && buffer.channel == Channel::Network
        {
            checks.forks.transferred(log, memory, &record);
        }
        self.pass_on_changes();
        ticket
    }

    #[inline]
    pub(super) fn end_transfers(&mut self, call: &Call) {
        for at in 0..self.transfers.endings.len() {
            self.end_transfer(call, self.transfers.endings[at]);
        }
        self.transfers.endings.clear();
    }

    #[inline]
    fn end_transfer(&mut self, call: &Call, ending: Ending) {
        let (ticket, outcome) = match ending {
            Ending::Completed(ticket, outcome) => (ticket, Some(outcome)),
            Ending::Landed(ticket) => (ticket, Some(Outcome::default())),
            Ending::Unseen(ticket) => (ticket, None),
        };
        let Some(flying) = self.transfers.in_flight.get(ticket) else { return };
        let outcome = outcome
            .map(|it| Outcome { received: it.received.filter(|_| flying.buffer.has_status), ..it });
        if let Some(bytes) = outcome.and_then(|outcome| outcome.received) {
            self.transfers.note_received(&self.log, flying, bytes);
        }
        self.checks.landed(&mut self.log, &mut self.memory, call, (ticket, flying), outcome);
        if !matches!(ending, Ending::Landed(_)) {
            count_finished(&mut self.log, &flying.record);
        }
        self.transfers.in_flight.remove(&self.log, ticket);
    }
}

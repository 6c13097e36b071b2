//! One method for each thing that hooks observe. It only tells the parts, in the right order.

use arrayvec::ArrayVec;
use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Access, Allocation, Channel, Denial, Entry, Event, Gauge, Hold, Hooks,
    Intrusion, MemoryKind, Message, Pinner, Remedy, Resource, Ring, Route, Site, Span, facts,
};

use crate::accounting::{Accounting, SpaceEvent};
use crate::checks::{Checks, Posted, conflicts, stale_use};
use crate::host::{Call, Gap, Host, Options};
use crate::log::{Id, Kept, Log};
use crate::memory::{Block, Change, Holder, Meeting, Memory, NewBlock, Registered, Use};
use crate::repair::{Delivery, Notice, Outlived, Placeholder, Repair};
use crate::streams::{Reach, Residence, Side, Stream, StreamEvent, Streams, Work};
use crate::transfers::{
    Buffer, Certainty, Ending, Key, Outcome, RequestEvent, Requests, Ticket, Tickets, Transfers,
    count_finished,
};

/// The host may be polling what is written to it in up to this many bytes.
const FLAG_BYTES: u64 = 8;
/// How many bytes behind a kernel's argument are watched for its writes.
const ARGUMENT_BYTES: u64 = 64;

pub struct Tracker<H: Host> {
    log: Log<H>,
    memory: Memory,
    transfers: Transfers,
    requests: Requests,
    streams: Streams,
    accounting: Accounting,
    checks: Checks,
    /// Only under `--guard`.
    repair: Option<Repair>,
    /// Whether a communication library has started. Until then nothing can race with device memory.
    communicates: bool,
}

/// What is left to do when the call of a copy or memset has returned.
#[derive(Default)]
pub struct Begun {
    tickets: ArrayVec<Ticket, 2>,
    invalid: ArrayVec<u64, 2>,
    waits: bool,
}

impl Begun {
    #[inline]
    pub fn is_over(&self) -> bool {
        !self.waits && self.tickets.is_empty() && self.invalid.is_empty()
    }
}

/// The trace itself.
impl<H: Host> Tracker<H> {
    pub fn new(host: H, storage: H::Storage, pid: u32, options: Options) -> Self {
        let mut log = Log::new(host, storage, pid, options);
        log.fact(facts::LINKED, "");
        log.fact(facts::PAGE_SIZE, &options.page.to_string());
        if options.verifies() {
            log.fact(facts::VERIFIED, "");
        }
        let (transfers, requests, streams) = Default::default();
        let (memory, checks) =
            (Memory::new(options.witnesses), Checks::new(options.verified_messages));
        let repair = options.guard_bound.map(|bound| Repair::new(&mut log, bound));
        let accounting = Accounting::new(&mut log);
        Self {
            log,
            memory,
            transfers,
            requests,
            streams,
            accounting,
            checks,
            repair,
            communicates: false,
        }
    }

    pub fn host(&mut self) -> &mut H {
        &mut self.log.host
    }

    pub fn ring(&mut self) -> &mut Ring<H::Storage> {
        self.log.ring_mut()
    }

    /// Whether something has been written since the last asking that must reach the file now.
    #[inline]
    pub fn take_urgency(&mut self) -> bool {
        self.log.take_urgency()
    }

    pub fn fact(&mut self, key: &str, value: &str) {
        self.communicates |= key == facts::RANK;
        self.log.fact(key, value);
    }

    pub fn has_fact(&self, key: &str) -> bool {
        self.log.has_fact(key)
    }

    /// States what this run cannot show, for a reason that is no limit of ours.
    pub fn blind_spot(&mut self, name: &str, explanation: &str) {
        self.log.fact(&[facts::BLIND_SPOT, name].concat(), explanation);
    }

    pub fn report(&mut self, gap: &'static Gap) {
        self.log.report(gap);
    }

    pub fn define(&mut self, entry: &Entry) {
        self.log.define(entry);
    }

    pub fn site(&mut self, call: &Call) -> Site {
        self.log.site(call)
    }

    pub fn call_id(&mut self, name: &'static str) -> u16 {
        self.log.call_id(name)
    }

    pub fn next_seq(&mut self) -> u64 {
        self.log.next_seq()
    }
}

/// Memory. A `cutoff` is [`crate::Hints::cutoff`] from before the call.
impl<H: Host> Tracker<H> {
    pub fn space(&mut self, call: &Call, event: SpaceEvent) {
        self.accounting.apply(&mut self.log, call, event);
    }

    /// Takes the kernel monitor's reports. `call` is the one under way.
    pub fn take_reports(&mut self, call: Option<&Call>) {
        self.memory.take_reports(&mut self.log, call, Id::MAX);
        self.pass_on_changes();
    }

    /// See [`Memory::write_protected`].
    pub fn write_protected(&mut self, span: Span) {
        self.memory.write_protected(span);
    }

    pub fn allocated(&mut self, call: &Call, block: NewBlock) {
        if self.memory.holders.touches(block.span) {
            // Another thread may be in the middle of the release that freed these addresses.
            self.log.host.await_reports();
            self.take_reports(Some(call));
        }
        let site = self.log.site(call);
        if !block.kind.is_gpu_drivers() {
            return self.memory.blocks.add_host(&mut self.log, site, block);
        }
        if !block.span.is_empty() {
            self.end_gpu_blocks_over(block.span);
            let record = self.log.write(
                site,
                block.span,
                Event::Allocation(Allocation { kind: block.kind }),
            );
            self.checks.bounds.addresses_reused(block.span, Some((record.seq, block.kind)));
            self.accounting.gpu_allocated(&mut self.log, &record, block.kind);
            self.memory.blocks.add_gpu(&self.log, record, block, false);
            if block.kind != MemoryKind::Device {
                self.streams.share_with_host(block.span);
            }
        }
    }

    /// A block went back to its allocator, which may keep the pages.
    pub fn freed(&mut self, call: &Call, kind: MemoryKind, span: Span, cutoff: u64) {
        if kind.is_gpu_drivers() {
            // A driver frees a block only after the work that is queued on it.
            let queued = self.transfers.in_flight.queued_over(span);
            let queued = queued.filter(|(_, it)| {
                it.buffer.channel == Channel::Gpu && it.record.span == it.buffer.span
            });
            self.transfers.endings.extend(queued.map(|(ticket, _)| Ending::Unseen(ticket)));
            self.end_transfers(call);
        }
        self.check_in_flight(call, Intrusion::Free, span, cutoff);
        let free = self.memory.free(&mut self.log, call, kind, span, cutoff);
        if kind.is_gpu_drivers() {
            if let Some(id) =
                self.memory.blocks.gpu_at(span.start).map(|it| it.id).filter(|&id| id <= cutoff)
            {
                self.end_gpu_block(id, free.as_ref());
            }
            let pinned = (kind == MemoryKind::Pinned).then_some(span);
            self.memory.sweep_driver_pages(&mut self.log, call, pinned, cutoff);
        }
        self.pass_on_changes();
    }

    /// The pages of `span` have gone.
    pub fn released(&mut self, call: &Call, route: Route, span: Span, cutoff: u64) {
        // The `free` hook reports a heap block itself, and a driver waits for its own work first.
        if route != Route::Heap && !call.is_in_driver {
            self.check_in_flight(call, Intrusion::Release, span, cutoff);
        }
        self.memory.release(&mut self.log, call, route, span, cutoff);
        self.pass_on_changes();
    }

    /// The addresses of `span` hold nothing of what they held.
    pub fn unmapped(&mut self, span: Span, cutoff: u64) {
        self.memory.blocks.unmapped(&mut self.log, span, cutoff);
    }

    /// A cache's hooks report that `span` is about to be released. `is_wrapped` if one of our
    /// wrappers is running too.
    pub fn heard(&mut self, call: &Call, hooks: Hooks, span: Span, is_wrapped: bool) {
        self.memory.heard(&mut self.log, call, hooks, span, is_wrapped);
    }

    /// A GPU driver may have released the pages of blocks that were freed earlier.
    pub fn pool_trimmed(&mut self, call: &Call, cutoff: u64) {
        self.memory.sweep_driver_pages(&mut self.log, call, None, cutoff);
        self.pass_on_changes();
    }

    /// GPU memory that is not followed has got these addresses.
    pub fn gpu_addresses_reused(&mut self, span: Span) {
        self.end_gpu_blocks_over(span);
        self.checks.bounds.addresses_reused(span, None);
    }

    /// A call that was to release a GPU driver's memory at `address` did not. `error` is zero for
    /// a call of the heap's, which is about to be made.
    pub fn release_rejected(&mut self, call: &Call, address: u64, error: i32) {
        let block = self.memory.blocks.gpu_at(address).filter(|block| !block.is_imported);
        let held = match error {
            0 => block.filter(|block| block.what.span.start == address).and_then(Block::record),
            _ => block.and_then(Block::record).or_else(|| {
                Some(&self.memory.gpu_registration_over(Span::new(address, 1))?.record)
            }),
        };
        if let Some(held) = held {
            self.checks.wrong_releases.rejected(&mut self.log, call, held, address, error);
        }
    }

    /// A GPU driver was asked what the address is that has changed between host and device.
    pub fn kind_asked(&mut self) {
        self.checks.bounds.kind_asked(&mut self.log);
    }

    /// While it is, what ends was never released by the program.
    pub fn set_tearing_down(&mut self, is_tearing_down: bool) {
        self.accounting.accounts.is_tearing_down = is_tearing_down;
    }

    /// A GPU context has ended, and with it its work, its registrations and its blocks.
    pub fn gpu_context_ended(&mut self, call: &Call, context: u64, cutoff: u64) {
        for event in [StreamEvent::UnknownWait, StreamEvent::Drained, StreamEvent::GraphEdited] {
            self.stream(call, event);
        }
        self.repair.iter_mut().for_each(|repair| repair.context_ended(context));
        let is_owned =
            |it: &Registered| it.event.pinner == Pinner::GpuDriver && it.event.domain == context;
        let owned =
            self.memory.holders.registrations().filter(|&(id, it)| id <= cutoff && is_owned(it));
        for id in owned.map(|(id, _)| id).collect::<Vec<_>>() {
            self.deregister(call, id);
        }
        self.context_ended(call, context, cutoff);
    }

    /// Frees the blocks of a GPU context or a window.
    pub fn context_ended(&mut self, call: &Call, context: u64, cutoff: u64) {
        for NewBlock { kind, span, .. } in self.memory.blocks.of_context(context) {
            self.freed(call, kind, span, cutoff);
        }
    }

    fn check_in_flight(&mut self, call: &Call, how: Intrusion, span: Span, cutoff: u64) {
        let (blocks, in_flight) = (&mut self.memory.blocks, &mut self.transfers.in_flight);
        // A library frees memory for a window or request that it is ending, through callbacks too.
        if call.library_call.is_none()
            && in_flight.over(span).next().is_some()
            && !self.log.has_fact(facts::FINALIZED)
        {
            conflicts::memory_ended(&mut self.log, blocks, in_flight, call, how, span, cutoff);
        }
    }

    /// These ended unseen, or are ending in another thread.
    fn end_gpu_blocks_over(&mut self, span: Span) {
        for id in self.memory.blocks.gpu_over(span).map(|block| block.id).collect::<Vec<_>>() {
            self.end_gpu_block(id, None);
        }
    }

    fn end_gpu_block(&mut self, id: Id, free: Option<&Kept>) {
        if let Some(block) = self.memory.blocks.end_gpu(&mut self.log, id) {
            self.accounting.gpu_block_ended(&mut self.log, &self.memory, &block);
            self.checks.gpu_block_ended(
                &mut self.log,
                &block,
                free,
                self.accounting.accounts.is_tearing_down,
            );
        }
    }

    #[inline]
    fn pass_on_changes(&mut self) {
        if !self.memory.changes.is_empty() {
            std::mem::take(&mut self.memory.changes).into_iter().for_each(|it| self.pass_on(it));
        }
    }

    fn pass_on(&mut self, change: Change) {
        let Self { log, memory, transfers, checks, .. } = self;
        let is_network = |it: &Holder| it.is_registration_with(Pinner::Network);
        match change {
            Change::Vanished(span, site, cutoff) => {
                self.check_in_flight(&Call::named("").at(site), Intrusion::Release, span, cutoff)
            }
            Change::Outlived(id, part) if memory.holders.get(id).is_some_and(is_network) => {
                checks.stale_uses.window_lost_pages(log, memory, transfers, (id, part))
            }
            _ => {}
        }
        if let Some(repair) = &mut self.repair {
            repair.note(&mut self.log, &self.memory.holders, change);
        }
    }
}

/// What hooks ask about memory.
impl<H: Host> Tracker<H> {
    /// The process's own blocks, of any kind, in no particular order.
    pub fn blocks_over(&self, span: Span) -> impl Iterator<Item = NewBlock> {
        self.memory.blocks.over(span).map(|block| block.what)
    }

    /// The block that starts at `address`, if it is of a kind that is `wanted`.
    pub fn block_at(&self, address: u64, wanted: impl Fn(MemoryKind) -> bool) -> Option<NewBlock> {
        self.blocks_over(Span::new(address, 1))
            .find(|it| it.span.start == address && wanted(it.kind))
    }

    /// The holders and the buffers in flight that `span` has bytes of.
    pub fn spans_in_use(&self, span: Span) -> impl Iterator<Item = Span> {
        let holders = self.memory.holders.over(span).map(|(_, holder)| holder.span());
        holders.chain(self.transfers.in_flight.over(span).map(|(_, flying)| flying.buffer.span))
    }

    pub fn has_holders(&self) -> bool {
        !self.memory.holders.is_empty()
    }

    pub fn has_network_registrations(&self) -> bool {
        self.memory.holders.registrations().any(|(_, it)| it.event.pinner == Pinner::Network)
    }
}

/// Registrations, and the use of their keys.
impl<H: Host> Tracker<H> {
    pub fn registered(&mut self, call: &Call, span: Span, mut registered: Registered) {
        registered.event.mpi_call = call.library_call.map_or(0, |name| self.log.call_id(name));
        // The last one with this handle ended unseen, or is ending in another thread.
        self.deregistered(call, registered.event.pinner, registered.handle, u64::MAX);
        let id = self.memory.register(&mut self.log, call, span, registered).seq;
        let holder = &self.memory.holders[id];
        self.checks.stale_uses.registered(&mut self.log, holder);
        self.accounting.registered(&mut self.log, &self.memory, holder);
        if holder.pinner() == Pinner::GpuDriver {
            self.streams.share_with_host(span);
        }
        self.pass_on_changes();
    }

    pub fn deregistered(&mut self, call: &Call, pinner: Pinner, handle: u64, cutoff: u64) {
        if let Some(id) = self.memory.holders.with_handle(pinner, handle).filter(|&id| id <= cutoff)
        {
            self.deregister(call, id);
        }
    }

    /// A GPU driver would not register `span`, because it overlaps a registration.
    pub fn registration_refused(&mut self, call: &Call, span: Span, error: i32) {
        self.memory.examine_witnesses(&mut self.log, call, span);
        self.pass_on_changes();
        stale_use::refused(&mut self.log, &mut self.memory, call, span, error);
    }

    /// A network registration failed in a way that the limit on locked memory could explain.
    pub fn registration_failed(&mut self, call: &Call, span: Span, denial: Denial) {
        self.checks.denials.failed(&mut self.log, call, span, denial);
    }

    pub fn posted(&mut self, call: &Call, posted: &Posted) {
        let &Posted { adapter, span, request } = posted;
        if let Some(id) = self.memory.holders.with_stale_key(adapter, request.local_key, span) {
            self.checks.stale_uses.stale_key_posted(
                &mut self.log,
                &mut self.memory,
                call,
                id,
                span,
                request,
            );
        }
        if posted.may_prove_peer_stale(self.log.hints()) {
            self.checks.remote_accesses.posted(&mut self.log, call, posted);
        }
    }

    /// For a fork that nothing protects the registered pages from.
    pub fn forked(&mut self, call: &Call, pid: u32) {
        self.checks.forks.forked(&mut self.log, call, pid);
    }

    fn deregister(&mut self, call: &Call, id: Id) -> Option<Box<Holder>> {
        let holder = self.memory.deregister(&mut self.log, call, id)?;
        self.accounting.deregistered(&mut self.log, &self.memory, &holder);
        self.checks.wrong_releases.ended(
            &mut self.log,
            id,
            self.accounting.accounts.is_tearing_down,
        );
        self.repair.iter_mut().for_each(|repair| repair.deregistered(&self.log, &holder));
        Some(holder)
    }
}

/// Transfers.
impl<H: Host> Tracker<H> {
    /// To be called before the real call, which may be the one that kills the job.
    #[inline]
    pub fn begin_transfers(&mut self, call: &Call, buffers: &[Buffer]) -> Tickets {
        buffers.iter().map(|buffer| self.begin(call, buffer)).collect()
    }

    #[inline]
    pub fn finish_transfers(&mut self, call: &Call, tickets: &[Ticket], outcome: Outcome) {
        tickets
            .iter()
            .for_each(|&ticket| self.end_transfer(call, Ending::Completed(ticket, outcome)));
    }

    #[inline]
    pub fn request(&mut self, call: &Call, event: RequestEvent) {
        if let RequestEvent::Freed { handle, .. } = event
            && let Some(receive) = self.requests.active_receive(&self.transfers, handle)
        {
            let receive = &self.transfers.in_flight[receive].record;
            self.checks.conflicts.abandoned(&mut self.log, &mut self.memory.blocks, call, receive);
        }
        let synchronized = if let RequestEvent::OwnerSynchronized { owner, .. } = event {
            Some(owner)
        } else {
            None
        };
        self.requests.apply(&mut self.log, &mut self.transfers, event);
        self.end_transfers(call);
        if let Some(owner) = synchronized {
            self.checks.stale_uses.epoch_ended(&self.log, self.requests.exposed(owner));
        }
    }

    pub fn persistent_started(&mut self, call: &Call, handle: u64) {
        if let Some((name, buffers)) = self.requests.persistent(handle) {
            let site = Site { call: self.log.call_id(name), ..self.log.site(call) };
            let tickets = self.begin_transfers(&Call { name, ..call.clone() }.at(site), &buffers);
            self.request(call, RequestEvent::Started { handle, place: 0, tickets });
        }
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

    #[inline]
    fn begin(&mut self, call: &Call, buffer: &Buffer) -> Ticket {
        let Self { log, memory, transfers, checks, .. } = self;
        let (site, span) = (log.site(call), buffer.span);
        self.accounting.transferred(log, span);
        let block =
            memory.blocks.has_gpu_blocks().then(|| memory.blocks.gpu_at(span.start)).flatten();
        let is_librarys = matches!(buffer.channel, Channel::Network | Channel::File);
        let invalid =
            is_librarys.then(|| checks.bounds.check(log, &memory.blocks, block, buffer)).flatten();
        let block = block.map(|block| block.id);
        // A driver's block cannot go stale for that driver.
        let may_be_pinned = buffer.may_be_pinned() || log.hints().has_stale_keys();
        let pinner =
            buffer.channel.pinner().filter(|_| may_be_pinned && (is_librarys || block.is_none()));
        if (buffer.hold, buffer.channel) == (Hold::Epoch, Channel::Network) {
            log.hints().note_one_sided();
        }
        let usage =
            pinner.map(|pinner| Use { bytes: buffer.bytes(), pinner, in_place: buffer.in_place() });
        let mut meeting =
            usage.map_or_else(Meeting::default, |usage| memory.meet(log, call, usage));

        let key = |meeting: &Meeting| Key::new(site, buffer, (meeting.digest, meeting.home, block));
        let may_repeat = !meeting.has_stale_registration && invalid.is_none();
        let homeless = buffer
            .in_place()
            .filter(|&it| meeting.home.is_none() && memory.has_room_for_buffer(log, it));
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
        checks.conflicts.begun(log, &mut memory.blocks, &mut transfers.in_flight, ticket);
        if log.options.verifies() {
            let has_unknown_work = self.streams.order.has_unknown_work();
            checks.modifications.begun(
                log,
                &memory.blocks,
                &transfers.in_flight,
                ticket,
                has_unknown_work,
            );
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
    fn end_transfers(&mut self, call: &Call) {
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
        let Some(flying) = self.transfers.in_flight.remove(&self.log, ticket) else { return };
        let outcome = outcome
            .map(|it| Outcome { received: it.received.filter(|_| flying.buffer.has_status), ..it });
        if let Some(bytes) = outcome.and_then(|outcome| outcome.received) {
            self.transfers.note_received(&self.log, &flying, bytes);
        }
        self.checks.landed(&mut self.log, &mut self.memory, call, (ticket, &flying), outcome);
        if !matches!(ending, Ending::Landed(_)) {
            count_finished(&mut self.log, &flying.record);
        }
    }
}

/// Streams and their work.
impl<H: Host> Tracker<H> {
    #[inline]
    pub fn stream(&mut self, call: &Call, event: StreamEvent) {
        let Self { log, accounting, .. } = self;
        match event {
            StreamEvent::Created { stream, .. } => {
                accounting.object_created(log, call, Resource::Queue, stream)
            }
            StreamEvent::Destroyed { stream } => {
                accounting.object_destroyed(log, Resource::Queue, stream)
            }
            StreamEvent::EventCreated { event, .. } => {
                accounting.object_created(log, call, Resource::Event, event)
            }
            StreamEvent::EventDestroyed { event } => {
                accounting.object_destroyed(log, Resource::Event, event)
            }
            StreamEvent::WaitedForEvent { .. }
            | StreamEvent::WaitedForStream { .. }
            | StreamEvent::WaitedForDevice => accounting.accounts.count_wait(log),
            _ => {}
        }
        self.streams.apply(log, &mut self.transfers, event);
        self.end_transfers(call);
    }

    pub fn is_capturing(&self, stream: Stream) -> bool {
        self.streams.graphs.is_capturing(stream)
    }

    /// Leaves transfers in flight until a wait covers what is in the stream now. This is for a
    /// library whose transfers a stream orders, and which begins them with [`Hold::Queue`].
    pub fn enqueue(&mut self, call: &Call, stream: Stream, tickets: &[Ticket]) {
        for &ticket in tickets {
            self.streams.enqueue(&mut self.log, &mut self.transfers, stream, ticket);
        }
        self.end_transfers(call);
    }

    /// For a copy or memset, before the real call.
    pub fn begin_work(&mut self, call: &Call, work: &Work) -> Begun {
        let (&Work { stream, sides, waits }, mut begun) = (work, Begun::default());
        if self.streams.graphs.capture_work(&mut self.log, stream, sides)
            || sides.iter().all(|it| it.span().is_empty())
        {
            return begun;
        }
        self.note_gpu_copy();
        self.streams.order.advance(stream);
        let residences: ArrayVec<_, 2> =
            sides.iter().map(|it| Residence::of(&self.memory, it.span())).collect();
        let sides = || sides.iter().zip(residences.iter().copied());
        let is_flag = |(side, at): (&Side, Residence)| {
            side.access.writes() && !at.is_on_device() && side.span().len() <= FLAG_BYTES
        };
        begun.waits = waits(&residences);
        if !begun.waits && sides().any(is_flag) {
            self.stream(call, StreamEvent::Signals { stream });
        }
        // A GPU-aware library copies the very buffers that it has in flight.
        let is_followed = call.library_call.is_none() && self.streams.order.is_followed();
        let is_queued = is_followed && !begun.waits;
        for (side, residence) in sides() {
            let mut buffer =
                Buffer { hold: if is_queued { Hold::Queue } else { Hold::Call }, ..side.buffer() };
            if !is_followed {
                buffer.certainty = Certainty::Unordered;
            }
            let is_wanted = match residence {
                Residence::Device => is_followed && self.communicates,
                Residence::Host | Residence::Registered => true,
                Residence::Imported(import) => {
                    self.checks.ipc.used(&mut self.log, call, import, buffer.span, buffer.access);
                    false
                }
                Residence::Unknown => {
                    begun.invalid.extend(self.check_work_bounds(call, &buffer));
                    self.transfers.in_flight.over(buffer.span).next().is_some()
                }
            };
            match is_wanted.then(|| self.begin(call, &buffer)) {
                Some(ticket) if is_queued => self.enqueue(call, stream, &[ticket]),
                ticket => begun.tickets.extend(ticket),
            }
        }
        begun
    }

    pub fn end_work(&mut self, call: &Call, stream: Stream, begun: &Begun, error: i32) {
        begun
            .invalid
            .iter()
            .for_each(|&key| self.checks.bounds.ended(&mut self.log, key, Some(error), None));
        self.finish_transfers(call, &begun.tickets, Outcome::of_error(error));
        if error != 0 {
            // What was queued for it will never run.
            self.stream(call, StreamEvent::Signals { stream });
        } else if begun.waits {
            self.stream(call, StreamEvent::WaitedForStream { stream });
        }
    }

    /// For a copy in a stream that is not known, which is taken to end with its call.
    pub fn begin_unordered_copy(&mut self, call: &Call, side: &Side) -> Option<Ticket> {
        matches!(Residence::of(&self.memory, side.span()), Residence::Host | Residence::Registered)
            .then(|| {
                self.note_gpu_copy();
                self.begin(call, &Buffer { certainty: Certainty::Unordered, ..side.buffer() })
            })
    }

    /// `waits` is as in [`Work`], for an asynchronous copy.
    pub fn graph_launched(
        &mut self,
        call: &Call,
        executable: u64,
        stream: Stream,
        waits: fn(&[Residence]) -> bool,
    ) {
        let Some(steps) = self.streams.graphs.steps(executable) else {
            return self.stream(call, StreamEvent::Gated { stream });
        };
        self.streams.order.advance(stream);
        for sides in steps.iter() {
            let mut begun = self.begin_work(call, &Work { stream, sides, waits });
            let is_unfollowed = std::mem::take(&mut begun.waits);
            self.end_work(call, stream, &begun, 0);
            if is_unfollowed {
                self.stream(call, StreamEvent::Gated { stream });
            }
        }
    }

    /// `words` are those of its arguments, with `None` for any that could not be read. It is
    /// `None` itself if their sizes are not known.
    #[inline]
    pub fn kernel_launched(
        &mut self,
        call: &Call,
        stream: Stream,
        words: Option<impl Iterator<Item = Option<u64>>>,
    ) {
        let reach = words.map_or(Reach::Unknown, |words| self.streams.reach(&self.memory, words));
        if let Reach::DeviceOnly = reach {
            self.streams.order.advance(stream);
            return;
        }
        // It may raise a flag for the host, or poll one.
        let is_followed =
            self.communicates && self.streams.order.is_followed() && !self.is_capturing(stream);
        self.stream(call, StreamEvent::Gated { stream });
        if let (Reach::Host(address), true) = (reach, is_followed)
            && let Some(block) =
                self.memory.blocks.gpu_at(address).filter(|it| it.what.kind == MemoryKind::Pinned)
        {
            let span = Span::new(address, ARGUMENT_BYTES).intersection(block.what.span);
            // A kernel may take a pointer to a buffer in flight, and use other bytes.
            if self.transfers.in_flight.over(span).all(|(_, it)| it.buffer.is_stream_ordered()) {
                let buffer = Buffer {
                    hold: Hold::Kernel,
                    ..Buffer::contiguous(Channel::Gpu, Access::Write, span)
                };
                let ticket = self.begin(call, &buffer);
                self.enqueue(call, stream, &[ticket]);
            }
        }
    }

    fn note_gpu_copy(&mut self) {
        let seq = self.log.next_seq();
        self.log.set_gauge(Gauge::LastGpuCopy, seq);
    }

    fn check_work_bounds(&mut self, call: &Call, buffer: &Buffer) -> Option<u64> {
        let Self { log, memory: Memory { blocks, .. }, checks, .. } = self;
        let invalid = checks.bounds.check(log, blocks, blocks.gpu_at(buffer.span.start), buffer)?;
        let (key, site) = (log.next_seq(), log.site(call));
        checks.bounds.record(log, key, site, buffer, invalid, None);
        Some(key)
    }
}

/// Device blocks that are shared between processes. A `token` is a digest of the handle.
impl<H: Host> Tracker<H> {
    pub fn exported(&mut self, call: &Call, address: u64, token: u64) {
        if let Some(block) = self.memory.blocks.gpu_at(address).and_then(Block::record) {
            self.checks.ipc.exported(&mut self.log, call, block, token);
        }
    }

    /// `span` is empty if the driver returned an `error`.
    pub fn imported(&mut self, call: &Call, span: Span, token: u64, error: i32) {
        let known = self.memory.blocks.gpu_at(span.start).map(|block| block.id);
        if let Some(record) =
            self.checks.ipc.imported(&mut self.log, call, known, span, token, error)
        {
            self.gpu_addresses_reused(span);
            let block =
                NewBlock { is_part: true, ..NewBlock::of_driver(MemoryKind::Device, span, 0) };
            self.memory.blocks.add_gpu(&self.log, record, block, true);
            self.streams.share_with_host(span);
        }
    }

    pub fn import_closed(&mut self, address: u64) {
        if let Some(id) = self.memory.blocks.gpu_at(address).map(|block| block.id)
            && self.checks.ipc.closed(id)
        {
            self.end_gpu_block(id, None);
        }
    }
}

/// Under `--guard`: what is to be repaired, and what came of it. See [`Repair`].
impl<H: Host> Tracker<H> {
    /// The registrations to tell the caches of, and the placeholders to remove.
    pub fn notices(&mut self) -> Option<(Vec<Notice>, Vec<Placeholder>)> {
        let (repair, holders) = (self.repair.as_mut()?, &self.memory.holders);
        Some((repair.notices(&self.log, holders), repair.take_unneeded_addresses(holders)))
    }

    pub fn delivered(
        &mut self,
        notice: Notice,
        delivery: Delivery,
        place: impl FnOnce(Span) -> Option<u64>,
    ) {
        if let Some(repair) = &mut self.repair {
            repair.delivered(&mut self.log, &mut self.memory.holders, notice, delivery, place);
        }
    }

    pub fn give_back_addresses(&mut self, span: Span) -> Option<Vec<Placeholder>> {
        Some(self.repair.as_mut()?.give_back_addresses(
            &mut self.log,
            &mut self.memory.holders,
            span,
        ))
    }

    pub fn keep_block(&mut self, call: &Call, block: NewBlock, delivery: Delivery) -> Option<bool> {
        Some(self.repair.as_mut()?.keep_block(
            &mut self.log,
            &mut self.memory.holders,
            call,
            block,
            delivery,
        ))
    }

    pub fn take_unneeded_blocks(&mut self, again: u64) -> Option<Vec<Span>> {
        Some(self.repair.as_mut()?.take_unneeded_blocks(&self.memory.holders, again))
    }

    /// A call of the driver is about to copy or register `span`. A witness may show it stale only now.
    pub fn before_gpu_use(&mut self, call: &Call, span: Span) {
        if self.memory.gpu_registration_over(span).is_some() {
            self.memory.examine_witnesses(&mut self.log, call, span);
            self.pass_on_changes();
            self.repair
                .iter_mut()
                .for_each(|it| it.before_gpu_use(&self.log, &self.memory.holders, span));
        }
    }

    /// Unregistering would void a capture that is under way, so that puts it off.
    pub fn outlived_gpu_registrations(&mut self) -> Option<Vec<Outlived>> {
        let repair =
            self.repair.as_mut().filter(|_| !self.streams.graphs.is_capturing_anything())?;
        Some(repair.outlived_gpu_registrations(&self.log, &self.memory.holders))
    }

    /// `remedy` is `None` if the registration had gone with its context or its driver.
    pub fn gpu_repair_made(
        &mut self,
        outlived: Outlived,
        remedy: Option<Remedy>,
        error: i32,
    ) -> Option<()> {
        let holders = &mut self.memory.holders;
        let site = self.repair.as_mut()?.gpu_repair_made(
            &mut self.log,
            holders,
            outlived,
            remedy,
            error,
        )?;
        let holder =
            (error == 0).then(|| self.deregister(&Call::named("").at(site), outlived.id))??;
        let again = holder.registration().filter(|_| remedy == Some(Remedy::Renewed))?;
        self.registered(&Call::named("").at(holder.record.site), outlived.span, *again);
        Some(())
    }

    pub fn take_unregistered(&mut self, address: u64) -> bool {
        self.repair.as_mut().is_some_and(|repair| repair.take_unregistered(address))
    }
}

//! One method for each thing that hooks observe. It only tells the parts, in the right order.

mod guard;
mod launches;
mod work;

use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Allocation, Channel, Denial, Entry, Event, Hold, Hooks, Intrusion,
    MemoryKind, Message, Pinner, Ring, Route, Site, Span, facts,
};

pub use self::launches::{Launched, Plan};
pub use self::work::{Begun, Markers};
use crate::accounting::{Accounting, SpaceEvent};
use crate::checks::{Checks, Posted, Readback, conflicts, stale_use};
use crate::host::{Call, Gap, Host, Options};
use crate::log::{Id, Kept, Log};
use crate::memory::{Block, Change, Holder, Meeting, Memory, NewBlock, Registered, Use};
use crate::repair::Repair;
use crate::streams::{StreamEvent, Streams};
use crate::transfers::{
    Buffer, Ending, Flying, Key, Outcome, RequestEvent, Requests, Stream, Ticket, Tickets,
    Transfers, count_finished,
};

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
    /// Whether a communication library has started.
    communicates: bool,
    /// Around all memory that a GPU could ever reach.
    gpu_envelope: Span,
    /// The latest transfer that a communication library was given.
    latest_message: Option<Ticket>,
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
            gpu_envelope: Span::default(),
            latest_message: None,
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
        if let SpaceEvent::Exit = event {
            self.checks.kernels.give_up(&mut self.log, &mut self.memory.blocks);
        }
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
            self.let_gpu_reach(block.span);
        }
    }

    /// A block went back to its allocator, which may keep the pages.
    pub fn freed(&mut self, call: &Call, kind: MemoryKind, span: Span, cutoff: u64) {
        if kind.is_gpu_drivers() {
            // A driver frees a block only after the work that is queued on it.
            self.end_work_on(call, span);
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
        for event in [StreamEvent::UnknownWait, StreamEvent::Drained { context }] {
            self.stream(call, event);
        }
        self.checks.kernels.give_up(&mut self.log, &mut self.memory.blocks);
        self.streams.graphs.forget_where(|_| true);
        self.streams.settings.contexts.remove(&context);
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
            let standing = |log: &Log<H>, ticket: Ticket, flying: &Flying| {
                (ticket.since() <= cutoff).then(|| self.streams.standing(log, flying))
            };
            conflicts::memory_ended(&mut self.log, blocks, in_flight, call, (how, span), standing);
        }
    }

    fn let_gpu_reach(&mut self, span: Span) {
        let known = self.gpu_envelope;
        self.gpu_envelope = if known.is_empty() { span } else { known.envelope(span) };
    }

    /// These ended unseen, or are ending in another thread.
    fn end_gpu_blocks_over(&mut self, span: Span) {
        for id in self.memory.blocks.gpu_over(span).map(|block| block.id).collect::<Vec<_>>() {
            self.end_gpu_block(id, None);
        }
    }

    fn end_gpu_block(&mut self, id: Id, free: Option<&Kept>) {
        if let Some(block) = self.memory.blocks.end_gpu(&mut self.log, id) {
            self.streams.settings.blocks.remove(&id);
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
            self.let_gpu_reach(span);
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
        let tickets: Tickets = buffers.iter().map(|it| self.begin(call, it, None)).collect();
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
    fn begin(&mut self, call: &Call, buffer: &Buffer, stream: Option<Stream>) -> Ticket {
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

/// Device blocks that are shared between processes. A `token` is a digest of the handle.
impl<H: Host> Tracker<H> {
    pub fn exported(&mut self, call: &Call, address: u64, token: u64) {
        if let Some(block) = self.memory.blocks.gpu_at(address).and_then(Block::record) {
            self.checks.ipc.exported(&mut self.log, call, block, token);
        }
    }

    /// Matters only inside a communication library, which may not expect it.
    pub fn export_refused(&mut self, call: &Call, address: u64, error: i32) {
        let block = self.memory.blocks.gpu_at(address).and_then(Block::record);
        let Some(block) = block.filter(|_| call.library_call.is_some()) else { return };
        let transfers = self.transfers.in_flight.unqueued_over(block.span);
        if let Some((_, flying)) = transfers.max_by_key(|&(ticket, _)| ticket) {
            self.checks.ipc.refused(&mut self.log, call, [block, &flying.record], error);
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
            self.let_gpu_reach(span);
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

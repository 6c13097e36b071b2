//! The tracker's side of allocations, frees and releases.

use pinwatch_trace::{Allocation, Event, Hooks, Intrusion, MemoryKind, Pinner, Route, Span, facts};

use super::Tracker;
use crate::accounting::SpaceEvent;
use crate::checks::conflicts;
use crate::host::{Call, Host};
use crate::log::{Id, Kept, Log};
use crate::memory::{Block, Change, Holder, NewBlock, Registered};
use crate::streams::StreamEvent;
use crate::transfers::{Flying, Ticket};

/// A `cutoff` is [`crate::Hints::cutoff`] from before the call.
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
            self.log.host.await_reports(block.span);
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
        if kind == MemoryKind::Device {
            self.memory.doubt_kept_pages(&mut self.log, span, cutoff);
        }
        self.end_block(call, kind, span, cutoff);
    }

    fn end_block(&mut self, call: &Call, kind: MemoryKind, span: Span, cutoff: u64) {
        if kind.is_gpu_drivers() {
            // A driver frees a block only after the work that is queued on it.
            self.end_work_on(call, span);
        }
        self.check_in_flight(call, Intrusion::Free, span, cutoff);
        if !kind.is_gpu_drivers() && call.library_call.is_none() {
            let blocks = &mut self.memory.blocks;
            self.checks.persistent.heap_freed(&mut self.log, blocks, call, span, cutoff);
        }
        let free = self.memory.free(&mut self.log, call, kind, span, cutoff);
        if kind.is_gpu_drivers() {
            let block = self.memory.blocks.gpu_at(span.start).filter(|it| it.id <= cutoff);
            // A pool keeps the pages.
            let has_pages = block.is_none_or(|it| !it.what.is_pooled());
            if let Some(id) = block.map(|it| it.id) {
                self.end_gpu_block(id, free.as_ref());
            }
            if kind == MemoryKind::Device && has_pages {
                self.memory.release_device_pages(&mut self.log, call, span, cutoff);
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

    /// A GPU driver has mapped the very pages at `span` that it had mapped there at `since`.
    pub fn pages_returned(&mut self, span: Span, since: u64) {
        for id in self.memory.holders.ids(span, |it| it.is_on_device && it.has_lost(span)) {
            self.memory.holders.note_return(id, span, since);
            if !self.memory.holders[id].has_lost(span) {
                self.checks.exposures.ended(&mut self.log, id, span);
            }
        }
        self.log.hints().set_has_stale_keys(self.memory.holders.has_stale_keys());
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
        self.forget_captured();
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
            self.end_block(call, kind, span, cutoff);
        }
    }

    fn check_in_flight(&mut self, call: &Call, how: Intrusion, span: Span, cutoff: u64) {
        let (blocks, in_flight) = (&mut self.memory.blocks, &mut self.transfers.in_flight);
        // A library frees memory for a window or request that it is ending, through callbacks too.
        if call.library_call.is_none()
            && (in_flight.has_any_over(span) || self.checks.loans.has_any_in(span))
            && !self.log.has_fact(facts::FINALIZED)
        {
            let standing = |log: &Log<H>, ticket: Ticket, flying: &Flying| {
                (ticket.since() <= cutoff).then(|| self.streams.standing(log, flying))
            };
            let log = &mut self.log;
            for (ticket, loss) in
                conflicts::memory_ended(log, blocks, in_flight, call, (how, span), standing)
            {
                self.checks.windows.lost(log, ticket, &loss);
            }
            self.checks.loans.memory_ended(log, blocks, call, (how, span), cutoff);
            for (ticket, _) in in_flight.over(span).filter(|(_, flying)| flying.is_lost) {
                self.checks.accesses.end(ticket, false);
            }
        }
    }

    pub(super) fn let_gpu_reach(&mut self, span: Span) {
        let known = self.gpu_envelope;
        self.gpu_envelope = if known.is_empty() { span } else { known.envelope(span) };
    }

    /// These ended unseen, or are ending in another thread.
    fn end_gpu_blocks_over(&mut self, span: Span) {
        for id in self.memory.blocks.gpu_over(span).map(|block| block.id).collect::<Vec<_>>() {
            self.end_gpu_block(id, None);
        }
    }

    pub(super) fn end_gpu_block(&mut self, id: Id, free: Option<&Kept>) {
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

    #[inline(always)]
    pub(super) fn pass_on_changes(&mut self) {
        if !self.memory.changes.is_empty() {
            self.pass_on_each();
        }
    }

    #[inline(never)]
    fn pass_on_each(&mut self) {
        std::mem::take(&mut self.memory.changes).into_iter().for_each(|it| self.pass_on(it));
    }

    fn pass_on(&mut self, change: Change) {
        let Self { log, memory, transfers, checks, .. } = self;
        let is_network = |it: &Holder| it.is_registration_with(Pinner::Network);
        match change {
            Change::Vanished(span, site, cutoff) => {
                self.check_in_flight(&Call::named("").at(site), Intrusion::Release, span, cutoff)
            }
            Change::Outlived(id, part) if memory.holders.get(id).is_some_and(is_network) => {
                checks.exposures.lost(log, transfers, &memory.holders[id], part);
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

//! The tracker's side of streams, copies and memsets.

use std::ops::Range;

use arrayvec::ArrayVec;
use pinwatch_trace::{Access, Channel, Gauge, Hold, Intrusion, Resource, Span};

use super::Tracker;
use crate::checks::conflicts;
use crate::host::{Call, Host};
use crate::log::{Id, Log};
use crate::streams::{FLAG_BYTES, Question, Residence, Step, StreamEvent, Wait, Work};
use crate::transfers::{Buffer, Certainty, Ending, Flying, Outcome, Stream, Ticket};

/// The markers that a hook is to put into the stream, before and after the call's own work.
#[derive(Clone, Copy, Default)]
pub struct Markers {
    pub before: Option<u64>,
    pub after: Option<u64>,
}

/// What is left to do when a call that queues work has returned. It is filled in place.
#[derive(Default)]
pub struct Begun {
    pub markers: Markers,
    pub(super) ticks: Range<u64>,
    pub(super) tickets: ArrayVec<Ticket, 2>,
    pub(super) invalid: ArrayVec<u64, 2>,
    pub(super) wait: Wait,
    /// It writes what the host may be polling.
    pub(super) is_signal: bool,
}

impl Begun {
    /// Whether there is nothing to report if the call succeeds.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.wait == Wait::No && self.tickets.is_empty() && self.invalid.is_empty()
    }
}

/// Streams, and what orders them.
impl<H: Host> Tracker<H> {
    #[inline]
    pub fn stream(&mut self, call: &Call, event: StreamEvent) {
        let Self { log, accounting, .. } = self;
        match event {
            StreamEvent::Created { handle, .. } => {
                accounting.object_created(log, call, Resource::Queue, handle)
            }
            StreamEvent::Destroyed { handle } => {
                accounting.object_destroyed(log, Resource::Queue, handle)
            }
            StreamEvent::EventCreated { event, .. } => {
                accounting.object_created(log, call, Resource::Event, event)
            }
            StreamEvent::EventDestroyed { event } => {
                accounting.object_destroyed(log, Resource::Event, event)
            }
            StreamEvent::WaitedForEvent { .. }
            | StreamEvent::WaitedForStream { .. }
            | StreamEvent::WaitedForContext { .. } => accounting.accounts.count_wait(log),
            StreamEvent::UnknownWork => self.checks.kernels.anything_may_write(log),
            _ => {}
        }
        self.streams.apply(log, &mut self.transfers, event);
        self.end_transfers(call);
        self.checks.kernels.poll(&mut self.log, &mut self.memory.blocks);
    }

    pub fn is_capturing(&self, stream: Stream) -> bool {
        self.streams.graphs.is_capturing(stream)
    }

    /// Before a call whose work `signals` the host, or `waits` for it, or both.
    pub fn meets_host(
        &mut self,
        call: &Call,
        stream: Stream,
        signals: bool,
        waits: bool,
    ) -> Markers {
        let (is_wanted, Self { log, streams, transfers, .. }) =
            (self.wants_markers(call, stream), self);
        if streams.graphs.capture(log, stream, || None) {
            return Markers::default();
        }
        Markers {
            before: signals.then(|| streams.signal(log, stream, is_wanted, None)).flatten(),
            after: waits.then(|| streams.gate(log, transfers, stream, is_wanted)).flatten(),
        }
    }

    /// What to ask the driver before a use of `spans` begins, in `stream` if it has one.
    pub fn questions(
        &self,
        stream: Option<Stream>,
        spans: impl Iterator<Item = Span>,
    ) -> Vec<Question> {
        self.streams.questions(&self.transfers.in_flight, stream, spans)
    }

    /// Whether the stream has come to the marker. It counts for this thread's next use.
    pub fn answer(&mut self, question: Question, is_past: bool) {
        self.streams.answer(&self.log, question.marker, is_past);
    }

    /// Sets how the plain copies and memsets of a context wait.
    pub fn set_context_wait(&mut self, context: u64, wait: Wait) {
        set_wait(self.streams.settings.contexts.entry(context).or_default(), wait);
    }

    /// The same for those on the block at `address`.
    pub fn set_block_wait(&mut self, address: u64, wait: Wait) {
        if let Some(block) = self.memory.blocks.gpu_at(address) {
            set_wait(self.streams.settings.blocks.entry(block.id).or_default(), wait);
        }
    }

    /// Markers cost time, and tell nothing where no other work can meet the stream's.
    pub(super) fn wants_markers(&self, call: &Call, stream: Stream) -> bool {
        call.library_call.is_none()
            && (self.communicates || self.streams.order.has_other_streams(stream))
    }
}

/// A library that repeats the program's own setting takes nothing from it.
fn set_wait(setting: &mut Wait, wait: Wait) {
    *setting = if wait == Wait::No { wait } else { wait.max(*setting) };
}

/// Copies, memsets and frees.
impl<H: Host> Tracker<H> {
    /// For a copy or memset, before the real call.
    pub fn begin_work(&mut self, call: &Call, work: &Work, begun: &mut Begun) {
        let &Work { stream, sides, .. } = work;
        let step = || Some(Step::Work(sides.iter().copied().collect()));
        if self.streams.graphs.capture(&mut self.log, stream, step) {
            return;
        }
        let first_tick = self.streams.order.advance(stream).tick;
        self.begin_sides(call, work, begun);
        if begun.is_signal {
            let is_wanted = self.wants_markers(call, stream);
            begun.markers.before = self.streams.signal(&mut self.log, stream, is_wanted, None);
        }
        self.streams.forget_answers(&self.log);
        begun.ticks = first_tick..self.streams.order.tick() + 1;
    }

    pub fn end_work(&mut self, call: &Call, stream: Stream, begun: &Begun, error: i32) {
        self.end_sides(call, begun, error);
        match begun.wait {
            _ if error != 0 => {
                self.streams.withdraw(
                    &mut self.log,
                    &mut self.transfers,
                    stream,
                    begun.ticks.clone(),
                );
                self.end_transfers(call);
            }
            Wait::Promised => self.stream(call, StreamEvent::WaitedForStream { stream }),
            Wait::ByChance(chance) => self.streams.waited_by_chance(stream, chance),
            Wait::No | Wait::IfSet => {}
        }
    }

    /// Before the block of `span` is freed in `stream`, which does not wait for other streams.
    pub fn freeing_in_stream(&mut self, call: &Call, stream: Stream, span: Span) {
        let Self { log, streams, memory, transfers, .. } = self;
        streams.order.advance(stream);
        let is_unordered = streams.unordered_with(stream);
        let standing =
            |log: &Log<H>, _, it: &Flying| is_unordered(it).then(|| streams.standing(log, it));
        if call.library_call.is_none() {
            let (blocks, in_flight) = (&mut memory.blocks, &mut transfers.in_flight);
            conflicts::memory_ended(
                log,
                blocks,
                in_flight,
                call,
                (Intrusion::Free, span),
                standing,
            );
        }
        streams.forget_answers(log);
        self.end_work_on(call, span);
    }

    pub(super) fn end_work_on(&mut self, call: &Call, span: Span) {
        let queued = self.transfers.in_flight.queued_over(span);
        let queued = queued.filter(|(_, it)| !it.is_summary);
        self.transfers.endings.extend(queued.map(|(ticket, _)| Ending::Unseen(ticket)));
        self.end_transfers(call);
    }

    pub(super) fn begin_sides(&mut self, call: &Call, work: &Work, begun: &mut Begun) {
        let &Work { stream, sides, waits } = work;
        let (mut residences, mut bytes) = ([Residence::Elsewhere; 2], 0);
        for (side, residence) in sides.iter().zip(&mut residences) {
            let size = side.extent.size();
            if size > 0 {
                (*residence, bytes) =
                    (Residence::of(&self.log.host, &self.memory, side.span()), bytes.max(size));
            }
        }
        if bytes == 0 {
            return;
        }
        self.note_gpu_copy();
        begun.wait = match waits(&residences[..sides.len()], bytes) {
            Wait::IfSet => self.streams.settings.wait_of(&self.memory, work),
            wait => wait,
        };
        // A GPU-aware library copies the very buffers that it has in flight.
        let is_followed = call.library_call.is_none();
        let is_queued = is_followed && begun.wait != Wait::Promised;
        for (side, &residence) in sides.iter().zip(&residences) {
            let mut buffer = Buffer::contiguous(Channel::Gpu, side.access, side.span());
            side.extent.describe(&mut buffer);
            buffer.certainty = if is_followed { Certainty::Exact } else { Certainty::Unordered };
            let span = buffer.span;
            let is_in_use = |it: &mut Self| it.transfers.in_flight.has_any_over(span);
            begun.is_signal |= begun.wait != Wait::Promised
                && side.access.writes()
                && !residence.is_on_device()
                && bytes <= FLAG_BYTES;
            let is_wanted = match residence {
                Residence::Device | Residence::Managed | Residence::Pinned if is_queued => {
                    buffer.hold = Hold::Queue;
                    let ticket = self.begin_by(call, &buffer, Some(&work.stream), None);
                    self.queue(call, stream, ticket);
                    continue;
                }
                Residence::Device => is_followed && (self.communicates || is_in_use(self)),
                Residence::Managed | Residence::Pinned => true,
                Residence::Imported(import) => {
                    self.use_import(call, import, buffer.span, buffer.access);
                    false
                }
                Residence::Elsewhere | Residence::Pageable => {
                    begun.invalid.extend(self.check_work_bounds(call, &buffer));
                    is_in_use(self)
                }
            };
            begun.tickets.extend(is_wanted.then(|| self.begin(call, &buffer, Some(stream))));
        }
    }

    pub(super) fn end_sides(&mut self, call: &Call, begun: &Begun, error: i32) {
        for &key in &begun.invalid {
            self.checks.bounds.ended(&mut self.log, key, Some(error), None);
        }
        self.finish_transfers(call, &begun.tickets, Outcome::of_error(error));
    }

    pub(super) fn use_import(&mut self, call: &Call, import: Id, span: Span, access: Access) {
        let message = call.library_call.and(Some(self.latest_message)).filter(|&it| it != 0);
        self.checks.ipc.used(&mut self.log, call, import, (span, access), message);
    }

    pub(super) fn check_work_bounds(&mut self, call: &Call, buffer: &Buffer) -> Option<u64> {
        let (log, blocks, bounds) = (&mut self.log, &self.memory.blocks, &mut self.checks.bounds);
        let invalid = bounds.check(log, blocks, blocks.gpu_at(buffer.span.start), buffer)?;
        let (key, site) = (log.next_seq(), log.site(call));
        bounds.record(log, key, site, buffer, *invalid, None);
        Some(key)
    }

    #[inline(always)]
    pub(super) fn queue(&mut self, call: &Call, stream: Stream, ticket: Ticket) {
        self.streams.enqueue(&mut self.log, &mut self.transfers, (stream, ticket), true);
        self.end_transfers(call);
    }

    fn note_gpu_copy(&mut self) {
        let seq = self.log.next_seq();
        self.log.set_gauge(Gauge::LastGpuCopy, seq);
    }
}

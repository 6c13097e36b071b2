//! Copies and memsets. Those that outlast their call stay in flight until a wait covers them.

use arrayvec::ArrayVec;
use pinwatch_trace::{Gauge, Hold, MemoryKind, Site, Slot, Span, Tally, facts};

use super::order::{Item, Stream};
use super::shape::Side;
use crate::recorder::decay::mix;
use crate::recorder::folds::FoldKey;
use crate::recorder::{Buffer, Caller, Outcome, Recorder, Ticket};
use crate::thread::Thread;
use crate::{options, sys};

/// A runtime makes all its copies from one place, so only a stack tells the program's lines
/// apart. After this many, a call is taken for the earlier one that had the same buffer.
const STACKS: u32 = 4096;
/// The host may be polling what is written to it in up to this many bytes.
const FLAG_BYTES: u64 = 8;

pub struct Work<'a> {
    pub caller: Caller,
    pub stream: Stream,
    pub is_async: bool,
    /// At most two.
    pub sides: &'a [Side],
}

/// What is left to do when the call has returned.
#[derive(Default)]
pub struct Begun {
    tickets: ArrayVec<Ticket, 2>,
    strays: ArrayVec<Slot, 2>,
    pub(super) waits: bool,
}

/// Where a side lies. A block is named by its record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Device(u64),
    Host(u64),
    Imported,
    Registered,
    /// Pageable memory, as a rule.
    Unknown,
}

impl Begun {
    #[inline]
    pub fn is_over(&self) -> bool {
        !self.waits && self.tickets.is_empty() && self.strays.is_empty()
    }
}

impl Place {
    fn is_on_device(self) -> bool {
        matches!(self, Self::Device(_) | Self::Imported)
    }
}

impl Recorder {
    /// Recorded before the call, which may be the one that kills the job.
    pub fn begin_work(&mut self, work: &Work) -> Begun {
        let mut begun = Begun::default();
        if self.gpu.graphs.capture_work(work) || work.sides.iter().all(|it| it.span().is_empty()) {
            return begun;
        }
        let seq = self.log.next_seq();
        self.log.ring.set_gauge(Gauge::LastGpuCopy, seq);
        self.gpu.order.advance(work.stream);
        let places: ArrayVec<Place, 2> =
            work.sides.iter().map(|side| self.place_of(side.span())).collect();
        let on_device = places.iter().filter(|place| place.is_on_device()).count();
        begun.waits = match work.is_async {
            true => places.contains(&Place::Unknown) || places.len() == 2 && on_device == 0,
            false => on_device < places.len(),
        };
        let sides = || work.sides.iter().zip(places.iter().copied());
        let is_flag = |(side, place): (&Side, Place)| {
            side.access.writes() && !place.is_on_device() && side.span().len() <= FLAG_BYTES
        };
        if !begun.waits && sides().any(is_flag) {
            self.signalled(work.stream);
        }
        // A GPU-aware MPI copies the very buffers that it has in flight.
        let is_followed = Thread::current().mpi_call.get().is_none() && self.gpu.order.gates == 0;
        let is_queued = is_followed && !begun.waits;
        let (stack, era, mut folds) = (self.telling_stack(), self.repeat_era(), ArrayVec::new());
        for (side, place) in sides() {
            if matches!(place, Place::Host(_)) {
                self.note_transferred(side.span());
            }
            let mut buffer = self.gpu.layouts.buffer(side);
            buffer.is_exact &= is_followed;
            buffer.hold = if is_queued { Hold::Queue } else { Hold::Call };
            let is_checked = options::verifies() && self.stays_unchanged(&buffer);
            let ticket = match place {
                Place::Device(_) if !is_followed => None,
                Place::Device(block) => {
                    self.begin_in_block(work.caller, &buffer, block, stack, true)
                }
                Place::Host(block) => {
                    self.begin_in_block(work.caller, &buffer, block, stack, false)
                }
                Place::Registered => self.begin_pinnable(work.caller, &buffer),
                Place::Imported => {
                    self.import_used(work.caller, side, stack);
                    None
                }
                Place::Unknown => {
                    begun.strays.extend(self.note_stray_work(work.caller.name, &buffer));
                    let is_in_flight = self.flight.over(buffer.span).next().is_some();
                    is_in_flight.then(|| self.begin_pinnable(work.caller, &buffer)).flatten()
                }
            };
            match ticket {
                Some(ticket) if is_queued => {
                    folds.push(ticket.fold);
                    self.enqueue(work.stream, Item::Transfer { ticket, is_checked })
                }
                _ => begun.tickets.extend(ticket),
            }
        }
        let is_in_block = |place: &Place| matches!(place, Place::Device(_) | Place::Host(_));
        let is_plain = is_queued && places.iter().all(is_in_block) && !sides().any(is_flag);
        if is_plain
            && stack == 0
            && !options::verifies()
            && self.log.position(work.caller.return_address) == 0
        {
            self.remember_work(work, folds, era);
        }
        begun
    }

    pub fn end_work(&mut self, work: &Work, begun: &Begun, error: i32) {
        for &stray in &begun.strays {
            self.log.ring.set_tally(stray, Tally::Received, u64::from(error as u32) + 1);
            self.log.hurry();
        }
        self.finish_transfers(&begun.tickets, Outcome { error, received: None });
        if error != 0 {
            // What was queued for it will never run.
            self.signalled(work.stream);
        } else if begun.waits {
            self.stream_waited(work.caller.name, work.stream);
        }
    }

    /// For a copy in a stream that is not known, which is taken to end with its call.
    pub fn unordered_copy(&mut self, caller: Caller, side: &Side) -> Option<Ticket> {
        let buffer = Buffer { is_exact: false, ..self.gpu.layouts.buffer(side) };
        match self.place_of(buffer.span) {
            Place::Host(_) | Place::Registered => {
                let seq = self.log.next_seq();
                self.log.ring.set_gauge(Gauge::LastGpuCopy, seq);
                self.begin_pinnable(caller, &buffer)
            }
            _ => None,
        }
    }

    #[inline]
    fn place_of(&self, span: Span) -> Place {
        match self.gpu.memory.blocks.at(span.start) {
            Some(block) if block.is_overrun_by(span) => Place::Unknown,
            Some(block) if block.import.is_some() => Place::Imported,
            Some(block) if block.kind == MemoryKind::Device => Place::Device(block.record.seq),
            Some(block) => Place::Host(block.record.seq),
            None if self.is_registered_with_gpu(span) => Place::Registered,
            None => Place::Unknown,
        }
    }

    /// Zero once stacks are no longer taken for every call.
    #[inline]
    pub(super) fn telling_stack(&mut self) -> u32 {
        if self.gpu.stacks_taken == STACKS {
            return 0;
        }
        self.gpu.stacks_taken += 1;
        self.log.stack_here()
    }

    /// A driver's block cannot go stale for the driver, so this needs no witness.
    #[inline]
    pub(super) fn begin_in_block(
        &mut self,
        caller: Caller,
        buffer: &Buffer,
        block: u64,
        stack: u32,
        is_for_mpi_only: bool,
    ) -> Option<Ticket> {
        let mut context = self.log.position(caller.return_address);
        mix(&mut context, (block, stack, buffer.hold, buffer.is_exact));
        let key = FoldKey::new(caller, buffer, context);
        if let Some(id) = self.folds.find(&key) {
            return Some(self.repeat(id));
        }
        if is_for_mpi_only && !self.log.has_fact(facts::RANK) {
            return None;
        }
        let stack = if stack == 0 { self.log.stack_here() } else { stack };
        let site = Site { call: self.log.call_id(caller.name), stack };
        let event = self.transfer_event(buffer, false);
        let record = self.log.write_at(sys::now(), site, buffer.span, event);
        let ticket = self.first(buffer, site, record)?;
        self.folds.publish(&mut self.log, key, ticket.fold);
        Some(ticket)
    }

    /// Whether no queued work may write the buffer. If it is itself written, the checksums of the
    /// queued sources under it become void.
    fn stays_unchanged(&mut self, buffer: &Buffer) -> bool {
        let mut stays = true;
        for item in self.gpu.order.items_mut() {
            match item {
                Item::Transfer { ticket, is_checked } => {
                    let queued = &self.folds[ticket.fold].buffer;
                    if queued.span.overlaps(buffer.span) {
                        *is_checked &= !buffer.access.writes();
                        stays &= !queued.access.writes();
                    }
                }
                _ => stays = false,
            }
        }
        stays
    }
}

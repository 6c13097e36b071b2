//! The start of a transfer, which every buffer of every call goes through. All that is not needed
//! for one that repeats an earlier one lies out of line.

use pinwatch_trace::{ALWAYS_COPIED_BYTES, Channel, Hold, MemoryKind, Site};

use super::Tracker;
use crate::checks::Invalid;
use crate::host::{Call, Host};
use crate::log::{Id, hash};
use crate::memory::{Meeting, Owner, Use};
use crate::transfers::{Buffer, Key, Stream, Ticket};

/// What is known of the memory under a buffer.
struct Ground {
    /// The GPU driver's block that it begins in, or zero.
    block: Id,
    invalid: Option<Box<Invalid>>,
    /// `None` if its holders were not looked for.
    meeting: Option<Meeting>,
    /// It needs a holder, and has none.
    is_homeless: bool,
}

impl Ground {
    /// `None` if the transfer needs a record of its own.
    #[inline(always)]
    fn key(&self, site: Site, buffer: &Buffer) -> Option<Key> {
        let holders = match self.meeting {
            Some(Meeting { has_stale_registration: true, .. }) => return None,
            Some(Meeting { digest, home, .. }) => hash((digest, home)),
            None => 0,
        };
        (self.invalid.is_none() && !self.is_homeless)
            .then(|| Key::new(site, buffer, holders.wrapping_add(self.block)))
    }
}

impl<H: Host> Tracker<H> {
    /// `stream` is the one that it is about to go into, if any.
    #[inline(always)]
    pub(super) fn begin(&mut self, call: &Call, buffer: &Buffer, stream: Option<Stream>) -> Ticket {
        self.begin_by(call, buffer, stream.as_ref(), None)
    }

    /// For `by`, see [`crate::Registered::serves`].
    #[inline(never)]
    pub(super) fn begin_by(
        &mut self,
        call: &Call,
        buffer: &Buffer,
        stream: Option<&Stream>,
        by: Option<&Owner>,
    ) -> Ticket {
        let site = self.log.site(call);
        let mut ground = Ground { block: 0, invalid: None, meeting: None, is_homeless: false };
        self.accounting.transferred(&mut self.log, buffer.span);
        self.examine(call, buffer, by, &mut ground);
        let Self { log, transfers, streams, .. } = self;
        let rivals = streams.rivals(log, &transfers.in_flight, buffer, stream.copied());
        let ticket = match ground.key(site, buffer).and_then(|key| transfers.repeat(log, key)) {
            Some(record) => transfers.in_flight.add(log, (buffer, ground.block != 0), record),
            None => self.begin_new(call, site, buffer, &mut ground),
        };

        let Self { log, memory, transfers, checks, streams, .. } = self;
        let in_flight = &mut transfers.in_flight;
        if ground.meeting.as_ref().is_some_and(|it| buffer.may_be_pinned() || !it.stale.is_empty())
        {
            in_flight.want_size(log, ticket);
        }
        if ground.block != 0 && buffer.is_librarys() {
            checks.bounds.transferred(log, ground.block, buffer, &in_flight[ticket].record);
        }
        let parts = (&mut memory.blocks, &*streams);
        checks.begun(log, parts, in_flight, (ticket, buffer), (stream.copied(), rivals));
        if buffer.is_librarys() && !matches!(buffer.hold, Hold::Call | Hold::Queue) {
            checks.loans.begun(log, in_flight, (ticket, buffer));
        }
        if checks.forks.has_children()
            && buffer.span.len() > ALWAYS_COPIED_BYTES
            && buffer.channel == Channel::Network
        {
            checks.forks.transferred(log, memory, &in_flight[ticket].record);
        }
        self.pass_on_changes();
        ticket
    }

    #[inline(always)]
    fn examine(&mut self, call: &Call, buffer: &Buffer, by: Option<&Owner>, ground: &mut Ground) {
        let Self { log, memory, checks, .. } = self;
        let block = memory.blocks.gpu_at(buffer.span.start);
        // No cache of host memory keeps a GPU's own, unless it is seen to register it.
        let is_on_device = block.is_some_and(|block| block.what.kind == MemoryKind::Device);
        ground.block = block.map_or(0, |block| block.id);
        if buffer.is_librarys() {
            ground.invalid = match checks.bounds.check(log, &memory.blocks, block, buffer) {
                None if ground.block == 0 => Invalid::in_heap(log, &mut memory.blocks, buffer),
                invalid => invalid,
            };
        }
        if (buffer.hold, buffer.channel) == (Hold::Epoch, Channel::Network) {
            log.hints().note_one_sided();
        }
        // A driver's block cannot go stale for that driver.
        if (buffer.may_be_pinned() || log.hints().has_stale_keys())
            && (buffer.is_librarys() || ground.block == 0)
            && let Some(pinner) = buffer.channel.pinner()
        {
            let (in_place, by) = (buffer.in_place(), by.copied());
            let usage = Use { bytes: buffer.bytes(), pinner, in_place, by };
            let meeting = ground.meeting.insert(Meeting::default());
            memory.meet(log, call, &usage, meeting);
            ground.is_homeless = meeting.home == 0
                && !is_on_device
                && in_place.is_some_and(|message| memory.has_room_for_buffer(log, message));
        }
    }

    /// Writes the record of a transfer that repeats no earlier one, and puts it in flight.
    #[inline(never)]
    fn begin_new(
        &mut self,
        call: &Call,
        site: Site,
        buffer: &Buffer,
        ground: &mut Ground,
    ) -> Ticket {
        let Self { log, memory, transfers, checks, .. } = self;
        let stale = ground.meeting.as_ref().filter(|it| !it.stale.is_empty());
        let allocation = ground
            .meeting
            .is_some()
            .then(|| memory.blocks.record_around(log, buffer.span))
            .flatten();
        let record = transfers.write(log, (site, &call.time), buffer, stale.is_some());
        let ticket = transfers.in_flight.add(log, (buffer, ground.block != 0), record.clone());
        if let Some(meeting) = stale {
            transfers.in_flight[ticket].is_suspect = true;
            let transfer = (ticket, &transfers.in_flight[ticket]);
            checks.stale_uses.begin(log, memory, transfer, allocation.as_ref(), meeting);
        }
        if let Some(meeting) =
            ground.meeting.as_mut().filter(|_| std::mem::take(&mut ground.is_homeless))
        {
            memory.add_buffer(log, &record, buffer.largest_message, allocation);
            meeting.home = record.seq;
        }
        if let Some(key) = ground.key(site, buffer) {
            transfers.remember(log, key, record);
        } else if let Some(invalid) = ground.invalid.take() {
            transfers.in_flight[ticket].is_suspect = true;
            transfers.in_flight.want_size(log, ticket);
            checks.bounds.record(log, ticket.since(), site, buffer, *invalid, Some(&record));
        }
        ticket
    }
}

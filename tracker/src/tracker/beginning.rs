//! The start of a transfer, which every buffer of every call goes through. All that is not needed
//! for one that repeats an earlier one lies out of line.

use pinwatch_trace::{ALWAYS_COPIED_BYTES, Channel, Hold, MemoryKind, Site};

use super::Tracker;
use crate::checks::{Invalid, marks_for};
use crate::host::{Call, Host};
use crate::log::Id;
use crate::memory::{Meeting, Owner, Use};
use crate::transfers::{Buffer, Key, Marks, Stream, Ticket};

/// What is known of the memory under a buffer.
struct Ground {
    /// The GPU driver's block that it begins in, or zero.
    block: Id,
    marks: Marks,
    /// Whether its holders were looked for.
    is_searched: bool,
    /// See [`crate::memory::Holders::home_of`].
    home: Id,
    /// It needs a holder, and has none.
    is_homeless: bool,
    invalid: Option<Box<Invalid>>,
    stale: Option<Box<Meeting>>,
}

impl Ground {
    /// `None` if the transfer needs a record of its own.
    #[inline(always)]
    fn key(&self, site: Site, buffer: &Buffer) -> Option<Key> {
        let stale = match &self.stale {
            Some(meeting) if meeting.has_stale_registration => return None,
            Some(meeting) => meeting.digest,
            None => 0,
        };
        let memory = stale ^ self.home ^ self.block.rotate_left(32);
        (self.invalid.is_none() && !self.is_homeless).then(|| Key::new(site, buffer, memory))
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
        self.accounting.transferred(&mut self.log, buffer.span);
        let ground = self.examine(call, buffer, by);
        let block = ground.block;
        let wants_size = ground.is_searched && buffer.may_be_pinned() || ground.stale.is_some();
        let Self { log, transfers, streams, .. } = self;
        let rivals = streams.rivals(log, &mut transfers.in_flight, buffer, stream.copied());
        let ticket = if let Some(key) = ground.key(site, buffer)
            && let Some(record) = transfers.repeat(log, key)
        {
            transfers.in_flight.add(log, (buffer, ground.marks), record)
        } else {
            self.begin_new(call, site, buffer, ground)
        };

        let Self { log, memory, transfers, checks, streams, .. } = self;
        let in_flight = &mut transfers.in_flight;
        if wants_size {
            in_flight.want_size(log, ticket);
        }
        if block != 0 && buffer.is_librarys() {
            checks.bounds.transferred(log, block, buffer, &in_flight[ticket].record);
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
    fn examine(&mut self, call: &Call, buffer: &Buffer, by: Option<&Owner>) -> Ground {
        let Self { log, memory, checks, .. } = self;
        let block = memory.blocks.gpu_at(buffer.span.start);
        // No cache of host memory keeps a GPU's own, unless it is seen to register it.
        let is_on_device = block.is_some_and(|block| block.what.kind == MemoryKind::Device);
        let invalid =
            buffer.is_librarys().then(|| checks.bounds.check(log, &memory.blocks, block, buffer));
        // A datatype that leaves a driver's block may have further parts on the heap.
        let is_drivers =
            block.is_some_and(|it| buffer.layout.is_none() || it.what.span.contains(buffer.span));
        let block = block.map_or(0, |block| block.id);
        let invalid = match invalid {
            Some(None) if block == 0 => Invalid::in_heap(log, &mut memory.blocks, buffer),
            invalid => invalid.flatten(),
        };
        if (buffer.hold, buffer.channel) == (Hold::Epoch, Channel::Network) {
            log.hints().note_one_sided();
        }
        let marks = if is_drivers { Marks::None } else { marks_for(log, &memory.blocks, buffer) };
        let mut ground = Ground {
            block,
            marks,
            is_searched: false,
            home: 0,
            is_homeless: false,
            invalid,
            stale: None,
        };
        // A driver's block cannot go stale for that driver.
        if (buffer.may_be_pinned() || log.hints().has_stale_keys())
            && (buffer.is_librarys() || block == 0)
            && let Some(pinner) = buffer.channel.pinner()
        {
            let (in_place, by) = (buffer.in_place(), by.copied());
            let usage = Use { bytes: buffer.bytes(), pinner, in_place, by };
            (ground.stale, ground.is_searched) = (memory.meet(log, call, usage), true);
            if let Some(message) = in_place {
                ground.home = memory.holders.home_of(buffer.span, message, log.options.page);
                ground.is_homeless =
                    ground.home == 0 && !is_on_device && memory.has_room_for_buffer(log, message);
            }
        }
        ground
    }

    /// Writes the record of a transfer that repeats no earlier one, and puts it in flight.
    #[inline(never)]
    fn begin_new(
        &mut self,
        call: &Call,
        site: Site,
        buffer: &Buffer,
        mut ground: Ground,
    ) -> Ticket {
        let Self { log, memory, transfers, checks, .. } = self;
        let allocation =
            ground.is_searched.then(|| memory.blocks.record_around(log, buffer.span)).flatten();
        let record = transfers.write(log, (site, &call.time), buffer, ground.stale.is_some());
        let is_homeless = std::mem::take(&mut ground.is_homeless);
        if is_homeless {
            ground.home = record.seq;
        }
        ground.key(site, buffer).inspect(|&key| transfers.remember(log, key, &record));
        let ticket = transfers.in_flight.add(log, (buffer, ground.marks), record);
        let is_suspect = ground.stale.is_some() || ground.invalid.is_some();
        if !is_suspect && !is_homeless {
            return ticket;
        }

        let record = log.keep(&transfers.in_flight[ticket].record);
        transfers.in_flight[ticket].is_suspect = is_suspect;
        if let Some(meeting) = &ground.stale {
            let transfer = (ticket, buffer, &record);
            checks.stale_uses.begin(log, memory, transfer, allocation.as_ref(), meeting);
        }
        if is_homeless {
            memory.add_buffer(log, &record, buffer.largest_message, allocation);
        }
        if let Some(invalid) = ground.invalid {
            transfers.in_flight.want_size(log, ticket);
            checks.bounds.record(log, ticket.since(), site, buffer, *invalid, Some(&record));
        }
        ticket
    }
}

//! Under `--watch-access`: keeps the list of the buffers that the process watches for the host's
//! own loads and stores, says when each watch must end, and records what was seen.

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{
    AccessesWatched, Affects, Channel, Coverage, Hold, HostAccess, MemoryKind, Note, Operation,
    Sensor, Site, Span, Transfer, facts,
};
use rustc_hash::FxHashMap;

use crate::host::{Cap, Gap, Host};
use crate::log::{FEW, Hazard, Kept, Log, Occurrence};
use crate::memory::Blocks;
use crate::streams::FLAG_BYTES;
use crate::transfers::{Buffer, Flying, InFlight, Stream, Ticket};

/// Each can split a mapping in three, and Linux allows a process 65,530 mappings.
const WATCHES: Cap = Cap::lossy(
    4096,
    &Gap {
        name: "watches",
        affects: Affects::Detail,
        text: "--watch-access watches 4,096 buffers at a time, and more were pending",
    },
);

pub static SHARED: Gap = Gap {
    name: "watch-shared",
    affects: Affects::Detail,
    text: "--watch-access did not watch some pending buffers to the end, because another transfer, \
           a kernel or a window had the same bytes",
};

/// What the process is to do before the current call goes on.
#[derive(Clone, Copy)]
pub enum WatchOrder {
    /// Work has been queued on a GPU.
    Start(Ticket),
    /// A library is about to be given the same bytes, and needs their pages as they were.
    Unprotect(Ticket),
    /// `is_judged`: the bytes must still be as they were.
    End { ticket: Ticket, is_judged: bool },
}

/// What may be done to watch a buffer.
pub struct WatchPlan {
    pub buffer: Buffer,
    pub how: Watching,
    pub may_protect: bool,
    /// Nothing but the transfer itself may change the bytes.
    pub may_compare: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watching {
    /// Nothing may store to it.
    Source,
    /// Nothing may touch it, and the library writes to a private copy.
    Target,
    /// Nothing may touch it but the GPU.
    Download,
    /// As a download, but so small that the host may be polling it.
    Flag,
    /// The GPU may write any part, and the host may use the others.
    Managed,
}

/// An access of the host's.
#[derive(Clone, Copy)]
pub struct Seen {
    pub site: Site,
    pub thread: u32,
    pub address: u64,
    pub operation: Operation,
    pub sensor: Sensor,
}

#[derive(Default)]
pub struct Accesses {
    /// The record of each watched transfer.
    watched: FxHashMap<Ticket, Kept>,
    pub orders: Vec<WatchOrder>,
    counts: FxHashMap<(Coverage, bool), Kept>,
    had_pending_buffers: bool,
}

/// Whether the program has the buffer within its reach while it is in flight.
pub fn is_pending_on_host(blocks: &Blocks, buffer: &Buffer) -> bool {
    let outlasts_call = matches!(buffer.hold, Hold::Request | Hold::Epoch | Hold::Partitioned);
    let is_queued = matches!(buffer.hold, Hold::Queue | Hold::Kernel);
    (outlasts_call || is_queued)
        && buffer.channel != Channel::Local
        && match blocks.gpu_at(buffer.span.start).map(|block| block.what.kind) {
            Some(MemoryKind::Device) => false,
            Some(MemoryKind::Managed) => true,
            _ => buffer.hold != Hold::Kernel,
        }
}

pub fn is_flag(buffer: &Buffer) -> bool {
    buffer.hold == Hold::Queue && buffer.access.writes() && buffer.size <= FLAG_BYTES
}

impl Accesses {
    /// `stream` is the one that the transfer is about to go into, if any.
    #[inline(always)]
    pub fn begun(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &Blocks,
        in_flight: &InFlight,
        (ticket, buffer): (Ticket, &Buffer),
        stream: Option<Stream>,
    ) {
        if (self.had_pending_buffers || buffer.hold == Hold::Call) && !log.options.watches_accesses
        {
            return;
        }
        let is_pending = is_pending_on_host(blocks, buffer);
        if is_pending && !std::mem::replace(&mut self.had_pending_buffers, true) {
            log.fact(facts::HAD_PENDING_BUFFERS, "");
        }
        if log.options.watches_accesses {
            self.make_way(log, in_flight, ticket, stream);
            let is_queued = is_pending && buffer.channel == Channel::Gpu;
            self.orders.extend(is_queued.then_some(WatchOrder::Start(ticket)));
        }
    }

    /// No page is protected for two transfers, or while a library uses it.
    #[inline(never)]
    fn make_way(
        &mut self,
        log: &mut Log<impl Host>,
        in_flight: &InFlight,
        ticket: Ticket,
        stream: Option<Stream>,
    ) {
        let new = &in_flight[ticket].buffer;
        for (other, flying) in in_flight.over(new.span) {
            let old = &flying.buffer;
            if !self.watched.contains_key(&other) || old.bytes().first_shared(new.bytes()).is_none()
            {
                continue;
            }
            let is_succeeded = flying.place.is_some_and(|place| Some(place.stream) == stream)
                && (new.hold, new.access) == (old.hold, old.access)
                && new.span.contains(old.span);
            if is_succeeded || old.access.writes() || new.access.writes() {
                self.orders.push(WatchOrder::End { ticket: other, is_judged: true });
                (!is_succeeded).then(|| log.report(&SHARED));
            } else {
                self.orders.push(WatchOrder::Unprotect(other));
            }
        }
    }

    #[inline]
    pub fn landed(&mut self, (ticket, flying): (Ticket, &Flying), is_seen: bool) {
        // The end of a flag always counts as unseen, since the host may have polled it.
        self.end(ticket, (is_seen || is_flag(&flying.buffer)) && !flying.is_lost);
    }

    #[inline]
    pub fn end(&mut self, ticket: Ticket, is_judged: bool) {
        if !self.watched.is_empty() && self.is_watched(ticket) {
            self.orders.push(WatchOrder::End { ticket, is_judged });
        }
    }

    pub fn is_watched(&self, ticket: Ticket) -> bool {
        self.watched.contains_key(&ticket)
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.watched.keys().copied()
    }

    pub fn has_room(&self, log: &mut Log<impl Host>) -> bool {
        log.has_room(&WATCHES, self.watched.len())
    }

    pub fn watch(&mut self, ticket: Ticket, record: Kept) {
        self.watched.insert(ticket, record);
    }

    pub fn unwatch(&mut self, ticket: Ticket) {
        self.watched.remove(&ticket);
    }

    pub fn count(&mut self, log: &mut Log<impl Host>, coverage: Coverage, is_copied: bool) {
        let note = Note::AccessesWatched(AccessesWatched { coverage, is_copied });
        (self.counts.entry((coverage, is_copied)))
            .and_modify(|record| log.add(record, REPEATS, 1))
            .or_insert_with(|| log.write(Site::default(), Span::default(), note));
    }

    pub fn record(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        ticket: Ticket,
        Seen { site, thread, address, operation, sensor }: Seen,
    ) {
        let Some(transfer) = self.watched.get(&ticket) else { return };
        let block = blocks.record_around(log, transfer.span);
        let access = HostAccess {
            transfer: transfer.seq.into(),
            block: block.as_ref().map_or(0, |block| block.seq).into(),
            operation,
            sensor,
            accessor: thread,
        };
        let record = log.write(site, Span::new(address, 1), Note::HostAccess(access));
        let is_past_message = (log.get(transfer, Transfer::RECEIVED))
            .is_some_and(|bytes| address - transfer.span.start >= bytes);
        if !is_past_message {
            log.raise(Hazard::AccessInFlight, &record, transfer.site);
        }
        let mut occurrence = Occurrence::new(record, (operation, sensor, is_past_message));
        occurrence.cite(transfer);
        occurrence.attach(&block);
        log.keep_example(occurrence, &FEW);
    }
}

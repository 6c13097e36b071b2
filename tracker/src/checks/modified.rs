//! Under `--verify`: notices a store into a buffer in flight.
//!
//! The checksum of a buffer that is only read must stay as it is. One change to the buffer of a
//! receive may be the message arriving. But that writes each byte once, so a byte that changes twice
//! was written by something else too.

use pinwatch_trace::{Access, Affects, Bytes, Channel, Hold, MemoryKind, Site, Span};
use rustc_hash::FxHashMap;

use super::readbacks::Readbacks;
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedMap, Kept, Log};
use crate::memory::Blocks;
use crate::transfers::{Buffer, Flying, InFlight, Ticket};

/// Each look costs time for every byte that is followed.
const RECEIVES: Cap = Cap::lossy(
    32,
    &Gap {
        name: "verified-receives",
        affects: Affects::Detail,
        text: "--verify looks for stores into 32 pending receives at a time, and more were pending",
    },
);
const RECEIVE_BYTES: u64 = 512;
static LONG_RECEIVE: Gap = Gap {
    name: "verified-bytes",
    affects: Affects::Detail,
    text: "--verify looks for stores into the first 512 bytes of a pending receive, and some were longer",
};

static UNREAD_SOURCE: Gap = Gap {
    name: "verified-device-buffers",
    affects: Affects::Detail,
    text: "--verify could not read some pending sends in device or managed memory",
};

/// A source that is read through the GPU driver, at the start of its transfer and at the end.
struct OnGpu {
    buffer: Buffer,
    record: Kept,
    checksum: Option<u64>,
    ended_at: Option<Site>,
}

struct Arrival {
    address: u64,
    /// Each byte as it was last seen, and how often it has changed.
    bytes: Vec<u8>,
    changes: Vec<u8>,
}

pub struct Modifications {
    checksums: FxHashMap<Ticket, u64>,
    on_gpu: FxHashMap<Ticket, OnGpu>,
    arrivals: BoundedMap<Ticket, Arrival>,
}

impl Default for Modifications {
    fn default() -> Self {
        let (checksums, on_gpu) = Default::default();
        Self { checksums, on_gpu, arrivals: BoundedMap::new(RECEIVES) }
    }
}

impl Arrival {
    fn look(&mut self, host: &impl Host) {
        let mut now = self.bytes.clone();
        if host.read(self.address, &mut now) && now != self.bytes {
            for ((changes, before), now) in self.changes.iter_mut().zip(&self.bytes).zip(&now) {
                *changes = changes.saturating_add(u8::from(before != now));
            }
            self.bytes = now;
        }
    }
}

impl Modifications {
    /// `has_unknown_work` if a GPU may be writing anything.
    #[cold]
    pub fn begun(
        &mut self,
        log: &mut Log<impl Host>,
        (blocks, readbacks): (&Blocks, &mut Readbacks),
        in_flight: &InFlight,
        ticket: Ticket,
        has_unknown_work: bool,
    ) {
        let Flying { buffer, record, .. } = &in_flight[ticket];
        let mut is_written_by_stream = buffer.is_stream_ordered() && has_unknown_work;
        if buffer.is_stream_ordered() {
            for (other, queued) in in_flight.queued_over(buffer.span) {
                is_written_by_stream |= queued.buffer.access.writes();
                if buffer.access.writes() {
                    self.checksums.remove(&other);
                }
            }
        }
        if !buffer.is_exclusive() || !buffer.is_exact() {
            return;
        }
        // The CPU would pull managed pages off the GPU by reading them.
        let is_on_gpu = blocks.gpu_over(buffer.span).any(|it| it.what.kind != MemoryKind::Pinned);
        match (buffer.access, buffer.hold) {
            (_, Hold::Call | Hold::Partitioned) => {}
            (Access::Read, Hold::Request | Hold::Epoch) if is_on_gpu => {
                let (buffer, record) = (buffer.clone(), log.keep(record));
                readbacks.request(log, ticket, buffer.span);
                self.on_gpu
                    .insert(ticket, OnGpu { buffer, record, checksum: None, ended_at: None });
            }
            _ if is_on_gpu => {}
            (Access::Read, _) if !is_written_by_stream => {
                self.checksums.extend(log.host.checksum(buffer.bytes()).map(|sum| (ticket, sum)))
            }
            (Access::Write, Hold::Request | Hold::Epoch) => self.await_arrival(log, ticket, buffer),
            _ => {}
        }
    }

    /// Collectives are left out, since they may use their buffers for partial results.
    fn await_arrival(&mut self, log: &mut Log<impl Host>, ticket: Ticket, buffer: &Buffer) {
        let Span { start: address, .. } = buffer.span;
        let mut bytes = vec![0; buffer.span.len().min(RECEIVE_BYTES) as usize];
        if buffer.channel == Channel::Network
            && (buffer.has_status || buffer.peer >= 0)
            && buffer.layout.is_none()
            && log.host.read(address, &mut bytes)
            && self.arrivals.insert(
                log,
                ticket,
                Arrival { address, changes: vec![0; bytes.len()], bytes },
            )
            && buffer.span.len() > RECEIVE_BYTES
        {
            log.report(&LONG_RECEIVE);
        }
    }

    /// For just before a call that may complete receives, and just after one that began one.
    pub fn look_at_receives(&mut self, host: &impl Host) {
        self.arrivals.values_mut().for_each(|arrival| arrival.look(host));
    }

    /// `site` is `None` if a change would prove nothing.
    #[cold]
    pub fn landed_on_gpu<H: Host>(
        &mut self,
        log: &mut Log<H>,
        readbacks: &mut Readbacks,
        ticket: Ticket,
        site: impl FnOnce(&mut Log<H>) -> Option<Site>,
    ) {
        let Some(source) = self.on_gpu.remove(&ticket).filter(|it| it.checksum.is_some()) else {
            return;
        };
        if let ended_at @ Some(_) = site(log) {
            readbacks.request(log, ticket, source.buffer.span);
            self.on_gpu.insert(ticket, OnGpu { ended_at, ..source });
        }
    }

    /// `copy` is where the bytes that were requested now lie. Returns the transfer and the site of
    /// its end, if they have changed.
    pub fn read_back(
        &mut self,
        log: &mut Log<impl Host>,
        ticket: Ticket,
        copy: Option<u64>,
    ) -> Option<(Kept, Site)> {
        let source = self.on_gpu.remove(&ticket)?;
        let Bytes { span, runs } = source.buffer.bytes();
        let now =
            copy.and_then(|it| log.host.checksum(Bytes { span: Span::new(it, span.len()), runs }));
        match (now, source.ended_at) {
            (None, _) => log.report(&UNREAD_SOURCE),
            (_, None) => _ = self.on_gpu.insert(ticket, OnGpu { checksum: now, ..source }),
            (_, Some(site)) => return (now != source.checksum).then_some((source.record, site)),
        }
        None
    }

    /// Stops following a transfer, and returns whether its buffer was modified.
    #[cold]
    pub fn landed(
        &mut self,
        host: &impl Host,
        ticket: Ticket,
        buffer: &Buffer,
        is_seen: bool,
    ) -> bool {
        let has_changed = |before| host.checksum(buffer.bytes()).is_some_and(|now| now != before);
        let was_written_twice = |mut arrival: Arrival| {
            arrival.look(host);
            arrival.changes.iter().any(|&changes| changes > 1)
        };
        let (checksum, arrival) = (self.checksums.remove(&ticket), self.arrivals.remove(&ticket));
        is_seen && (checksum.is_some_and(has_changed) || arrival.is_some_and(was_written_twice))
    }
}

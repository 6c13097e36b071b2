//! Accesses that overran a block, or came after the free of a GPU driver's.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{
    Access, Channel, Event, Gauge, MemoryKind, Record, Stray, Straying, Trace, Transfer, Waits,
    facts, libraries,
};

use super::History;

#[derive(Debug)]
pub struct InvalidAccess<'t> {
    /// Its span is the buffer, and its site is the call's.
    pub record: &'t Record,
    pub access: Access,
    pub how: Straying,
    /// `None` for a GPU call.
    pub transfer: Option<&'t Record>,
    pub block: &'t Record,
    pub kind: MemoryKind,
    pub free: Option<&'t Record>,
    /// The block's first transfer, if the block was replaced.
    pub earlier: Option<&'t Record>,
    /// Whether the address was an argument of a kernel.
    pub is_kernels: bool,
}

impl<'t> History<'t> {
    pub fn invalid_accesses(&self) -> impl Iterator<Item = InvalidAccess<'t>> {
        self.records.iter().filter_map(|record| {
            let Event::Stray(invalid) = record.event else { return None };
            let block = self.record(invalid.block).filter(|_| record.get(WEIGHT) > 0)?;
            let Event::Allocation(allocation) = block.event else { return None };
            let transfer = match invalid.transfer {
                0 => None,
                seq => Some(self.record(seq)?),
            };
            let (free, earlier) = (self.record(invalid.free), self.record(invalid.earlier));
            let (how, access, kind) = (invalid.how, invalid.access, allocation.kind);
            let is_kernels = self.evidence.contains_key(&record.seq);
            Some(InvalidAccess {
                record,
                access,
                how,
                transfer,
                block,
                kind,
                free,
                earlier,
                is_kernels,
            })
        })
    }

    /// The youngest block around `address` that was allocated before `seq`.
    pub fn block_before(&self, seq: u64, address: u64) -> Option<&'t Record> {
        let earlier = &self.records[..self.records.partition_point(|record| record.seq < seq)];
        earlier.iter().rev().find(|record| {
            matches!(record.event, Event::Allocation(_)) && record.span.range().contains(&address)
        })
    }

    /// The sequence number of the last thing that the process did.
    pub fn end(&self) -> u64 {
        let latest_repeat = |record: &Record| match record.event {
            Event::Transfer(_) => record.get(Transfer::LATEST),
            Event::Waits(_) => record.get(Waits::LATEST),
            _ => None,
        };
        self.records.iter().map(|it| it.seq.max(latest_repeat(it).unwrap_or(0))).max().unwrap_or(0)
    }
}

impl InvalidAccess<'_> {
    /// What a GPU call returned.
    pub fn error(&self) -> Option<u64> {
        self.record.get(Stray::ERROR).filter(|_| self.transfer.is_none())
    }

    /// Whether the process died before this use was over.
    pub fn was_fatal(&self, trace: &Trace) -> bool {
        let is_over = match self.transfer {
            Some(transfer) => transfer.get(Transfer::FINISHED) > 0,
            None => self.error().is_some(),
        };
        !is_over
            && trace.gauge(Gauge::Exited) == 0
            && trace.catalog.fact(facts::FINALIZED).is_none()
    }

    /// A heap block has no stack if it is small, or older than the trace.
    pub fn has_known_origin(&self) -> bool {
        self.kind != MemoryKind::Heap || self.block.site.stack != 0
    }

    pub fn memory(&self) -> &'static str {
        memory_name(self.kind)
    }
}

pub fn memory_name(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Device => "device",
        MemoryKind::Managed => "managed",
        MemoryKind::Heap => "heap",
        _ => "pinned",
    }
}

/// GPU work that a library did outside any call that is hooked, as in a thread of its own.
pub(super) fn is_library_work(trace: &Trace, (record, transfer): (&Record, Transfer)) -> bool {
    let frames = trace.catalog.stacks.get(&{ record.site.stack }).into_iter().flatten();
    let modules = frames.filter_map(|frame| trace.catalog.modules.get(&frame.module()));
    let mut libraries = modules.filter_map(|module| libraries::find(&module.path));
    transfer.channel == Channel::Gpu && libraries.any(|library| library.copies_buffers)
}

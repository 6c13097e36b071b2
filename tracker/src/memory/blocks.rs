//! Allocated blocks: a GPU driver's, mappings and large heap blocks.
//!
//! Only a driver's or a library's blocks are written at once. The others wait until a transfer or
//! a registration touches them, which most never see.

use pinwatch_trace::{Affects, Allocation, Event, MemoryKind, Site, Span};

use crate::host::{Cap, Gap, Host};
use crate::log::{Id, Ids, Kept, Log, Table};

const HOST_BLOCKS: Cap = Cap::lossy(
    50_000,
    &Gap {
        name: "blocks",
        affects: Affects::Detail,
        text: "too many large blocks were alive, so findings may not say where some were allocated",
    },
);

#[derive(Clone, Copy)]
pub struct NewBlock {
    pub kind: MemoryKind,
    pub span: Span,
    /// The GPU context or the window whose end takes the block with it, or zero.
    pub context: u64,
    /// Whether a write never gives it another page.
    pub is_shared: bool,
    /// Whether it is a mapping that the next block may continue, so that nothing overruns it.
    pub is_part: bool,
}

impl NewBlock {
    pub fn private(kind: MemoryKind, span: Span) -> Self {
        Self { kind, span, context: 0, is_shared: false, is_part: false }
    }

    /// Whether a GPU driver's pool gave it out, in a stream.
    pub fn is_pooled(&self) -> bool {
        self.context == 0 && !self.is_part
    }

    pub fn of_driver(kind: MemoryKind, span: Span, context: u64) -> Self {
        Self { kind, span, context, is_shared: true, is_part: false }
    }
}

pub struct Block {
    pub id: Id,
    pub what: NewBlock,
    /// Another process's block, whose record is an import.
    pub is_imported: bool,
    site: Site,
    time: u64,
    record: Option<Kept>,
}

/// A GPU driver's block, which always has a record.
pub struct GpuBlock {
    pub record: Kept,
    pub kind: MemoryKind,
    pub is_imported: bool,
}

#[derive(Default)]
pub struct Blocks {
    /// These nest: a heap block may lie in its allocator's mapping.
    host: Table<Block>,
    /// These do not overlap.
    gpu: Table<Block>,
}

fn is_mapping(kind: MemoryKind) -> bool {
    matches!(kind, MemoryKind::Anonymous | MemoryKind::File)
}

impl Block {
    #[inline]
    pub fn is_overrun_by(&self, span: Span) -> bool {
        span.end > self.what.span.end && !self.what.is_part
    }

    /// `None` for a host block that nothing has touched yet.
    pub fn record(&self) -> Option<&Kept> {
        self.record.as_ref()
    }
}

impl Blocks {
    pub fn add_host(&mut self, log: &mut Log<impl Host>, site: Site, what: NewBlock) {
        let NewBlock { kind, span, .. } = what;
        // A driver maps its blocks in calls that are not hooked, too.
        let is_drivers =
            |it: &Block| it.what.kind == MemoryKind::Pinned && it.what.span.contains(span);
        if is_mapping(kind) && self.gpu_over(span).any(is_drivers) {
            return;
        }
        // These ended unseen, or are ending in another thread.
        let ended = self.host_blocks(span, u64::MAX, |old| match is_mapping(kind) {
            true => span.contains(old.span),
            false => old.kind == kind,
        });
        self.end_host(log, &ended);
        let is_librarys = kind == MemoryKind::Library;
        if span.is_empty() || !is_librarys && !log.has_room(&HOST_BLOCKS, self.host.len()) {
            return;
        }
        let (id, time) = (log.next_seq(), if is_librarys { log.now() } else { log.roughly_now() });
        self.host.insert(
            id,
            span,
            Block { id, what, is_imported: false, site, time, record: None },
        );
        if is_librarys {
            self.write_host(log, id);
            log.hurry();
        }
    }

    /// Its addresses must be vacant. `record` is its allocation or its import.
    pub fn add_gpu(
        &mut self,
        log: &Log<impl Host>,
        record: Kept,
        what: NewBlock,
        is_imported: bool,
    ) {
        let (id, site) = (record.seq, record.site);
        if !is_imported {
            log.hints().count_gpu_block(what.span.start, 1);
        }
        let block = Block { id, what, is_imported, site, time: 0, record: Some(record) };
        self.gpu.insert(id, what.span, block);
    }

    pub fn end_gpu(&mut self, log: &mut Log<impl Host>, id: Id) -> Option<GpuBlock> {
        let (span, Block { what, is_imported, record, .. }) = self.gpu.remove(id)?;
        let record = record?;
        if !is_imported {
            log.hints().count_gpu_block(span.start, -1);
            log.mark_ended(&record, Allocation::ENDED);
        }
        Some(GpuBlock { record, kind: what.kind, is_imported })
    }

    /// The addresses of `span` hold nothing of what they held.
    pub fn unmapped(&mut self, log: &mut Log<impl Host>, span: Span, cutoff: u64) {
        let ends = |old: &NewBlock| is_mapping(old.kind) && span.contains(old.span);
        self.end_host(log, &self.host_blocks(span, cutoff, ends));
    }

    /// The wanted ones over `span` that were there at `cutoff`.
    #[inline]
    pub fn host_blocks(
        &self,
        span: Span,
        cutoff: u64,
        is_wanted: impl Fn(&NewBlock) -> bool,
    ) -> Ids {
        self.host.ids(span, |id, block| id <= cutoff && is_wanted(&block.what))
    }

    pub fn has_record_among(&self, host_blocks: &[Id]) -> bool {
        host_blocks.iter().any(|&id| self.host[id].record.is_some())
    }

    #[inline]
    pub fn end_host(&mut self, log: &mut Log<impl Host>, host_blocks: &[Id]) {
        for &id in host_blocks {
            if let Some((_, Block { record: Some(record), .. })) = self.host.remove(id) {
                log.mark_ended(&record, Allocation::ENDED);
            }
        }
    }

    #[inline(always)]
    pub fn gpu_at(&self, address: u64) -> Option<&Block> {
        self.gpu.around(address)
    }

    /// Whether a heap block is known to hold all of `span`.
    #[inline(always)]
    pub fn is_within_heap_block(&self, span: Span) -> bool {
        let block = self.host.around(span.start).map(|it| it.what);
        block.is_some_and(|it| it.kind == MemoryKind::Heap && span.end <= it.span.end)
    }

    #[inline]
    pub fn gpu_over(&self, span: Span) -> impl Iterator<Item = &Block> {
        self.gpu.over(span).map(|(_, block)| block)
    }

    /// This process's own blocks, of any kind.
    pub fn over(&self, span: Span) -> impl Iterator<Item = &Block> {
        let host = self.host.over(span).map(|(_, block)| block);
        host.chain(self.gpu_over(span).filter(|block| !block.is_imported))
    }

    /// Oldest first.
    pub fn of_context(&self, context: u64) -> Vec<NewBlock> {
        let all = self.host.iter().chain(self.gpu.iter());
        let mut owned: Vec<_> = all.filter(|(_, block)| block.what.context == context).collect();
        owned.sort_unstable_by_key(|&(id, _)| id);
        owned.into_iter().map(|(_, block)| block.what).collect()
    }

    /// The innermost block around the middle of `span`: its ends may be rounded to pages.
    pub fn around(&self, span: Span) -> Option<&Block> {
        let middle = span.start + span.len() / 2;
        let gpu = self.gpu_at(middle).filter(|block| !block.is_imported);
        let host = self.host.newest_over(Span::new(middle, 1));
        gpu.filter(|gpu| host.is_none_or(|host| gpu.id > host.id)).or(host)
    }

    /// A file that is mapped again may bring the same pages back.
    pub fn is_file_at(&self, address: u64) -> bool {
        self.around(Span::new(address, 1)).is_some_and(|it| it.what.kind == MemoryKind::File)
    }

    /// The record of the allocation that `span` lies in, written now if it was waiting.
    pub fn record_around(&mut self, log: &mut Log<impl Host>, span: Span) -> Option<Kept> {
        let (id, record) = self.around(span).map(|block| (block.id, block.record.clone()))?;
        Some(record.unwrap_or_else(|| self.write_host(log, id)))
    }

    fn write_host(&mut self, log: &mut Log<impl Host>, id: Id) -> Kept {
        let Block { what, site, time, record, .. } = &mut self.host[id];
        let event = Event::Allocation(Allocation { kind: what.kind });
        record.insert(log.write_at(*time, *site, what.span, event)).clone()
    }
}

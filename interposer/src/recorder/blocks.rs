//! Allocated blocks: a GPU driver's, mappings and large heap blocks.
//!
//! Only a driver's blocks are written at once. The others wait until a transfer or a registration
//! touches them, which most never see.

use pinwatch_trace::{Allocation, Event, Free, Intrusion, MemoryKind, Site, Slot, Span};

use super::Recorder;
use super::log::{Log, Written};
use super::releases::Cause;
use super::table::{Id, Table};
use crate::sys;

/// Past this many, further unpinned blocks go without an allocation site.
const MAX_BLOCKS: usize = 50_000;

pub struct NewBlock {
    pub kind: MemoryKind,
    pub span: Span,
    /// The GPU context whose end takes the block with it, or zero.
    pub context: u64,
    /// Whether a write never gives it another page.
    pub shared: bool,
}

impl NewBlock {
    pub fn private(kind: MemoryKind, span: Span) -> Self {
        Self { kind, span, context: 0, shared: false }
    }
}

pub struct Block {
    pub kind: MemoryKind,
    pub shared: bool,
    context: u64,
    site: Site,
    time: u64,
    slot: Option<Slot>,
}

/// Blocks nest: a heap block may lie in its allocator's mapping.
pub type Blocks = Table<Block>;

fn is_mapping(kind: MemoryKind) -> bool {
    matches!(kind, MemoryKind::Anonymous | MemoryKind::File)
}

impl Recorder {
    /// Returns the block's record, if that is written at once.
    pub fn allocated(&mut self, site: Site, block: NewBlock) -> Option<Slot> {
        let NewBlock { kind, span, context, shared } = block;
        // A driver maps its blocks in calls that are not hooked, too.
        let is_drivers = |(_, old, block): (Id, Span, &Block)| {
            block.kind == MemoryKind::Pinned && old.contains(span)
        };
        if is_mapping(kind) && self.blocks.overlapping(span).any(is_drivers) {
            return None;
        }
        // These ended unseen, or are ending in another thread.
        let replaced = |old: Span, old_kind| {
            if is_mapping(kind) { span.contains(old) } else { old_kind == kind }
        };
        self.end_blocks(span, u64::MAX, replaced);
        let at_once = kind.is_gpu_drivers() || kind == MemoryKind::Library;
        if span.is_empty() || !at_once && self.blocks.len() >= MAX_BLOCKS {
            return None;
        }
        let id = self.log.next_seq();
        self.blocks.insert(
            id,
            span,
            Block { kind, shared, context, site, time: sys::now(), slot: None },
        );
        at_once.then(|| self.log.hurry())?;
        self.write_block(id)
    }

    /// The innermost block around the middle of `span`: its ends may be rounded to pages.
    pub(super) fn block_of(&self, span: Span) -> Option<Id> {
        self.blocks.overlapping(Span::new(span.start + span.len() / 2, 1)).map(|(id, ..)| id).max()
    }

    /// The record of the allocation that `span` lies in, written now if it was waiting.
    pub(super) fn allocation_record(&mut self, span: Span) -> Option<Slot> {
        self.block_of(span).and_then(|id| self.write_block(id))
    }

    /// The block that starts at `address`, if it is of a kind that is `wanted`.
    pub fn block_at(
        &self,
        address: u64,
        wanted: impl Fn(MemoryKind) -> bool,
    ) -> Option<(Span, MemoryKind)> {
        let mut blocks = self.blocks.overlapping(Span::new(address, 1));
        blocks
            .find(|(_, span, block)| span.start == address && wanted(block.kind))
            .map(|(_, span, block)| (span, block.kind))
    }

    /// For an allocator that cannot be asked: as much of the block at `address` as is known.
    pub fn heap_block_at(&self, address: u64) -> Option<Span> {
        let allocated =
            self.block_at(address, |kind| kind == MemoryKind::Heap).map(|(span, _)| span);
        let watched =
            self.watches.table.overlapping(Span::new(address, 1)).map(|(_, span, _)| span);
        let in_flight =
            self.flight.over(Span::new(address, 1)).map(|id| self.folds[id].buffer.span);
        allocated.or_else(|| watched.chain(in_flight).filter(|span| span.start == address).max())
    }

    pub fn is_managed(&self, span: Span) -> bool {
        self.blocks.overlapping(span).any(|(.., block)| block.kind == MemoryKind::Managed)
    }

    pub(super) fn context_of(&self, span: Span) -> u64 {
        self.blocks.overlapping(span).map(|(.., block)| block.context).max().unwrap_or(0)
    }

    pub(super) fn blocks_of_context(&self, context: u64) -> Vec<(Span, MemoryKind)> {
        let owned = self.blocks.iter().filter(|(_, block)| block.context == context);
        owned.map(|(id, block)| (self.blocks.span(id), block.kind)).collect()
    }

    /// A block went back to its allocator. `site` is asked for only if anything comes of it.
    pub fn freed(
        &mut self,
        kind: MemoryKind,
        span: Span,
        cutoff: u64,
        site: impl FnMut(&mut Log) -> Site,
    ) {
        self.write_free(kind, span, cutoff, site);
    }

    pub(super) fn write_free(
        &mut self,
        kind: MemoryKind,
        span: Span,
        cutoff: u64,
        mut site: impl FnMut(&mut Log) -> Site,
    ) -> Option<Written> {
        let mut written = None;
        if !self.take_from_flight(Intrusion::Free, span, cutoff, &mut site) {
            self.starts.note_false_alarm();
            self.sweep_starts_if_due();
        }
        let is_this = |_, old_kind| old_kind == kind;
        let is_written = |(id, _, block): (Id, Span, &Block)| {
            id <= cutoff && block.kind == kind && block.slot.is_some()
        };
        let worth_a_record =
            kind != MemoryKind::Heap || self.blocks.overlapping(span).any(is_written);
        let dangling = self.gpu_holders_left_by(span, cutoff);
        if worth_a_record || !dangling.is_empty() || self.watches.table.touches(span) {
            let site = site(&mut self.log);
            if worth_a_record || !dangling.is_empty() {
                let record = self.log.write(site, span, Event::Free(Free { kind, cutoff }));
                written = Some(record);
                for id in dangling {
                    self.holders.table[id].note_freed(&mut self.log, site, span, record);
                    self.holder_outlived(id);
                }
            }
            self.suspect_cause(span, cutoff, Cause::of_free(kind, site));
        }
        self.end_blocks(span, cutoff, is_this);
        written
    }

    /// The addresses of `span` hold nothing of what they held.
    pub fn unmapped(&mut self, span: Span, cutoff: u64) {
        self.end_blocks(span, cutoff, |old, kind| is_mapping(kind) && span.contains(old));
    }

    fn end_blocks(&mut self, span: Span, cutoff: u64, ends: impl Fn(Span, MemoryKind) -> bool) {
        for id in self.blocks.ids_until(span, cutoff) {
            if ends(self.blocks.span(id), self.blocks[id].kind)
                && let Some((_, Block { slot: Some(slot), .. })) = self.blocks.remove(id)
            {
                self.log.mark_ended(Some(slot));
                self.log.ring.release(slot);
            }
        }
    }

    fn write_block(&mut self, id: Id) -> Option<Slot> {
        let Block { kind, site, time, slot, .. } = self.blocks[id];
        if slot.is_none() {
            let record = self.log.write_at(
                time,
                site,
                self.blocks.span(id),
                Event::Allocation(Allocation { kind }),
            );
            self.blocks[id].slot = record.slot.inspect(|&slot| self.log.ring.retain(slot));
        }
        self.blocks[id].slot
    }
}

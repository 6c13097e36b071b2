//! Records the buffers that run past a GPU driver's block, or lie in one that was freed.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::{Channel, Event, MemoryKind, Site, Slot, Span, Stray, Straying, Tally};
use rustc_hash::FxHashMap;

use super::held::Held;
use crate::recorder::folds::FoldId;
use crate::recorder::log::Evidence;
use crate::recorder::{Buffer, Recorder};
use crate::sys;

/// How many occurrences between the same lines stay for good.
const KEPT_OF_A_KIND: u32 = 8;
/// Small pinned blocks share the pages of one such unit.
const UNIT: u64 = 2 << 20;

/// The latest transferred address that had changed sides.
static IN_DOUBT: AtomicU64 = AtomicU64::new(0);

#[inline]
pub fn is_kind_in_doubt(address: u64) -> bool {
    address != 0 && IN_DOUBT.load(Relaxed) == address
}

#[derive(Default)]
pub struct Strays {
    kinds: FxHashMap<(Straying, Site, Site), u32>,
    /// The records that are kept only until the next one of their sort.
    latest: Evidence,
    in_doubt: Evidence,
    doubt: Option<Slot>,
}

/// A datatype may gather its parts from several blocks, but the rows of a vector lie in one.
fn lies_in_one_block(buffer: &Buffer) -> bool {
    let is_regular =
        buffer.layout.as_deref().is_none_or(|runs| matches!(runs, [run] if run.count > 2));
    buffer.channel == Channel::Gpu || buffer.is_exact && is_regular
}

impl Recorder {
    /// For a fold that is new.
    #[inline]
    pub(in crate::recorder) fn check_against_gpu_blocks(&mut self, id: FoldId) {
        let memory = &self.gpu.memory;
        if !(memory.blocks.is_empty() && memory.graves.is_empty()) {
            self.note_stray_transfer(id);
        }
    }

    #[inline(never)]
    fn note_stray_transfer(&mut self, id: FoldId) {
        let fold = &self.folds[id];
        let (buffer, site, seq, slot) = (fold.buffer.clone(), fold.site, fold.seq, fold.slot);
        let span = buffer.span;
        if span.is_empty() || matches!(buffer.channel, Channel::Gpu | Channel::Local) {
            return;
        }
        let memory = &mut self.gpu.memory;
        if let Some(grave) = memory.graves.at_mut(span.start) {
            grave.was_strayed_into = true;
        } else if let Some(block) = memory.blocks.at_mut(span.start)
            && block.first_use.is_none()
        {
            block.first_use = Some((seq, span));
            block.evidence.keep(&mut self.log, Some(slot));
            if let Some(replaced) = block.replaced.take() {
                self.note_other_kind(site, &buffer, seq, *replaced);
            }
        }
        if let Some(how) = self.straying(&buffer) {
            // The size that a receive really gets now matters.
            self.folds[id].has_clashed = true;
            let site = Site { stack: self.log.stack_here(), ..site };
            self.write_stray(site, &buffer, how, (seq, Some(slot)));
        }
    }

    /// Returns the record, which stays at least until the next stray.
    pub(super) fn note_stray_work(&mut self, name: &'static str, buffer: &Buffer) -> Option<Slot> {
        let (how, site) = (self.straying(buffer)?, self.log.here(name));
        self.write_stray(site, buffer, how, (0, None))
    }

    /// The driver was asked what the address in doubt is.
    pub fn kind_asked(&mut self) {
        IN_DOUBT.store(0, Relaxed);
        if let Some(slot) = self.gpu.strays.doubt {
            self.log.ring.set_tally(slot, Tally::Received, 1);
            self.log.hurry();
        }
    }

    fn straying(&mut self, buffer: &Buffer) -> Option<Straying> {
        let (memory, span) = (&mut self.gpu.memory, buffer.span);
        if let Some(block) = memory.blocks.at(span.start) {
            return (block.is_overrun_by(span) && lies_in_one_block(buffer))
                .then_some(Straying::PastEnd);
        }
        let grave = memory.graves.at(span.start)?;
        if !sys::is_readable(span.start) {
            return Some(Straying::Released);
        }
        let is_neighbour =
            |block: &Held| block.kind == MemoryKind::Pinned && block.record.seq < grave.free;
        let unit = Span::new(span.start / UNIT * UNIT, UNIT);
        if grave.kind == MemoryKind::Pinned && memory.blocks.over(unit).any(is_neighbour) {
            return Some(Straying::Kept);
        }
        // The address has come back as other memory.
        memory.graves.take_over(Span::new(span.start, 1))?.let_go(&mut self.log);
        None
    }

    fn write_stray(
        &mut self,
        site: Site,
        buffer: &Buffer,
        how: Straying,
        (transfer, transfer_slot): (u64, Option<Slot>),
    ) -> Option<Slot> {
        let (memory, strays, log) = (&self.gpu.memory, &mut self.gpu.strays, &mut self.log);
        let block = memory.blocks.at(buffer.span.start).or(memory.graves.at(buffer.span.start))?;
        let (access, free) = (buffer.access, block.free);
        let stray = Stray { how, access, transfer, block: block.record.seq, free, earlier: 0 };
        let mut evidence = Evidence::default();
        evidence.keep_all(log, &block.evidence);
        evidence.keep(log, transfer_slot);
        let record = log.write(site, buffer.span, Event::Stray(stray));
        evidence.keep(log, record.slot);
        let kept = strays.kinds.entry((how, site, block.site)).or_default();
        if *kept == 0 || *kept < KEPT_OF_A_KIND && !log.is_crowded() {
            *kept += 1;
        } else {
            std::mem::replace(&mut strays.latest, evidence).let_go(log);
        }
        record.slot
    }

    /// This matters only if the process dies of it, so only the latest is kept.
    fn note_other_kind(&mut self, site: Site, buffer: &Buffer, transfer: u64, mut replaced: Held) {
        let stray = Stray {
            how: Straying::OtherKind,
            access: buffer.access,
            transfer,
            block: replaced.record.seq,
            free: replaced.free,
            earlier: replaced.first_use.map_or(0, |(seq, _)| seq),
        };
        let site = Site { stack: self.log.stack_here(), ..site };
        let record = self.log.write(site, buffer.span, Event::Stray(stray));
        replaced.evidence.keep(&mut self.log, record.slot);
        std::mem::replace(&mut self.gpu.strays.in_doubt, replaced.evidence).let_go(&mut self.log);
        self.gpu.strays.doubt = record.slot;
        IN_DOUBT.store(buffer.span.start, Relaxed);
    }
}

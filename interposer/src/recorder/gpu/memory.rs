//! The blocks and registrations of a GPU driver, and the blocks that it has lately freed.

use std::collections::VecDeque;

use pinwatch_trace::{Event, MemoryKind, Rejection, Resource, Site, Span, Tally};

use super::held::{Held, Places};
use super::starts;
use crate::recorder::log::{Evidence, Written, cutoff};
use crate::recorder::{NewBlock, Recorder};

const MAX_GRAVES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// A mapping, which the next one may continue.
    Part,
}

pub struct GpuBlock {
    pub kind: MemoryKind,
    pub span: Span,
    pub extent: Extent,
    /// The context whose end takes the block with it, or zero.
    pub context: u64,
}

#[derive(Default)]
pub struct Memory {
    pub blocks: Places,
    pub registrations: Places,
    pub graves: Places,
    /// The start and the free of each grave, oldest first.
    burials: VecDeque<(u64, u64)>,
    /// How many blocks have ended.
    pub endings: u64,
    /// How many of the blocks and registrations are idle.
    pub idle: usize,
    /// Around all that both host and GPU could ever reach.
    pub host_envelope: Span,
}

impl Memory {
    #[inline]
    pub fn is_shared_with_host(&self, address: u64) -> bool {
        self.host_envelope.range().contains(&address)
            && match self.blocks.at(address) {
                Some(block) => block.kind != MemoryKind::Device || block.import.is_some(),
                None => self.registrations.at(address).is_some(),
            }
    }

    pub fn share_with_host(&mut self, span: Span) {
        let known = self.host_envelope;
        self.host_envelope = if known.is_empty() { span } else { known.envelope(span) };
    }
}

impl Recorder {
    pub fn gpu_allocated(&mut self, site: Site, block: GpuBlock) {
        let GpuBlock { kind, span, extent, context } = block;
        if span.is_empty() {
            return;
        }
        let slot = self.allocated(site, NewBlock { kind, span, context, shared: true });
        let record = Written { seq: cutoff(), slot };
        let mut held = Held::new(&mut self.log, site, kind, span, record);
        let replaced = self.vacate_gpu_addresses(span, kind);
        self.count_block(site, kind, span);
        if kind == MemoryKind::Pinned {
            self.count_idle(&mut held);
        }
        self.gpu.memory.blocks.insert(Box::new(Held { extent, replaced, ..held }));
        starts::add(span.start);
        if kind != MemoryKind::Device {
            self.gpu.memory.share_with_host(span);
        }
        if kind == MemoryKind::Pinned {
            self.count_made(Resource::Block, site, span.len());
        }
    }

    /// New memory of this `kind` has the addresses. Returns a freed block of the other side that
    /// MPI had transferred there.
    pub(super) fn vacate_gpu_addresses(
        &mut self,
        span: Span,
        kind: MemoryKind,
    ) -> Option<Box<Held>> {
        // These ended unseen, or are ending in another thread.
        while let Some(mut block) = self.gpu.memory.blocks.take_over(span) {
            self.end_gpu_block(&mut block);
            block.let_go(&mut self.log);
        }
        let mut replaced = None;
        while let Some(grave) = self.gpu.memory.graves.take_over(span) {
            let is_other_side = (grave.kind == MemoryKind::Device) != (kind == MemoryKind::Device);
            let was_sent = grave.first_use.is_some_and(|(_, used)| used.overlaps(span));
            if grave.was_strayed_into {
                self.folds.forget_over(&mut self.log, grave.span);
            }
            match is_other_side && was_sent && replaced.is_none() {
                true => replaced = Some(grave),
                false => grave.let_go(&mut self.log),
            }
        }
        replaced
    }

    #[inline]
    pub(in crate::recorder) fn is_registered_with_gpu(&self, span: Span) -> bool {
        self.gpu.memory.registrations.over(span).next().is_some()
    }

    pub fn gpu_blocks_in(&self, span: Span) -> Vec<(Span, MemoryKind)> {
        let own = self.gpu.memory.blocks.over(span).filter(|block| block.import.is_none());
        own.map(|block| (block.span, block.kind)).collect()
    }

    /// Memory that is not followed has got these addresses.
    pub fn gpu_addresses_reused(&mut self, span: Span) {
        if let Some(grave) = self.vacate_gpu_addresses(span, MemoryKind::Device) {
            grave.let_go(&mut self.log);
        }
    }

    pub(in crate::recorder) fn bury_gpu_block(&mut self, start: u64, cutoff: u64, free: Written) {
        let blocks = &mut self.gpu.memory.blocks;
        if blocks.at(start).is_none_or(|block| block.record.seq > cutoff) {
            return;
        }
        let Some(mut block) = blocks.take_over(Span::new(start, 1)) else { return };
        block.free = free.seq;
        block.evidence.keep(&mut self.log, free.slot);
        self.end_gpu_block(&mut block);
        let memory = &mut self.gpu.memory;
        memory.burials.push_back((block.span.start, free.seq));
        memory.graves.insert(block);
        if memory.burials.len() > MAX_GRAVES
            && let Some((start, free)) = memory.burials.pop_front()
            && memory.graves.at(start).is_some_and(|grave| grave.free == free)
            && let Some(grave) = memory.graves.take_over(Span::new(start, 1))
        {
            grave.let_go(&mut self.log);
        }
    }

    fn end_gpu_block(&mut self, block: &mut Held) {
        self.gpu.memory.endings += 1;
        if block.import.is_none() {
            starts::remove(block.span.start);
            self.discount_block(block);
        }
        if block.first_use.is_some() {
            self.folds.forget_over(&mut self.log, block.span);
        }
        if let Some(replaced) = block.replaced.take() {
            replaced.let_go(&mut self.log);
        }
        self.end_sharing(block);
        self.count_released(block, (block.kind == MemoryKind::Pinned).then_some(Resource::Block));
    }

    fn count_released(&mut self, held: &Held, resource: Option<Resource>) {
        self.gpu.memory.idle -= usize::from(held.is_idle);
        if self.gpu.is_tearing_down {
            // The record of a rejection stays for good, and needs the block's.
            let kept = held.rejection.and(held.record.slot);
            return Evidence::default().keep(&mut self.log, kept);
        }
        if let Some(rejection) = held.rejection {
            self.log.ring.set_tally(rejection, Tally::Weight, 0);
            self.log.ring.release(rejection);
        }
        resource.inspect(|&resource| self.count_ended(resource, held.site, held.span.len()));
    }

    pub(in crate::recorder) fn gpu_registered(&mut self, site: Site, span: Span, record: Written) {
        self.gpu_unregistered(span.start);
        let mut held = Held::new(&mut self.log, site, MemoryKind::Pinned, span, record);
        self.count_idle(&mut held);
        self.gpu.memory.registrations.insert(Box::new(held));
        self.gpu.memory.share_with_host(span);
        self.count_made(Resource::Registration, site, span.len());
    }

    pub(in crate::recorder) fn gpu_unregistered(&mut self, start: u64) {
        if let Some(held) = self.gpu.memory.registrations.remove(start) {
            self.count_released(&held, Some(Resource::Registration));
            held.let_go(&mut self.log);
        }
    }

    /// The heap is about to be given `address`, and may well crash on it.
    pub fn check_heap_release(&mut self, name: &'static str, address: u64) {
        if self.gpu.memory.blocks.at(address).is_some_and(|block| block.span.start == address) {
            let site = self.log.here(name);
            self.release_rejected(site, address, 0);
        }
    }

    /// A call that was to release the memory at `address` did not. `error` is zero for the heap's.
    pub fn release_rejected(&mut self, site: Site, address: u64, error: i32) {
        let Memory { blocks, registrations, .. } = &mut self.gpu.memory;
        let held = blocks.at_mut(address).or_else(|| registrations.at_mut(address));
        let Some(held) = held.filter(|it| it.import.is_none()) else { return };
        if held.rejection.is_none() || error == 0 {
            let event = Event::Rejection(Rejection { error, held: held.record.seq });
            let record = self.log.write(site, Span { start: address, ..held.span }, event);
            Evidence::default().keep(&mut self.log, record.slot);
            if let Some(earlier) = std::mem::replace(&mut held.rejection, record.slot) {
                self.log.ring.set_tally(earlier, Tally::Weight, 0);
                self.log.ring.release(earlier);
            }
        }
    }

    pub fn gpu_context_ended(&mut self, site: Site, context: u64, cutoff: u64) {
        self.gpu.is_tearing_down = true;
        self.abandon_all_work();
        self.complete_all_work("");
        self.forget_kernels();
        self.forget_graphs();
        self.forget_kept_blocks(context);
        self.context_ended(site, context, cutoff);
        self.gpu.is_tearing_down = false;
    }
}

//! Records the buffers that run past a block, lie in a GPU driver's block that was freed, or have
//! changed between host and device memory.

use pinwatch_trace::{
    Affects, Chance, Channel, Event, Hold, KernelUse, MemoryKind, Site, Span, Stray, Straying,
};
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::conflicts::add_evidence;
use super::heap_bounds::overrun_block;
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedQueue, FEW, Hazard, Id, Kept, Log, Occurrence, Table, Written};
use crate::memory::{Block, Blocks, GpuBlock};
use crate::transfers::Buffer;

/// Lossless, since the addresses of older ones are remembered, and their use reports the gap.
const FREED_BLOCKS: Cap = Cap::lossless(1024, "freed-blocks").with_ring_share(32);
static FORGOTTEN_BLOCK: Gap = Gap {
    name: "freed-blocks",
    affects: Affects::Verdicts,
    text: "a buffer lay in a GPU driver's block that was freed too long ago to be named",
};
static FORGOTTEN_KIND: Gap = Gap {
    name: "freed-kinds",
    affects: Affects::Detail,
    text: "GPU blocks that had been transferred were freed too long ago to tell whether their \
           addresses changed between host and device memory",
};

struct Freed {
    block: Kept,
    kind: MemoryKind,
    free: Kept,
    first_use: Option<Kept>,
}

/// What is wrong with a buffer.
pub struct Invalid {
    how: Straying,
    block: Kept,
    free: Option<Kept>,
}

pub struct Bounds {
    freed: Table<Freed>,
    by_age: BoundedQueue<Id>,
    forgotten: RangeSet<u64>,
    /// By live block: its first transfer by a communication library.
    first_uses: FxHashMap<Id, Kept>,
    /// By live block, until its first transfer: the freed one on the other side that had its address.
    replaced: FxHashMap<Id, Freed>,
    /// By the sequence number that the caller knows each by.
    open: FxHashMap<u64, (Occurrence, Span)>,
    /// A change of kind matters only if the process dies of it, so only the latest is kept.
    changed_kind: Option<Occurrence>,
}

impl Default for Bounds {
    fn default() -> Self {
        Self {
            freed: Table::default(),
            by_age: BoundedQueue::new(FREED_BLOCKS),
            forgotten: RangeSet::new(),
            first_uses: FxHashMap::default(),
            replaced: FxHashMap::default(),
            open: FxHashMap::default(),
            changed_kind: None,
        }
    }
}

/// A datatype may gather its parts from several blocks, but the rows of a vector lie in one.
fn lies_in_one_block(buffer: &Buffer) -> bool {
    let is_regular = buffer.bytes().runs.is_none_or(|runs| matches!(runs, [run] if run.count > 2));
    buffer.channel == Channel::Gpu || buffer.is_exact() && is_regular
}

impl Invalid {
    /// For a buffer that lies in no block of a GPU driver's.
    #[inline(always)]
    pub fn in_heap(
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        buffer: &Buffer,
    ) -> Option<Box<Self>> {
        let block = overrun_block(log, blocks, buffer)?;
        Some(Self::past_end(block))
    }

    #[cold]
    fn past_end(block: Kept) -> Box<Self> {
        Box::new(Self { how: Straying::PastEnd, block, free: None })
    }
}

impl Bounds {
    /// `free` is `None` if the block ended unseen.
    pub fn block_ended(&mut self, log: &mut Log<impl Host>, block: &GpuBlock, free: Option<&Kept>) {
        let id = block.record.seq;
        let first_use = self.first_uses.remove(&id);
        self.replaced.remove(&id);
        let Some(free) = free.cloned() else { return };
        self.freed.insert(
            id,
            block.record.span,
            Freed { block: block.record.clone(), kind: block.kind, free, first_use },
        );
        if let Some((span, oldest)) = self.by_age.push(log, id).and_then(|it| self.freed.remove(it))
        {
            self.forgotten.insert(span.range());
            if oldest.first_use.is_some() {
                log.report(&FORGOTTEN_KIND);
            }
        }
    }

    /// Other memory has got the addresses of `span`: the `new` block, if it is followed.
    pub fn addresses_reused(&mut self, span: Span, new: Option<(Id, MemoryKind)>) {
        if !span.is_empty() {
            self.forgotten.remove(span.range());
        }
        for id in self.freed.ids(span, |_, _| true) {
            let Some(((_, old), (new, kind))) = self.freed.remove(id).zip(new) else { continue };
            let is_other_side = (old.kind == MemoryKind::Device) != (kind == MemoryKind::Device);
            if is_other_side && old.first_use.as_ref().is_some_and(|used| used.span.overlaps(span))
            {
                self.replaced.insert(new, old);
            }
        }
    }

    /// The freed block that had `address`, if no other has got it. Empty if it is long forgotten.
    #[inline]
    pub fn freed_at(&self, address: u64) -> Option<Span> {
        let freed = self.freed.over(Span::new(address, 1)).next().map(|(_, it)| it.block.span);
        freed.or_else(|| self.forgotten.contains(&address).then(Span::default))
    }

    /// `block` is the driver's block that the buffer begins in.
    #[inline(always)]
    pub fn check(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &Blocks,
        block: Option<&Block>,
        buffer: &Buffer,
    ) -> Option<Box<Invalid>> {
        match block {
            Some(block) if block.is_overrun_by(buffer.span) && lies_in_one_block(buffer) => {
                Some(Invalid::past_end(block.record()?.clone()))
            }
            Some(_) => None,
            None if self.freed.is_empty() && self.forgotten.is_empty() => None,
            None => self.check_freed(log, blocks, buffer.span.start),
        }
    }

    #[inline(never)]
    fn check_freed(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &Blocks,
        address: u64,
    ) -> Option<Box<Invalid>> {
        let freed = self.freed.over(Span::new(address, 1)).next();
        let forgotten = self.forgotten.get(&address).cloned();
        if freed.is_none() && forgotten.is_none() {
            return None;
        }
        let unit = Span::new(address, 1).outer_pages(log.options.pinned_unit);
        let keeps_pages = |it: &Block| {
            it.what.kind == MemoryKind::Pinned
                && freed.is_none_or(|(_, freed)| {
                    freed.kind == MemoryKind::Pinned && it.id < freed.free.seq
                })
        };
        let how = match log.host.is_readable(address) {
            false => Some(Straying::Released),
            true => blocks.gpu_over(unit).any(keeps_pages).then_some(Straying::Kept),
        };
        match (how, freed) {
            (Some(how), Some((_, freed))) => {
                let (block, free) = (freed.block.clone(), Some(freed.free.clone()));
                return Some(Box::new(Invalid { how, block, free }));
            }
            (Some(_), None) => log.report(&FORGOTTEN_BLOCK),
            // The address has come back as other memory.
            (None, _) => {
                self.addresses_reused(Span::new(address, 1).outer_pages(log.options.page), None)
            }
        }
        None
    }

    /// Records an invalid use, which stays open under `key` until [`Self::ended`].
    pub fn record(
        &mut self,
        log: &mut Log<impl Host>,
        key: u64,
        site: Site,
        buffer: &Buffer,
        invalid: Invalid,
        transfer: Option<&Kept>,
    ) {
        let Invalid { how, block, free } = invalid;
        let seq = |record: Option<&Kept>| record.map_or(0, |record| record.seq);
        let (access, earlier) = (buffer.access, 0);
        let stray = Stray {
            how,
            access,
            transfer: seq(transfer),
            block: block.seq,
            free: seq(free.as_ref()),
            earlier,
        };
        let mut occurrence =
            Occurrence::new(log.write(site, buffer.span, Event::Stray(stray)), how);
        free.iter().chain([&block]).for_each(|record| occurrence.cite(record));
        occurrence.attach(transfer);
        if buffer.hold == Hold::Kernel {
            add_evidence(log, &mut occurrence, (KernelUse::Given, false), Chance::None);
        }
        // A receive may get a short message, a window may go unused, and a driver checks for itself.
        let is_sure = !buffer.has_status && buffer.hold != Hold::Exposure && transfer.is_some();
        match (how, free) {
            (Straying::PastEnd, _) if is_sure => {
                log.raise(Hazard::OutOfBounds, &occurrence.record, Site::default())
            }
            (Straying::Kept, Some(free)) => {
                log.raise(Hazard::UseAfterRelease, &occurrence.record, free.site)
            }
            _ => {}
        }
        self.open.insert(key, (occurrence, block.span));
    }

    /// `error` is what a GPU call returned, and `received` what a receive got.
    #[inline]
    pub fn ended(
        &mut self,
        log: &mut Log<impl Host>,
        key: u64,
        error: Option<i32>,
        received: Option<u64>,
    ) {
        if !self.open.is_empty()
            && let Some((mut occurrence, block)) = self.open.remove(&key)
        {
            log.set(&occurrence.record, Stray::ERROR, error.map(|error| u64::from(error as u32)));
            log.hurry();
            let start = occurrence.record.span.start;
            let is_overrun = |bytes| block.range().contains(&start) && bytes > block.end - start;
            if received.is_some_and(is_overrun) {
                log.raise(Hazard::OutOfBounds, &occurrence.record, Site::default());
            }
            occurrence.distinguish((
                error,
                received.is_some_and(|it| block.contains(Span::new(start, it))),
            ));
            log.keep_example(occurrence, &FEW);
        }
    }

    /// A communication library is transferring a buffer that begins in the live `block`.
    #[inline(never)]
    pub fn transferred(
        &mut self,
        log: &mut Log<impl Host>,
        block: Id,
        buffer: &Buffer,
        transfer: &Written,
    ) {
        if self.first_uses.contains_key(&block) {
            return;
        }
        let transfer = &log.keep(transfer);
        self.first_uses.insert(block, transfer.clone());
        if let Some(Freed { block, free, first_use: Some(earlier), .. }) =
            self.replaced.remove(&block)
        {
            let stray = Stray {
                how: Straying::OtherKind,
                access: buffer.access,
                transfer: transfer.seq,
                block: block.seq,
                free: free.seq,
                earlier: earlier.seq,
            };
            let record = log.write(transfer.site, buffer.span, Event::Stray(stray));
            self.changed_kind
                .insert(Occurrence::new(record, ()))
                .attach([&block, &free, &earlier, transfer]);
            log.hints().set_changed_kind(buffer.span.start);
        }
    }

    /// The driver was asked what the address is that has changed its kind.
    pub fn kind_asked(&mut self, log: &mut Log<impl Host>) {
        log.hints().set_changed_kind(0);
        if let Some(latest) = &self.changed_kind {
            log.set(&latest.record, Stray::WAS_ASKED, true);
            log.hurry();
        }
    }
}

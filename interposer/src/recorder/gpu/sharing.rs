//! Device blocks that are shared between processes. Neither side sees what the other does, so
//! both record when things happened, and the analyzer compares.

use std::collections::VecDeque;

use pinwatch_trace::{Event, Export, Import, ImportUse, MemoryKind, Site, Slot, Span, Tally};
use rustc_hash::FxHashMap;

use super::held::Held;
use super::memory::Extent;
use super::shape::Side;
use crate::recorder::log::{Evidence, Log};
use crate::recorder::{Caller, Recorder};
use crate::sys;
use crate::thread::Thread;

/// Of the exports and imports that have ended, so many of the first and of the latest are kept.
const FIRST_KEPT: usize = 512;
const LATEST_KEPT: usize = 1024;
/// For one block.
const MAX_TOKENS: usize = 8;
const MAX_USES: usize = 16;

pub struct Imported {
    token: u64,
    opens: u32,
    /// By the call's name, its stack, and whether it writes.
    uses: FxHashMap<(usize, u32, bool), Slot>,
}

#[derive(Default)]
pub struct Sharing {
    ended: usize,
    latest: VecDeque<Evidence>,
}

fn microseconds(log: &Log) -> u64 {
    (sys::now().saturating_sub(log.started) / 1000).max(1)
}

impl Sharing {
    fn archive(&mut self, log: &mut Log, records: &Evidence) {
        let mut evidence = Evidence::default();
        evidence.keep_all(log, records);
        self.ended += 1;
        if self.ended > FIRST_KEPT || log.is_crowded() {
            self.latest.push_back(evidence);
        }
        let room = if log.is_crowded() { 1 } else { LATEST_KEPT };
        let excess = self.latest.len().saturating_sub(room);
        self.latest.drain(..excess).for_each(|evidence| evidence.let_go(log));
    }
}

impl Recorder {
    pub fn exported(&mut self, name: &'static str, address: u64, token: u64) {
        let Some(block) = self.gpu.memory.blocks.at_mut(address) else { return };
        if block.exports.len() < MAX_TOKENS && block.exports.iter().all(|it| it.0 != token) {
            let (site, export) = (self.log.here(name), Export { token, block: block.record.seq });
            let record = self.log.write(site, block.span, Event::Export(export));
            block.evidence.keep(&mut self.log, record.slot);
            block.exports.push((token, record.slot));
        }
    }

    /// `span` is empty if the driver returned an `error`.
    pub fn imported(&mut self, site: Site, span: Span, token: u64, error: i32) {
        let known = self.gpu.memory.blocks.at_mut(span.start).and_then(|it| it.import.as_mut());
        if let Some(import) = known.filter(|import| import.token == token) {
            import.opens += 1;
            return;
        }
        let mpi_call =
            Thread::current().mpi_call.get().map_or(0, |hook| self.log.call_id(hook.name));
        let record = self.log.write(site, span, Event::Import(Import { token, error, mpi_call }));
        let held = Held::new(&mut self.log, site, MemoryKind::Device, span, record);
        if span.is_empty() {
            self.gpu.sharing.archive(&mut self.log, &held.evidence);
            return held.let_go(&mut self.log);
        }
        self.gpu_addresses_reused(span);
        let import = Some(Imported { token, opens: 1, uses: FxHashMap::default() });
        self.gpu.memory.blocks.insert(Box::new(Held { import, extent: Extent::Part, ..held }));
        // A kernel can signal the other process through it.
        self.gpu.memory.share_with_host(span);
    }

    pub fn import_closed(&mut self, address: u64) {
        let Some(block) = self.gpu.memory.blocks.at_mut(address) else { return };
        let Some(import) = &mut block.import else { return };
        import.opens -= 1;
        if import.opens == 0 {
            self.gpu_addresses_reused(Span::new(address, 1));
        }
    }

    pub(super) fn import_used(&mut self, caller: Caller, side: &Side, stack: u32) -> Option<()> {
        let (block, log) = (self.gpu.memory.blocks.at_mut(side.start)?, &mut self.log);
        let uses = &mut block.import.as_mut()?.uses;
        let mut key = (caller.name.as_ptr() as usize, stack, side.access.writes());
        if uses.len() >= MAX_USES && !uses.contains_key(&key) {
            key.1 = 0;
        }
        let slot = match uses.get(&key) {
            Some(&slot) => {
                log.ring.add_tally(slot, Tally::Started, 1);
                slot
            }
            None => {
                let event = ImportUse { import: block.record.seq, access: side.access };
                let site = log.here(caller.name);
                let slot = log.write(site, side.span(), Event::ImportUse(event)).slot?;
                block.evidence.keep(log, Some(slot));
                *uses.entry(key).or_insert(slot)
            }
        };
        log.ring.set_tally(slot, Tally::Last, microseconds(log));
        Some(())
    }

    pub(super) fn end_sharing(&mut self, block: &Held) {
        for slot in block.exports.iter().filter_map(|&(_, slot)| slot) {
            // Peers still map most blocks when their owner exits.
            let free = if self.gpu.is_tearing_down { 0 } else { block.free };
            self.log.ring.set_tally(slot, Tally::Last, free);
        }
        if let Some(slot) = block.record.slot.filter(|_| block.import.is_some()) {
            self.log.ring.set_tally(slot, Tally::Last, microseconds(&self.log));
        }
        if block.import.is_some() || !block.exports.is_empty() {
            self.gpu.sharing.archive(&mut self.log, &block.evidence);
            self.log.hurry();
        }
    }
}

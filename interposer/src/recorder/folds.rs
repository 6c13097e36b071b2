//! Transfers that repeat. The first one is recorded, and the others only count up its record.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use pinwatch_trace::{Site, Slot, Span};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::buffer::{Buffer, Caller};
use super::log::Log;

/// When the table is full it starts afresh, and its records become evictable.
const MAX_KNOWN: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FoldId(u32);

pub struct Fold {
    pub buffer: Buffer,
    pub slot: Slot,
    pub seq: u64,
    pub site: Site,
    /// How many of its transfers are in flight, and since when.
    pub in_flight: u32,
    pub since: u64,
    /// See [`super::flight::Flight::epoch`].
    pub clear_at: u64,
    /// Its memory went during this flight, so all else that happens to it follows from that.
    pub is_lost: bool,
    /// Something overlapped it, so the size of what it really receives matters.
    pub has_clashed: bool,
    /// The table, and each ticket.
    owners: u32,
}

#[derive(PartialEq, Eq, Hash)]
pub struct FoldKey {
    /// The call's name, compared by address.
    name: usize,
    return_address: usize,
    span: Span,
    peer_and_access: u64,
    /// Covers the layout, the history of the memory and the line of a script.
    context: u64,
}

#[derive(Default)]
pub struct Folds {
    all: Vec<Fold>,
    vacant: Vec<FoldId>,
    known: FxHashMap<FoldKey, FoldId>,
    /// The lane's shortcuts from an earlier era are void. Within one, every published fold lives.
    pub era: u64,
}

impl FoldKey {
    #[inline]
    pub fn new(caller: Caller, buffer: &Buffer, context: u64) -> Self {
        let layout = buffer.layout.as_ref().map_or(0, |runs| FxBuildHasher.hash_one(runs));
        Self {
            name: caller.name.as_ptr() as usize,
            return_address: caller.return_address,
            span: buffer.span,
            peer_and_access: u64::from(buffer.peer as u32) << 8 | buffer.access as u64,
            context: context ^ layout ^ buffer.size,
        }
    }
}

impl Folds {
    #[inline]
    pub fn find(&self, key: &FoldKey) -> Option<FoldId> {
        self.known.get(key).copied()
    }

    /// A fold that its caller owns.
    pub fn create(
        &mut self,
        log: &mut Log,
        buffer: &Buffer,
        site: Site,
        seq: u64,
        slot: Slot,
    ) -> FoldId {
        log.ring.retain(slot);
        let fold = Fold {
            buffer: buffer.clone(),
            slot,
            seq,
            site,
            in_flight: 0,
            since: 0,
            clear_at: 0,
            is_lost: false,
            has_clashed: false,
            owners: 1,
        };
        let Some(id) = self.vacant.pop() else {
            self.all.push(fold);
            return FoldId(self.all.len() as u32 - 1);
        };
        self[id] = fold;
        id
    }

    /// Lets later transfers with this key repeat the fold.
    pub fn publish(&mut self, log: &mut Log, key: FoldKey, id: FoldId) {
        if self.known.len() >= MAX_KNOWN.min(log.ring.memory().slots() / 8) {
            self.start_afresh(log);
        }
        self.retain(id);
        if let Some(replaced) = self.known.insert(key, id) {
            self.release(log, replaced);
            self.forget_shortcuts();
        }
    }

    /// For when the addresses of `span` come to mean other memory.
    pub fn forget_over(&mut self, log: &mut Log, span: Span) {
        let gone: Vec<_> = self.known.extract_if(|key, _| key.span.overlaps(span)).collect();
        gone.into_iter().for_each(|(_, id)| self.release(log, id));
        self.forget_shortcuts();
    }

    pub fn start_afresh(&mut self, log: &mut Log) {
        let mut known = std::mem::take(&mut self.known);
        known.drain().for_each(|(_, id)| self.release(log, id));
        self.known = known;
        self.forget_shortcuts();
    }

    #[inline]
    pub fn retain(&mut self, id: FoldId) {
        self[id].owners += 1;
    }

    #[inline]
    pub fn release(&mut self, log: &mut Log, id: FoldId) {
        self[id].owners -= 1;
        if self[id].owners == 0 {
            self.vacate(log, id);
        }
    }

    #[inline(never)]
    fn vacate(&mut self, log: &mut Log, id: FoldId) {
        log.ring.release(self[id].slot);
        self[id].buffer.layout = None;
        self.vacant.push(id);
    }

    /// For when the same arguments may come to mean something else.
    pub fn forget_shortcuts(&mut self) {
        self.era += 1;
    }
}

impl Index<FoldId> for Folds {
    type Output = Fold;

    #[inline]
    fn index(&self, id: FoldId) -> &Fold {
        &self.all[id.0 as usize]
    }
}

impl IndexMut<FoldId> for Folds {
    #[inline]
    fn index_mut(&mut self, id: FoldId) -> &mut Fold {
        &mut self.all[id.0 as usize]
    }
}

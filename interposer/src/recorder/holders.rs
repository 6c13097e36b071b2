//! Live registrations, with the network adapter or the GPU driver.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Deregistration, Event, Measure, Pinner, Refusal, Registration, Site, Slot,
    Span,
};
use rustc_hash::FxHashMap;

use super::Recorder;
use super::decay::{Decay, mix};
use super::log::{Evidence, Log, Written};
use super::table::{Id, Table};
use super::work_requests::StaleKeys;
use crate::thread::Thread;

static SMALLEST_TRACKED_BLOCK: AtomicU64 = AtomicU64::new(ALWAYS_COPIED_BYTES);

/// A heap block below this size holds no watched buffer and no GPU registration.
#[inline]
pub fn smallest_tracked_block() -> u64 {
    SMALLEST_TRACKED_BLOCK.load(Relaxed)
}

pub struct NewHolder {
    /// What its owner will name it by when it ends.
    pub handle: usize,
    pub span: Span,
    pub pinner: Pinner,
    pub on_demand: bool,
    pub domain: u64,
    pub local_key: u32,
    pub remote_key: u32,
    /// As its owner gave them to a GPU driver.
    pub flags: u32,
}

pub struct Holder {
    pub registration: Registration,
    pub site: Site,
    pub decay: Decay,
    handle: usize,
    slot: Option<Slot>,
    pub flags: u32,
    /// The call by which its block went back to the heap, which may have kept the pages, and that block.
    pub freed: Option<(Site, Span)>,
    /// What it adds to the memory that earlier pins hold.
    pub pinned_bytes: u64,
    /// Whether a communication library made it, as against the program.
    pub is_librarys: bool,
    /// Whether the guard has done what it can.
    pub is_repaired: bool,
}

#[derive(Default)]
pub struct Holders {
    pub table: Table<Holder>,
    pub stale_keys: StaleKeys,
    by_handle: FxHashMap<(Pinner, usize), Id>,
}

impl Holder {
    /// What registering its `span` once more would make.
    pub fn again(&self, span: Span) -> NewHolder {
        let Registration { pinner, on_demand, domain, local_key, remote_key, .. } =
            self.registration;
        let (handle, flags) = (self.handle, self.flags);
        NewHolder { handle, span, pinner, on_demand, domain, local_key, remote_key, flags }
    }

    pub fn note_freed(&mut self, log: &mut Log, site: Site, block: Span, record: Written) {
        self.freed = Some((site, block));
        mix(&mut self.decay.fingerprint, site);
        self.decay.evidence.keep(log, record.slot);
    }
}

impl Holders {
    /// Those that pin pages which are no longer the ones at `span`.
    pub fn stale(&self, pinner: Pinner, span: Span) -> impl Iterator<Item = Id> {
        let is_stale = move |holder: &Holder| {
            holder.registration.pinner == pinner && holder.decay.touches(span)
        };
        self.table.overlapping(span).filter(move |(.., holder)| is_stale(holder)).map(|(id, ..)| id)
    }
}

impl Recorder {
    pub fn registered(&mut self, site: Site, new: NewHolder) {
        let NewHolder { handle, span, pinner, on_demand, domain, local_key, remote_key, flags } =
            new;
        let mpi_call =
            Thread::current().mpi_call.get().map_or(0, |hook| self.log.call_id(hook.name));
        let registration =
            Registration { pinner, on_demand, mpi_call, domain, local_key, remote_key };
        // The last holder with this handle ended unseen, or is ending in another thread.
        self.deregistered(pinner, handle, u64::MAX, |_| site);
        // It may cover the whole address space, and nothing can make it stale.
        let pinned = if on_demand { Span::default() } else { span };
        self.examine_witnesses(pinned, |_| site);

        let mut decay = Decay::default();
        let allocation = self.allocation_record(pinned);
        decay.evidence.keep(&mut self.log, allocation);
        let record = self.log.write(site, span, Event::Registration(registration));
        decay.evidence.keep(&mut self.log, record.slot);
        self.episodes.note_registration(&mut self.log, span, record);
        let holder = Holder {
            registration,
            site,
            decay,
            handle,
            slot: record.slot,
            flags,
            freed: None,
            pinned_bytes: 0,
            is_librarys: mpi_call != 0 || self.log.is_through_network_layer(site),
            is_repaired: false,
        };
        self.holders.table.insert(record.seq, pinned, holder);
        self.holders.by_handle.insert((pinner, handle), record.seq);
        self.recount_pin(record.seq);
        self.usage.accounts.note_level(&mut self.log, Measure::Pinned);
        self.watch_registration(pinner, pinned, site, record);
        if pinner == Pinner::GpuDriver {
            SMALLEST_TRACKED_BLOCK.fetch_min(span.len(), Relaxed);
            self.gpu_registered(site, span, record);
        }
    }

    pub fn deregistered(
        &mut self,
        pinner: Pinner,
        handle: usize,
        cutoff: u64,
        site: impl FnOnce(&mut Log) -> Site,
    ) {
        let Some(&id) = self.holders.by_handle.get(&(pinner, handle)).filter(|&&id| id <= cutoff)
        else {
            return;
        };
        self.holders.by_handle.remove(&(pinner, handle));
        let Some((span, holder)) = self.holders.table.remove(id) else { return };
        let site = site(&mut self.log);
        self.log.write(site, span, Event::Deregistration(Deregistration { registration: id }));
        self.log.mark_ended(holder.slot);
        let bytes = holder.pinned_bytes as i64;
        self.usage.accounts.change(&mut self.log, Measure::Pinned, holder.site, -bytes);
        self.hand_on_pin(id, span);
        match pinner {
            Pinner::GpuDriver => self.gpu_unregistered(span.start),
            Pinner::Network => self.network_holder_ended(),
        }
        self.holders.stale_keys.remove(holder.registration.local_key, id);
        holder.decay.evidence.let_go(&mut self.log);
        self.unwatch_registration(id, span);
    }

    /// A GPU context ended, and with it its registrations and its blocks.
    pub fn context_ended(&mut self, site: Site, context: u64, cutoff: u64) {
        let is_owned = |holder: &Holder| {
            holder.registration.pinner == Pinner::GpuDriver && holder.registration.domain == context
        };
        let handles: Vec<usize> = self
            .holders
            .table
            .iter()
            .filter(|(_, holder)| is_owned(holder))
            .map(|(_, holder)| holder.handle)
            .collect();
        handles
            .into_iter()
            .for_each(|handle| self.deregistered(Pinner::GpuDriver, handle, cutoff, |_| site));
        for (span, kind) in self.blocks_of_context(context) {
            self.freed_by_driver(site, kind, span, cutoff);
        }
    }

    /// The driver would not register `span` because it overlaps a registration.
    pub fn refused(&mut self, site: Site, span: Span, error: i32) {
        self.examine_witnesses(span, |_| site);
        let (mut evidence, mut fingerprint) = (Evidence::default(), 0);
        for (_, _, holder) in self.holders.table.overlapping(span) {
            if holder.registration.pinner == Pinner::GpuDriver
                && (holder.freed.is_some() || holder.decay.has_begun())
            {
                evidence.keep_all(&mut self.log, &holder.decay.evidence);
                mix(&mut fingerprint, (site, holder.site, holder.decay.fingerprint));
            }
        }
        // Otherwise the memory is still the same, and libraries do probe it this way.
        if evidence.len() > 0 {
            let allocation = self.allocation_record(span);
            evidence.keep(&mut self.log, allocation);
            let record = self.log.write(site, span, Event::Refusal(Refusal { error }));
            evidence.keep(&mut self.log, record.slot);
            self.episodes.archive(&mut self.log, fingerprint, false, record.slot, evidence);
        }
    }

    /// The GPU registrations that a free of `span` leaves behind, for the first time.
    pub(super) fn gpu_holders_left_by(&self, span: Span, cutoff: u64) -> Vec<Id> {
        let is_left = |holder: &Holder| {
            holder.registration.pinner == Pinner::GpuDriver && holder.freed.is_none()
        };
        self.holders
            .table
            .overlapping(span)
            .filter(|&(id, _, holder)| id <= cutoff && is_left(holder))
            .map(|(id, ..)| id)
            .collect()
    }
}

//! Under `--guard`: which registrations need repair, and the record of what was done.
//! The repairs themselves are made outside the recorder; see [`crate::guard`].

mod gpu;
mod kept;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinwatch_trace::{Event, Hooks, Pinner, Remedy, Repair, Site, Span, facts};

pub use self::gpu::Outlived;
use super::Recorder;
use super::decay::mix;
use super::log::Evidence;
use super::table::Id;
use crate::options;

/// A buffer that is registered piece by piece would otherwise keep records without bound.
const MAX_EVIDENCE: usize = 1024;

static IS_DUE: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Whether any registration with `pinner` may need repair.
#[inline]
pub fn is_repair_due(pinner: Pinner) -> bool {
    IS_DUE[pinner as usize].load(Relaxed)
}

#[derive(Default)]
pub struct Guard {
    /// By [`Pinner`]. Each stays until its repair is made, so that no thread gets past it.
    due: [Vec<Id>; 2],
    /// Released buffers whose registration, if they had one, was not seen.
    unseen: Vec<Span>,
    kept: kept::Kept,
    gpu: gpu::Unregistered,
    /// Whether a witness has found a release, so that a buffer without one is at risk.
    pub has_seen_raw_release: bool,
}

/// A network registration of which the caches are to be told.
#[derive(Clone, Copy)]
pub struct Notice {
    /// `None` if none was seen.
    id: Option<Id>,
    /// Released bytes within the registration.
    pub span: Span,
}

/// What came of telling the caches.
#[derive(Clone, Copy, Default)]
pub struct Delivery {
    /// By [`Hooks`].
    pub reached: [bool; 2],
    /// Whether anything stands in the way of libc's `munmap`, if only unheard by us.
    pub is_hooked: bool,
}

impl Recorder {
    pub(super) fn start_guarding(&mut self) {
        self.guard.kept.bound = options::guard_bound();
        self.log.fact(facts::GUARDED, &self.guard.kept.bound.to_string());
    }

    /// Pages went from under a registration, or its block went back to the heap.
    pub(super) fn holder_outlived(&mut self, id: Id) {
        if !options::guards() {
            return;
        }
        match self.holders.table[id].registration.pinner {
            Pinner::Network => self.make_due(id),
            Pinner::GpuDriver => self.gpu_holder_outlived(id),
        }
    }

    /// Pages went from under a transferred buffer. A network that uses no verbs may hold them.
    pub(super) fn buffer_outlived(&mut self, id: Id, part: Span) {
        let watch = &self.watches.table[id];
        let is_at_risk = options::guards() && !watch.was_registered && !watch.decay.is_ordinary();
        if is_at_risk && !self.holders.table.touches(part) && !self.guard.unseen.contains(&part) {
            self.guard.unseen.push(part);
            IS_DUE[Pinner::Network as usize].store(true, Relaxed);
        }
    }

    /// A kept address may be free to go.
    pub(super) fn network_holder_ended(&mut self) {
        if self.guard.kept.has_addresses() {
            IS_DUE[Pinner::Network as usize].store(true, Relaxed);
        }
    }

    pub fn notices(&mut self) -> Vec<Notice> {
        self.let_go_of_unneeded_addresses();
        let notice = |recorder: &Self, id: Id| {
            let table = &recorder.holders.table;
            Notice { id: Some(id), span: table[id].decay.first_part().unwrap_or(table.span(id)) }
        };
        let seen = self.due(Pinner::Network).into_iter().map(|id| notice(self, id));
        seen.chain(self.guard.unseen.iter().map(|&span| Notice { id: None, span })).collect()
    }

    pub fn delivered(&mut self, notice: Notice, delivery: Delivery) {
        let Some(id) = notice.id else {
            return self.guard.unseen.retain(|&span| span != notice.span);
        };
        let Some(holder) = self.holders.table.get(id).filter(|it| !it.is_repaired) else {
            return;
        };
        let (is_reached, span) = (self.is_reached(id, delivery), notice.span);
        if !holder.decay.has_begun() {
            // A precaution, for want of a witness. Nothing is known to have gone.
            return self.guard.due[Pinner::Network as usize].retain(|&due| due != id);
        }
        let site = holder.decay.first_site;
        let remedy = if is_reached { Remedy::Told } else { self.keep_address(id, site, span) };
        self.repaired(id, site, remedy, delivery, 0);
    }

    /// The program, or NCCL, has no hooks, whoever else may listen.
    fn is_reached(&self, id: Id, delivery: Delivery) -> bool {
        let is_listened_to = delivery.is_hooked || delivery.reached.contains(&true);
        is_listened_to && self.holders.table[id].is_librarys
    }

    /// The buffer at `span` has been without a witness, so its pages may have gone unseen.
    pub(super) fn note_unwitnessed(&mut self, span: Span) {
        if !options::guards() {
            return;
        }
        let mut holders = self.holders.table.ids(span);
        holders.retain(|&id| self.holders.table[id].registration.pinner == Pinner::Network);
        if !holders.is_empty() {
            self.log.fact(facts::GUARD_UNWITNESSED, "");
            if self.guard.has_seen_raw_release {
                holders.into_iter().for_each(|id| self.make_due(id));
            }
        }
    }

    fn make_due(&mut self, id: Id) {
        let holder = &self.holders.table[id];
        let pinner = holder.registration.pinner as usize;
        if !holder.is_repaired && !self.guard.due[pinner].contains(&id) {
            self.guard.due[pinner].push(id);
            IS_DUE[pinner].store(true, Relaxed);
        }
    }

    fn due(&mut self, pinner: Pinner) -> Vec<Id> {
        let has_unseen = pinner == Pinner::Network && !self.guard.unseen.is_empty();
        let due = &mut self.guard.due[pinner as usize];
        due.retain(|&id| self.holders.table.get(id).is_some_and(|holder| !holder.is_repaired));
        IS_DUE[pinner as usize].store(!due.is_empty() || has_unseen, Relaxed);
        due.clone()
    }

    /// Keeps the story of a repair, or counts it towards the last one like it.
    fn repaired(&mut self, id: Id, site: Site, remedy: Remedy, delivery: Delivery, error: i32) {
        let (span, reached) = (self.holders.table.span(id), delivery.reached);
        let repair = Repair {
            remedy,
            registration: id,
            reached_open_mpi: reached[Hooks::OpenMpi as usize],
            reached_ucx: reached[Hooks::Ucx as usize],
            error,
        };
        let record = self.log.write(site, span, Event::Repair(repair));
        let holder = &mut self.holders.table[id];
        holder.is_repaired = true;
        holder.decay.evidence.keep(&mut self.log, record.slot);
        mix(&mut holder.decay.fingerprint, (remedy, reached));
        let (mut story, mut fingerprint) = (Evidence::default(), holder.decay.fingerprint);
        story.keep_all(&mut self.log, &holder.decay.evidence);
        mix(&mut fingerprint, (holder.site, site));
        // The cache may drop the registration long before the address is transferred again.
        for watch in self.watches.table.ids(span) {
            let evidence = &mut self.watches.table[watch].decay.evidence;
            if evidence.len() < MAX_EVIDENCE {
                evidence.keep_all(&mut self.log, &story);
            }
        }
        self.episodes.note(&mut self.log, span, record);
        self.episodes.archive(&mut self.log, fingerprint, true, record.slot, story);
    }
}

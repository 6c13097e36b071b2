//! A holder is tied to the generation of pages that its addresses had when it began.

use std::collections::BTreeMap;
use std::rc::Rc;

use arrayvec::ArrayVec;
use pinwatch_trace::{
    Bytes, Hooks, Link, Pinner, Registration, Release, Remedy, Route, Routes, Span,
};
use rangemap::RangeMap;

use super::holders::size_class;
use super::witnesses::Sampling;
use crate::log::{Kept, hash};

pub struct Holder {
    /// The registration, or the buffer's first transfer.
    pub record: Kept,
    pub kind: Kind,
    pub block: Option<Kept>,
    /// Whether it is a network registration of a GPU's own memory.
    pub is_on_device: bool,
    /// The first free of its heap block, which may have kept the pages.
    pub free: Option<Kept>,
    /// The first release, with its cutoff.
    pub first_release: Option<(Kept, u64)>,
    /// Each part whose generation has ended, with the release that ended it.
    released: RangeMap<u64, Kept>,
    routes: Routes,
    heard: [bool; 2],
    /// A hash of the calls between which witnesses have found releases.
    witnessed_between: u64,
    /// What any story about it needs beside a release.
    evidence: Vec<Kept>,
    /// The stories of repairs, by the sequence number of the release that called for each.
    repairs: BTreeMap<u64, Rc<[Kept]>>,
    remedy: Option<Remedy>,
    /// Goes up whenever a use may get another verdict than the use before it.
    pub version: u64,
    pub(super) sampling: Sampling,
}

pub enum Kind {
    Registration(Registered),
    /// A transferred buffer, which a cache on some stack would have registered.
    Buffer {
        largest_message: u64,
        was_registered: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Registered {
    pub event: Registration,
    /// What its owner will name it by when it ends.
    pub handle: u64,
    /// The adapter, within which alone its keys are unique.
    pub adapter: u64,
    /// As its owner gave them to a GPU driver.
    pub flags: u32,
    pub owner: Owner,
    /// Whether peers can use its key at any time, with no call in this process.
    pub is_exposed: bool,
}

/// Who uses a registration, and ends it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// Also a library with no memory hooks.
    Program,
    /// A communication library whose hooks may hear a release.
    Cache,
    /// A library that finds it by its address, for the operations on this communicator.
    Communicator(u64),
    /// The same, only for those that graphs have captured.
    Graphs(u64),
}

impl Registered {
    pub fn new(event: Registration, handle: u64, owner: Owner) -> Self {
        Self { event, handle, adapter: 0, flags: 0, owner, is_exposed: false }
    }

    /// Whether a use that goes `by` that owner's registrations, or by none, can go through it.
    #[inline]
    pub fn serves(&self, by: Option<Owner>) -> bool {
        match self.owner {
            Owner::Program | Owner::Cache => true,
            Owner::Communicator(it) if by == Some(Owner::Graphs(it)) => true,
            owner => by == Some(owner),
        }
    }
}

impl Holder {
    pub fn new(record: Kept, kind: Kind, block: Option<Kept>) -> Self {
        Self {
            record,
            kind,
            block,
            is_on_device: false,
            free: None,
            first_release: None,
            released: RangeMap::new(),
            routes: Routes::default(),
            heard: [false; 2],
            witnessed_between: 0,
            evidence: Vec::new(),
            repairs: BTreeMap::new(),
            remedy: None,
            version: 0,
            sampling: Sampling::default(),
        }
    }

    #[inline]
    pub fn span(&self) -> Span {
        self.record.span
    }

    #[inline]
    pub fn registration(&self) -> Option<&Registered> {
        if let Kind::Registration(registered) = &self.kind { Some(registered) } else { None }
    }

    #[inline]
    pub fn is_registration_with(&self, pinner: Pinner) -> bool {
        self.registration().is_some_and(|it| it.event.pinner == pinner)
    }

    /// Whose cache or driver holds the pages, or would.
    #[inline]
    pub fn pinner(&self) -> Pinner {
        self.registration().map_or(Pinner::Network, |it| it.event.pinner)
    }

    #[inline]
    pub fn has_lost_pages(&self) -> bool {
        self.first_release.is_some()
    }

    /// Whether it is a registration with a GPU driver that has outlived its memory.
    pub fn is_left_behind(&self) -> bool {
        self.is_registration_with(Pinner::GpuDriver)
            && (self.free.is_some() || self.has_lost_pages())
    }

    /// Whether a free of its memory leaves it behind, for the first time.
    pub fn is_left_by_free(&self) -> bool {
        self.is_registration_with(Pinner::GpuDriver) && self.free.is_none()
    }

    #[inline]
    pub fn has_lost(&self, span: Span) -> bool {
        self.has_lost_pages() && !span.is_empty() && self.released.overlaps(&span.range())
    }

    pub fn has_lost_all(&self, span: Span) -> bool {
        self.has_lost_pages() && self.released.gaps(&span.range()).next().is_none()
    }

    pub fn lost_parts_in(&self, span: Span) -> usize {
        self.released.overlapping(span.range()).count()
    }

    /// The lowest part that it has lost.
    pub fn lost_part(&self) -> Option<Span> {
        self.released.first_range_value().map(|(part, _)| part.clone().into())
    }

    /// Whether every known cache hears all the routes by which its pages went.
    pub fn is_ordinary(&self) -> bool {
        self.routes.is_within(&[Route::Unmap, Route::Heap])
            && self.routes.iter().all(|(_, by_driver)| !by_driver)
    }

    /// Whether pages went, but only by routes that leave their address mapped.
    pub fn has_kept_address(&self) -> bool {
        self.has_lost_pages()
            && self.routes.is_within(&[Route::Discard, Route::DiscardLocked, Route::File])
    }

    /// A second release of the same pages matters if it takes a new route: a cache may hear that one.
    pub fn is_changed_by(&self, span: Span, release: &Release) -> bool {
        let was_seen = !release.witnessed && release.route != Route::Unseen;
        self.record.seq <= release.cutoff
            && (!self.has_lost_all(self.span().intersection(span))
                || was_seen && { self.routes }.insert(release.route, release.by_driver))
    }

    pub fn note_release(&mut self, record: &Kept, release: &Release) {
        let part = self.span().intersection(record.span);
        let ended: Vec<_> = self.released.gaps(&part.range()).collect();
        if self.routes.insert(release.route, release.by_driver) && ended.is_empty() {
            self.keep(record.clone());
        }
        ended.into_iter().for_each(|part| self.released.insert(part, record.clone()));
        if release.witnessed {
            self.witnessed_between = hash((self.witnessed_between, release.after, release.before));
        }
        self.first_release.get_or_insert_with(|| (record.clone(), release.cutoff));
        self.version += 1;
    }

    /// The pages of `span` that were released after `since` have come back.
    pub(super) fn note_return(&mut self, span: Span, since: u64) {
        let lost =
            self.released.overlapping(span.range()).filter(|(_, release)| release.seq > since);
        for part in lost.map(|(part, _)| span.intersection(part.clone().into())).collect::<Vec<_>>()
        {
            self.released.remove(part.range());
        }
        self.first_release.take_if(|_| self.released.is_empty());
        self.version += 1;
    }

    pub fn was_heard_by(&self, hooks: Hooks) -> bool {
        self.heard[hooks as usize]
    }

    pub fn note_heard(&mut self, record: &Kept, hooks: Hooks) {
        self.heard[hooks as usize] = true;
        self.keep(record.clone());
        self.version += 1;
    }

    /// A network registration has come over this buffer.
    pub(super) fn note_registered(&mut self, registration: &Kept) {
        let is_intact = !self.has_lost_pages();
        if let Kind::Buffer { was_registered: was_registered @ false, .. } = &mut self.kind
            && is_intact
        {
            *was_registered = true;
            self.keep(registration.clone());
        }
    }

    /// Keeps the story of the latest repair that followed each of the `causes`, for a later use.
    pub fn note_repair(&mut self, causes: &[Kept], story: &[Kept], remedy: Remedy) {
        let story: Rc<[Kept]> = story.into();
        self.repairs.extend(causes.iter().map(|cause| (cause.seq, story.clone())));
        (self.remedy, self.version) = (Some(remedy), self.version + 1);
    }

    /// Keeps a record for as long as the holder, and with every story about it.
    pub fn keep(&mut self, record: Kept) {
        self.evidence.push(record);
    }

    /// The releases to cite for a use of `bytes`: the earliest that took any of them, and the one
    /// that took the lowest, which a short message meets first.
    pub fn releases_under(&self, bytes: Bytes) -> ArrayVec<&Kept, 2> {
        if !self.has_lost(bytes.span) {
            return ArrayVec::new();
        }
        let parts = self.released.overlapping(bytes.span.range());
        let mut releases =
            parts.filter(|(part, _)| bytes.touches((*part).clone().into())).map(|(_, it)| it);
        let Some(lowest) = releases.next() else { return ArrayVec::new() };
        let earliest = releases.min_by_key(|it| it.seq).filter(|it| it.seq < lowest.seq);
        earliest.into_iter().chain([lowest]).collect()
    }

    /// All releases of its pages and its free, in order.
    pub fn causes(&self) -> Vec<&Kept> {
        let mut causes: Vec<&Kept> =
            self.released.iter().map(|(_, it)| it).chain(&self.free).collect();
        causes.sort_unstable_by_key(|cause| cause.seq);
        causes.dedup();
        causes
    }

    /// What the trace must keep, beside the holder and `cause`, to tell their story.
    pub fn evidence_of(&self, cause: Option<&Kept>) -> impl Iterator<Item = &Kept> {
        let repair = cause.and_then(|cause| self.repairs.get(&cause.seq));
        repair.into_iter().flat_map(|story| story.iter()).chain(&self.evidence).chain(&self.block)
    }

    /// The same for holders that went through the same calls, wherever they lie.
    pub fn likeness(&self, cause: Option<&Kept>) -> u64 {
        let kind = match self.kind {
            Kind::Registration(_) => None,
            Kind::Buffer { largest_message, was_registered } => {
                Some((size_class(largest_message), was_registered))
            }
        };
        let sites = (self.record.site, cause.map(|cause| cause.site), self.witnessed_between);
        hash((kind, sites, self.routes, self.heard, self.remedy))
    }

    pub fn link(&self, subject: Option<&Kept>, block: Option<&Kept>, cause: Option<&Kept>) -> Link {
        Link {
            subject: Kept::reference(subject),
            block: Kept::reference(block),
            holder: self.record.seq.into(),
            holder_block: Kept::reference(self.block.as_ref()),
            cause: Kept::reference(cause),
            routes: self.routes,
            heard_by_open_mpi: self.was_heard_by(Hooks::OpenMpi),
            heard_by_ucx: self.was_heard_by(Hooks::Ucx),
            was_registered: matches!(self.kind, Kind::Buffer { was_registered: true, .. }),
        }
    }
}

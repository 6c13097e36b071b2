//! Blocks, holders and the generations of their pages.

mod blocks;
mod census;
mod holder;
mod holders;
mod monitor;
mod stale_uses;
mod witnesses;

use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Affects, Deregistration, Event, Free, Heard, Hooks, MemoryKind, Note,
    Pinner, Registration, Release, Route, Site, Span,
};

pub use self::blocks::{Block, Blocks, GpuBlock, NewBlock};
pub use self::holder::{Holder, Kind, Owner, Registered};
pub use self::holders::{Holders, Meeting, Use, size_class};
pub use self::stale_uses::{Noted, StaleUses};
use self::witnesses::{Cause, Found, Witnesses, seen_release};
use crate::host::{Call, Cap, Gap, Host};
use crate::log::{BoundedQueue, Id, Ids, Kept, Log, Occurrence};

const BUFFERS: Cap = Cap::lossy(
    50_000,
    &Gap {
        name: "buffers",
        affects: Affects::AnyCache,
        text: "more buffers were transferred than can be followed, so a release of a later one \
               was seen only if it was registered and the release passed through libc",
    },
);

/// Buffers of small messages may take only a part of that room.
const SMALL_BUFFERS: Cap = Cap::lossy(
    20_000,
    &Gap {
        name: "small-buffers",
        affects: Affects::AssumedCache,
        text: "more buffers were transferred than can be followed, so later ones of up to 4 KiB \
               were judged only if they were registered",
    },
);

/// Programs that free their buffers all the time must not crowd out a release that matters.
/// Lossless, since forgetting a buffer reports [`FORGOTTEN_BUFFER`].
const ORDINARY_RELEASES: Cap = Cap::lossless(4096, "ordinary-releases").with_ring_share(32);
static FORGOTTEN_BUFFER: Gap = Gap {
    name: "released-buffers",
    affects: Affects::DeafCache,
    text: "buffers that free or munmap had released were forgotten, to make room for others",
};

const LINGERING_BLOCKS: Cap = Cap::lossy(
    1024,
    &Gap {
        name: "lingering-blocks",
        affects: Affects::AnyCache,
        text: "the GPU driver kept the pages of too many freed blocks to see when each one went",
    },
);

static KEPT_BY_POOL: Gap = Gap {
    name: "pooled-pages",
    affects: Affects::Detail,
    text: "device memory went back to its pool while it was registered with a network. A pool may \
           release its pages unseen, so later uses of that registration were not judged",
};

static KEPT_BY_NEIGHBOUR: Gap = Gap {
    name: "shared-device-pages",
    affects: Affects::Detail,
    text: "a device block was freed while it was registered with a network. Another block in the \
           same 2 MiB was taken to keep its pages, so uses while that one lived were not judged",
};

pub struct Memory {
    pub blocks: Blocks,
    pub holders: Holders,
    witnesses: Witnesses,
    ordinary_releases: BoundedQueue<Id>,
    /// Freed pinned blocks whose pages were still there when last looked at.
    lingering: BoundedQueue<Span>,
    /// The latest call that used a buffer which is followed.
    latest_use: Site,
    /// What has happened since the caller last took these.
    pub changes: Vec<Change>,
}

pub enum Change {
    /// A holder has lost this part of its pages, or its block went back to the heap.
    Outlived(Id, Span),
    /// A release has bypassed libc and the driver.
    RawRelease,
    /// A system call instruction at this site released these pages, with this cutoff.
    Vanished(Span, Site, u64),
    /// A registered buffer was used after a time without a witness.
    Unwitnessed(Span),
}

/// Writes notes, and makes them part of an occurrence.
pub fn write_notes(
    log: &mut Log<impl Host>,
    occurrence: &mut Occurrence,
    notes: impl IntoIterator<Item = Noted>,
) {
    for Noted { note, evidence, likeness, .. } in notes {
        let record = log.write(Site::default(), occurrence.record.span, note);
        occurrence.attach(evidence.iter().chain([&record]));
        likeness.inspect(|likeness| occurrence.distinguish(likeness));
    }
}

impl Memory {
    pub fn new(witnesses: usize) -> Self {
        Self {
            blocks: Blocks::default(),
            holders: Holders::default(),
            witnesses: Witnesses::new(witnesses),
            ordinary_releases: BoundedQueue::new(ORDINARY_RELEASES),
            lingering: BoundedQueue::new(LINGERING_BLOCKS),
            latest_use: Site::default(),
            changes: Vec::new(),
        }
    }

    pub fn register(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        span: Span,
        registered: Registered,
    ) -> Kept {
        let held = if registered.event.on_demand { Span::default() } else { span };
        let site = log.site(call);
        // A release is placed between calls that the program knows.
        let outer = Site { call: log.call_id(call.library_call.unwrap_or(call.name)), ..site };
        self.examine_witnesses(log, &call.clone().at(outer), held);
        let block = self.blocks.record_around(log, held);
        let record = log.write(site, span, Event::Registration(registered.event));
        self.holders.register(record.clone(), registered, block);
        log.hints().note_use(held);
        self.cover(log, record.seq, held);
        self.witnesses.registered(log, &mut self.holders, &self.blocks, held);
        self.record_found(log);
        if registered.event.pinner == Pinner::GpuDriver {
            log.hints().note_holder(span.len());
        }
        record
    }

    pub fn deregister(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        id: Id,
    ) -> Option<Box<Holder>> {
        let (holder, site) = (self.holders.remove(id)?, log.site(call));
        log.write(site, holder.span(), Event::Deregistration(Deregistration { registration: id }));
        log.mark_ended(&holder.record, Registration::ENDED);
        log.hints().set_has_stale_keys(self.holders.has_stale_keys());
        for buffer in self.holders.ids(holder.span(), Holder::has_lost_pages) {
            Witnesses::drop_if_spent(&mut self.holders, buffer);
        }
        Some(holder)
    }

    /// Brings the holders under a use up to date. Returns what it meets, if any of that is stale.
    #[inline(always)]
    pub fn meet(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        usage: Use,
    ) -> Option<Box<Meeting>> {
        self.latest_use = log.site(call);
        self.holders.has_doubts(usage.bytes.span).then(|| self.meet_doubtful(log, call, usage))?
    }

    #[inline(never)]
    fn meet_doubtful(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        usage: Use,
    ) -> Option<Box<Meeting>> {
        let (span, site) = (usage.bytes.span, self.latest_use);
        self.examine_witnesses(log, call, span);
        let mut meeting = self.holders.meet(&usage);
        if meeting.has_lapsed {
            let parts = (&mut self.holders, &self.blocks);
            if self.witnesses.resume(log, parts, site, span, usage.pinner) {
                self.changes.push(Change::Unwitnessed(span));
            }
            self.record_found(log);
            meeting = self.holders.meet(&usage);
        }
        (!meeting.stale.is_empty()).then(|| Box::new(meeting))
    }

    pub fn has_room_for_buffer(&self, log: &mut Log<impl Host>, message: u64) -> bool {
        let cap = if message > ALWAYS_COPIED_BYTES { &BUFFERS } else { &SMALL_BUFFERS };
        log.has_room(cap, self.holders.buffer_count())
    }

    /// Begins to follow the buffer of a transfer that has no home.
    pub fn add_buffer(
        &mut self,
        log: &mut Log<impl Host>,
        record: &Kept,
        largest_message: u64,
        block: Option<Kept>,
    ) {
        self.holders.add_buffer(record.clone(), largest_message, block, log.options.page);
        log.hints().note_holder(record.span.len());
        self.cover(log, record.seq, record.span);
        self.witnesses.buffer_added(log, &mut self.holders, &self.blocks, record.seq);
        self.record_found(log);
    }

    /// The pages of `span` have become read-only, on a kernel that copies them at the next write.
    pub fn write_protected(&mut self, span: Span) {
        Witnesses::distrust(&mut self.holders, span);
    }

    #[inline]
    pub fn examine_witnesses(&mut self, log: &mut Log<impl Host>, call: &Call, span: Span) {
        self.witnesses.examine(log, &mut self.holders, call, span);
        self.record_found(log);
    }

    #[inline]
    fn record_found(&mut self, log: &mut Log<impl Host>) {
        if !self.witnesses.found.is_empty() {
            self.record_each_found(log);
        }
    }

    #[cold]
    fn record_each_found(&mut self, log: &mut Log<impl Host>) {
        for Found { site, span, release } in std::mem::take(&mut self.witnesses.found) {
            if !release.by_driver && release.route == Route::Unseen {
                self.changes.push(Change::RawRelease);
            }
            self.record_release(log, &Call::named("").at(site), span, release);
        }
    }

    /// The call has released the pages of `span`.
    pub fn release(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        route: Route,
        span: Span,
        cutoff: u64,
    ) {
        self.record_release(log, call, span, seen_release(route, call.is_in_driver, cutoff));
    }

    /// Every source of releases ends here.
    fn record_release(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        span: Span,
        release: Release,
    ) {
        let changed = self.holders.changed_by(span, &release);
        if changed.is_empty() {
            return;
        }
        let site = log.site(call);
        [release.after, release.before].into_iter().for_each(|site| log.define_stack(site));
        let record = log.write(site, span, Event::Release(release));
        let is_first: Vec<bool> =
            changed.iter().map(|&id| !self.holders[id].has_lost_pages()).collect();
        changed.iter().for_each(|&id| self.holders.note_release(id, &record, &release));
        log.hints().set_has_stale_keys(self.holders.has_stale_keys());
        let mut forgotten = Vec::new();
        for (id, is_first) in changed.into_iter().zip(is_first) {
            self.changes.push(Change::Outlived(id, self.holders[id].span().intersection(span)));
            Witnesses::drop_if_spent(&mut self.holders, id);
            match self.holders[id].registration() {
                None if is_first => forgotten.extend(self.ordinary_releases.push(log, id)),
                Some(_) if is_first => self.link_if_left_behind(log, id, &record),
                _ => {}
            }
        }
        forgotten.into_iter().for_each(|id| self.forget_if_ordinary(log, id));
    }

    /// Forgets a buffer whose releases every known cache hears.
    pub fn forget_if_ordinary(&mut self, log: &mut Log<impl Host>, id: Id) {
        let is_needless = |it: &Holder| {
            it.registration().is_none()
                && it.is_ordinary()
                && it.has_lost_pages()
                && !self.holders.is_evidence(it)
        };
        if self.holders.get(id).is_some_and(is_needless) {
            self.holders.remove(id);
            log.report(&FORGOTTEN_BUFFER);
        }
    }

    /// A GPU registration that outlives its memory is a hazard even if nothing uses it.
    fn link_if_left_behind(&mut self, log: &mut Log<impl Host>, id: Id, cause: &Kept) {
        let holder = &mut self.holders[id];
        if holder.is_registration_with(Pinner::GpuDriver) {
            let link = Note::Link(holder.link(None, None, Some(cause)));
            holder.keep(log.write(Site::default(), holder.span(), link));
        }
    }

    /// A cache's hooks report that `span` is about to be released. `is_wrapped` if one of our
    /// wrappers is running too, and will say who released it.
    pub fn heard(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        hooks: Hooks,
        span: Span,
        is_wrapped: bool,
    ) {
        let unheard = self.holders.unheard_by(hooks, span);
        if unheard.is_empty() {
            return;
        }
        let site = if is_wrapped { log.named(call.name) } else { log.site(call) };
        let record = log.write(site, span, Event::Heard(Heard { hooks }));
        let cause = Cause { site, route: Route::Unmap, by_driver: call.is_in_driver };
        for id in unheard {
            let holder = &mut self.holders[id];
            holder.note_heard(&record, hooks);
            if !is_wrapped {
                holder.sampling.suspected_cause.get_or_insert(cause);
            }
        }
    }

    /// A block went back to its allocator, which may release its pages now or later, unseen.
    /// Returns the record of that, if it is worth one.
    pub fn free(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        kind: MemoryKind,
        span: Span,
        cutoff: u64,
    ) -> Option<Kept> {
        let mut left = Ids::new();
        for id in self.holders.ids(span, |holder| holder.record.seq <= cutoff) {
            let holder = &mut self.holders[id];
            holder.sampling.suspected_cause = Some(Cause::of_free(kind, log.site(call)));
            holder.is_left_by_free().then(|| left.push(id));
        }
        let ended = self.blocks.host_blocks(span, cutoff, |old| old.kind == kind);
        let is_worth_a_record =
            kind != MemoryKind::Heap || !left.is_empty() || self.blocks.has_record_among(&ended);
        let record = is_worth_a_record.then(|| {
            let site = log.site(call);
            let record = log.write(site, span, Event::Free(Free { kind, cutoff }));
            for id in left {
                self.holders[id].free = Some(record.clone());
                self.link_if_left_behind(log, id, &record);
                self.changes.push(Change::Outlived(id, Span::default()));
            }
            record
        });
        self.blocks.end_host(log, &ended);
        record
    }

    /// Before the device block of `span` ends: reports a registration whose pages are only taken to stay.
    pub fn doubt_kept_pages(&self, log: &mut Log<impl Host>, span: Span, cutoff: u64) {
        let is_held = |part: Span| {
            self.holders.over(part).any(|(id, it)| {
                id <= cutoff && it.is_on_device && !it.has_lost_all(part.intersection(it.span()))
            })
        };
        if !is_held(span) {
            return;
        }
        let unit = log.options.pinned_unit;
        let blocks = || self.blocks.gpu_over(span.outer_pages(unit)).filter(|it| it.id <= cutoff);
        if blocks().any(|it| it.what.span.overlaps(span) && it.what.is_pooled()) {
            log.report(&KEPT_BY_POOL);
        } else if blocks().any(|it| {
            !it.what.span.overlaps(span)
                && is_held(span.intersection(it.what.span.outer_pages(unit)))
        }) {
            log.report(&KEPT_BY_NEIGHBOUR);
        }
    }

    /// A driver has freed the device block of `span`. Small blocks share the pages of a unit, which
    /// go with the last of them.
    pub fn release_device_pages(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        span: Span,
        cutoff: u64,
    ) {
        let unit = log.options.pinned_unit;
        let neighbours = self.blocks.gpu_over(span.outer_pages(unit)).filter(|it| it.id <= cutoff);
        for pages in
            span.outer_pages(unit).without(neighbours.map(|it| it.what.span.outer_pages(unit)))
        {
            if self.holders.over(pages).any(|(_, holder)| holder.is_on_device) {
                self.record_release(log, call, pages, seen_release(Route::Unmap, true, cutoff));
            }
        }
    }

    /// A driver has freed `pinned`, or may have released the pages of blocks that it freed earlier:
    /// a small block keeps its pages until its last neighbour is freed.
    pub fn sweep_driver_pages(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        pinned: Option<Span>,
        cutoff: u64,
    ) {
        let freed = pinned.map(|span| span.outer_pages(log.options.page));
        if let Some(pages) =
            freed.filter(|it| self.holders.touches(*it) && !self.lingering.contains(it))
        {
            self.lingering.push(log, pages);
        }
        let mut gone = Vec::new();
        self.lingering.retain(|&mut pages| {
            let is_there = log.host.is_readable(pages.start);
            gone.extend((!is_there).then_some(pages));
            is_there && self.holders.touches(pages)
        });
        for pages in gone {
            self.record_release(log, call, pages, seen_release(Route::Unseen, true, cutoff));
        }
    }

    #[inline]
    pub fn gpu_registration_over(&self, span: Span) -> Option<&Holder> {
        self.holders
            .over(span)
            .map(|(_, it)| it)
            .find(|it| it.is_registration_with(Pinner::GpuDriver))
    }
}

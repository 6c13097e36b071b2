//! Shares a bounded number of page witnesses among the holders, and reads what they show.
//!
//! A release that a witness shows is only listed here. The caller records it afterwards, so no
//! holder goes away while the witnesses are being read.

use pinwatch_trace::{Affects, Means, MemoryKind, Pinner, Release, Route, Site, Span, facts};

use super::blocks::Blocks;
use super::census::Census;
use super::holder::Holder;
use super::holders::Holders;
use crate::host::{Call, Cap, Digest, Gap, Host, NoWitness, Pages, SAMPLES, Sample, Witness};
use crate::log::{Id, Log};

/// A buffer of up to this size gets a witness only if it is registered. A check would cost more
/// than its transfer.
const SMALL_BYTES: u64 = 8 << 10;
/// Making a witness takes some 10 µs. At this pace, buffers that never repeat cost 1%.
const NANOSECONDS_PER_WITNESS: u64 = 1_000_000;
const BURST_NANOSECONDS: u64 = 256 * NANOSECONDS_PER_WITNESS;

static UNWITNESSED_REGISTRATION: Gap = Gap {
    name: "witnesses",
    affects: Affects::AnyCache,
    text: "a registered buffer was used again after a time without the kernel monitor and without a \
           page witness, so a release that bypassed libc would not have been seen",
};
static UNWITNESSED_GPU_REGISTRATION: Gap =
    Gap { name: "witnesses-gpu", affects: Affects::Verdicts, ..UNWITNESSED_REGISTRATION };
static UNWITNESSED_BUFFER: Gap = Gap {
    name: "witnesses-unregistered",
    affects: Affects::AssumedCache,
    text: "a buffer was used again after a time without the kernel monitor and without a page \
           witness, so a release that bypassed libc would not have been seen",
};

/// The call to which a release is attributed.
#[derive(Clone, Copy)]
pub struct Cause {
    pub site: Site,
    pub route: Route,
    pub by_driver: bool,
}

impl Cause {
    pub fn of_free(kind: MemoryKind, site: Site) -> Self {
        let by_driver = kind.is_gpu_drivers();
        Self { site, route: if by_driver { Route::Unseen } else { Route::Heap }, by_driver }
    }
}

pub fn seen_release(route: Route, by_driver: bool, cutoff: u64) -> Release {
    let (after, before) = Default::default();
    Release { route, by_driver, witnessed: false, cutoff, after, before }
}

#[derive(Default)]
pub(super) struct Sampling {
    state: State,
    /// What watches it for certain, so that its witness serves only as evidence.
    pub cover: Option<Means>,
    /// The means under which it was last counted.
    pub counted: Option<Means>,
    /// What probably released the pages, should a witness find them gone.
    pub suspected_cause: Option<Cause>,
}

#[derive(Default)]
enum State {
    /// It needs no witness, or can have none.
    #[default]
    Unsampled,
    /// It needs one, and has been without.
    Lapsed,
    Sampled {
        witness: Box<dyn Witness>,
        /// The latest call at which the pages were known to be the same, and when that was.
        verified: (Site, u64),
    },
}

pub struct Found {
    pub site: Site,
    pub span: Span,
    pub release: Release,
}

pub struct Witnesses {
    /// Lossless, since a holder that goes without is marked, and its next use reports that.
    cap: Cap,
    /// Why none can be made, once that is known.
    denial: Option<String>,
    /// The holders that have one, and some that have ended.
    sampled: Vec<Id>,
    /// The time up to which the allowance for new witnesses has been spent.
    spent_until: u64,
    pub found: Vec<Found>,
    census: Census,
}

impl Holder {
    fn witness(&self) -> Option<&dyn Witness> {
        if let State::Sampled { witness, .. } = &self.sampling.state {
            Some(&**witness)
        } else {
            None
        }
    }

    fn verified(&self) -> Option<(Site, u64)> {
        if let State::Sampled { verified, .. } = self.sampling.state {
            Some(verified)
        } else {
            None
        }
    }

    pub(super) fn is_lapsed(&self) -> bool {
        matches!(self.sampling.state, State::Lapsed) && self.sampling.cover.is_none()
    }

    pub(super) fn is_monitored(&self) -> bool {
        self.sampling.cover == Some(Means::Monitor)
    }

    /// Which samples are of pages that are not yet known to be gone.
    fn intact_samples(&self) -> [bool; SAMPLES] {
        let is_intact = |page| !self.has_lost(Span::new(page, 1));
        self.witness().map_or([false; SAMPLES], |witness| witness.pages().map(is_intact))
    }

    /// The samples of its released pages that lie within `span`.
    pub fn digests(&self, span: Span, page: u64) -> Option<[Option<Digest>; SAMPLES]> {
        let witness = self.witness()?;
        let is_wanted = |page: Span| span.contains(page) && self.has_lost(page);
        let wanted = witness.pages().map(|start| is_wanted(Span::new(start, page)));
        let digests = wanted.contains(&true).then(|| witness.digests())?;
        Some(std::array::from_fn(|sample| digests[sample].filter(|_| wanted[sample])))
    }
}

impl Witnesses {
    pub fn new(most: usize) -> Self {
        let cap = Cap::lossless(most, "witnesses");
        Self {
            cap,
            denial: None,
            sampled: Vec::new(),
            spent_until: 0,
            found: Vec::new(),
            census: Census::default(),
        }
    }

    /// Lists the releases that the witnesses over `span` reveal.
    #[inline]
    pub fn examine(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        call: &Call,
        span: Span,
    ) {
        if !self.sampled.is_empty() {
            for id in holders.ids(span, |it| it.witness().is_some() && !it.is_monitored()) {
                self.examine_one(log, holders, id, Some(call));
            }
        }
    }

    /// For a use of `span`: reports the holders that have been without a witness, and gives them
    /// one. Returns whether any was registered with the network.
    pub fn resume(
        &mut self,
        log: &mut Log<impl Host>,
        (holders, blocks): (&mut Holders, &Blocks),
        site: Site,
        span: Span,
        pinner: Pinner,
    ) -> bool {
        let is_lapsed = |it: &Holder| {
            it.is_lapsed()
                && it.pinner() == pinner
                && !it.has_lost_all(it.span().intersection(span))
        };
        let lapsed = holders.ids(span, is_lapsed);
        if lapsed.is_empty() {
            return false;
        }
        let is_registered = holders.over(span).any(|(_, it)| it.is_registration_with(pinner));
        log.report(match (pinner, is_registered) {
            (Pinner::GpuDriver, _) => &UNWITNESSED_GPU_REGISTRATION,
            (_, true) => &UNWITNESSED_REGISTRATION,
            (_, false) => &UNWITNESSED_BUFFER,
        });
        for id in lapsed {
            self.arm_if_affordable(log, holders, blocks, id, site);
            self.count(log, &mut holders[id]);
        }
        is_registered && pinner == Pinner::Network
    }

    pub fn buffer_added(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        blocks: &Blocks,
        id: Id,
    ) {
        if Self::needs_one(holders, id) {
            self.arm_if_affordable(log, holders, blocks, id, holders[id].record.site);
        }
        self.count(log, &mut holders[id]);
    }

    /// The monitor no longer hears the releases under this holder.
    pub fn take_over(
        &mut self,
        log: &mut Log<impl Host>,
        (holders, blocks): (&mut Holders, &Blocks),
        id: Id,
        site: Site,
    ) {
        holders[id].sampling.cover = None;
        holders.doubt(id);
        if !holders[id].is_registration_with(Pinner::Network) && !holders[id].has_lost_pages() {
            if Self::needs_one(holders, id) {
                self.arm(log, holders, blocks, id, site);
            }
            self.count(log, &mut holders[id]);
        }
    }

    /// A write to these pages may now copy them unless they are pinned, and that is no release.
    pub fn distrust(holders: &mut Holders, span: Span) {
        for id in holders.ids(span, |it| it.witness().is_some()) {
            if !holders.is_registered(holders[id].span()) {
                holders[id].sampling.state = State::Lapsed;
            }
        }
    }

    /// A witness keeps its pages from being moved, so a monitored buffer has one only if it is
    /// pinned anyway.
    fn needs_one(holders: &Holders, id: Id) -> bool {
        let holder = &holders[id];
        holder.span().len() > SMALL_BYTES && !holder.is_monitored()
            || holders.is_registered(holder.span())
    }

    fn count(&mut self, log: &mut Log<impl Host>, holder: &mut Holder) {
        let sampled = holder.witness().map_or(Means::Nothing, |_| Means::Witness);
        let means = holder.sampling.cover.unwrap_or(sampled);
        if holder.sampling.counted.replace(means) != Some(means) {
            self.census.count(log, means);
        }
    }

    /// Ties the witnesses to the pages that were just registered. An older one might hold pages
    /// that were replaced by identical ones, and would later blame this registration for it.
    pub fn registered(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        blocks: &Blocks,
        span: Span,
    ) {
        let needs_witness = |it: &Holder| !it.is_registration_with(Pinner::Network);
        for id in holders.ids(span, needs_witness) {
            let holder = &mut holders[id];
            if holder.has_lost_pages() {
                if !holders.is_evidence(&holders[id]) {
                    holders[id].sampling.state = State::Unsampled;
                }
            } else {
                holder.sampling.suspected_cause = None;
                let site = holder.verified().map_or(holder.record.site, |(site, _)| site);
                self.arm(log, holders, blocks, id, site);
                self.count(log, &mut holders[id]);
            }
        }
    }

    /// Takes the witness from a holder if it can show nothing more.
    pub fn drop_if_spent(holders: &mut Holders, id: Id) {
        let holder = &holders[id];
        if holder.witness().is_some()
            && !holder.intact_samples().contains(&true)
            && !holders.is_evidence(holder)
        {
            holders[id].sampling.state = State::Unsampled;
        }
    }

    /// `call` is the one under way, if it has to do with this holder.
    fn examine_one(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        id: Id,
        call: Option<&Call>,
    ) {
        let (holder, page) = (&holders[id], log.options.page);
        let intact = holder.intact_samples();
        let Some((witness, (after, _))) = holder.witness().zip(holder.verified()) else { return };
        if !intact.contains(&true) {
            return;
        }
        let pages = witness.pages().map(|start| Span::new(start, page));
        let is_pinned = || pages.iter().all(|&page| holders.is_registered(page));
        let samples = (!witness.has_seen_fork() || is_pinned()).then(|| witness.compare());
        let Some(samples) = samples.flatten() else {
            return holders[id].sampling.state = State::Lapsed;
        };
        let (before, cutoff) = (call.map(|call| log.site(call)), log.hints().cutoff());
        let Some(replaced) = (0..SAMPLES).find(|&it| intact[it] && samples[it] == Sample::Replaced)
        else {
            if let (State::Sampled { verified, .. }, Some(site)) =
                (&mut holders[id].sampling.state, before)
            {
                *verified = (site, cutoff);
            }
            return;
        };
        // With both ends gone, all between is taken to be gone too.
        let is_whole = (0..SAMPLES).all(|it| intact[it] && samples[it] != Sample::Same);
        let Cause { site, route, by_driver } =
            holder.sampling.suspected_cause.unwrap_or_else(|| Cause {
                site: log.named("unknown"),
                route: Route::Unseen,
                by_driver: false,
            });
        let before = before.unwrap_or_default();
        self.found.push(Found {
            site,
            span: if is_whole { holder.span() } else { pages[replaced] },
            release: Release { route, by_driver, witnessed: true, cutoff, after, before },
        });
    }

    fn arm_if_affordable(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        blocks: &Blocks,
        id: Id,
        site: Site,
    ) {
        let now = log.now();
        let spent_until =
            self.spent_until.max(now.saturating_sub(BURST_NANOSECONDS)) + NANOSECONDS_PER_WITNESS;
        self.spent_until = spent_until.min(now);
        match spent_until <= now || self.denial.is_some() {
            true => self.arm(log, holders, blocks, id, site),
            false => holders[id].sampling.state = State::Lapsed,
        }
    }

    fn arm(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        blocks: &Blocks,
        id: Id,
        site: Site,
    ) {
        let span = holders[id].span();
        let block = blocks.around(span).map(|block| block.what);
        // Reading managed memory would pull its pages off the GPU.
        if block.is_some_and(|it| matches!(it.kind, MemoryKind::Managed | MemoryKind::Device)) {
            return holders[id].sampling.state = State::Unsampled;
        }
        holders[id].sampling.state = State::Lapsed;
        if self.denial.is_some() || !self.make_room_for(log, holders, id) {
            return self.state_denial(log, &holders[id]);
        }
        let are_shared = block.is_some_and(|block| block.is_shared);
        let pages = Pages { are_shared, are_registered: holders.is_registered(span) };
        holders[id].sampling.state = match log.host.witness(span, pages) {
            Ok(witness) => {
                self.sampled.push(id);
                State::Sampled { witness, verified: (site, log.hints().cutoff()) }
            }
            Err(NoWitness::Unsuitable) if !pages.are_registered => State::Unsampled,
            Err(NoWitness::Unsuitable | NoWitness::Exhausted) => State::Lapsed,
            Err(NoWitness::Denied(reason)) => {
                self.denial = Some(reason);
                self.state_denial(log, &holders[id]);
                State::Lapsed
            }
        };
    }

    fn state_denial(&self, log: &mut Log<impl Host>, holder: &Holder) {
        if let Some(reason) = self.denial.as_ref().filter(|_| holder.sampling.cover.is_none()) {
            let text = format!(
                "page witnesses are denied here ({reason}), so releases that bypass libc were not \
                 seen in memory that the kernel monitor did not watch"
            );
            log.fact(facts::NO_WITNESSES, &text);
        }
    }

    /// Takes a witness from the holder that needs it least, unless that is `id`.
    fn make_room_for(&mut self, log: &mut Log<impl Host>, holders: &mut Holders, id: Id) -> bool {
        self.sampled.retain(|&id| holders.get(id).is_some_and(|it| it.witness().is_some()));
        if log.has_room(&self.cap, self.sampled.len()) {
            return true;
        }
        let need = |id: Id| {
            let holder = &holders[id];
            let verified = holder.verified().map_or(u64::MAX, |(_, when)| when);
            (
                holder.sampling.cover.is_none(),
                holders.is_registered(holder.span()),
                holder.sampling.suspected_cause.is_none(),
                verified,
            )
        };
        let least = self.sampled.iter().map(|&other| (need(other), other)).min();
        let Some((_, victim)) = least.filter(|&(least, _)| least < need(id)) else { return false };
        if !holders[victim].is_monitored() {
            self.examine_one(log, holders, victim, None);
        }
        holders[victim].sampling.state = State::Lapsed;
        true
    }
}

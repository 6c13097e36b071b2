//! Shares a bounded number of page witnesses among the watches, and acts on what they show.

use pinwatch_trace::{MemoryKind, Release, Route, Site, Span, facts};

use super::Recorder;
use super::cadence::Cadence;
use super::log::{Log, cutoff};
use super::releases::Cause;
use super::table::Id;
use crate::arch::PAGE;
use crate::thread::Thread;
use crate::witness::{Digest, Examiner, Page, SAMPLES, Witness};
use crate::{options, sys};

const MAX_WITNESSES: u64 = 64;
/// Each takes two of the 16,384 pipe pages that Linux allows all of a user's processes together.
const MAX_WITNESSES_PER_HOST: u64 = 4096;
/// Where nothing is registered, a smaller buffer is not worth a witness: no finding needs one.
const SMALLEST_UNREGISTERED: u64 = 12 << 10;
/// Making a witness takes some 10 µs. At this pace, buffers that never repeat cost 1%.
const NANOSECONDS_PER_WITNESS: u64 = 1_000_000;
const BURST: u64 = 256;

pub enum Sampled {
    NotYet,
    /// Device memory, say, or pages that are gone already.
    Never,
    By(Observer),
}

pub struct Observer {
    witness: Witness,
    /// The latest call at which the pages were known to be the same, and when that was.
    verified: (Site, u64),
    cadence: Cadence,
}

pub struct Sampling {
    examiner: Option<Examiner>,
    observed: Vec<Id>,
    budget: usize,
    /// The time up to which the allowance for new witnesses has been spent.
    spent_until: u64,
    /// How long the checks at transfers have taken together.
    checking_time: u64,
}

impl Sampling {
    pub fn new() -> Self {
        let local_ranks =
            ["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE"];
        let local_ranks =
            local_ranks.iter().find_map(|name| std::env::var(name).ok()?.parse::<u64>().ok());
        let share = MAX_WITNESSES_PER_HOST / local_ranks.unwrap_or(1).clamp(1, 1024);
        let budget = MAX_WITNESSES.min(share).min(sys::limit(libc::RLIMIT_NOFILE) / 16) as usize;
        Self { examiner: None, observed: Vec::new(), budget, spent_until: 0, checking_time: 0 }
    }

    pub fn forget(&mut self, id: Id) {
        self.observed.retain(|&observed| observed != id);
    }

    fn may_afford_another(&mut self) -> bool {
        let now = sys::now();
        let spent_until =
            self.spent_until.max(now - BURST * NANOSECONDS_PER_WITNESS) + NANOSECONDS_PER_WITNESS;
        self.spent_until = spent_until.min(now);
        spent_until <= now
    }
}

impl Recorder {
    /// Records the releases that the witnesses over `span` reveal. `now` is the call under way.
    pub(super) fn examine_witnesses(&mut self, span: Span, now: impl Fn(&mut Log) -> Site) {
        if !self.sampling.observed.is_empty() {
            self.watches.table.ids(span).into_iter().for_each(|id| self.examine(id, &now));
        }
    }

    /// As [`Self::examine_witnesses`], for a transfer, which may be one of a tight loop.
    pub(super) fn examine_witnesses_if_due(&mut self, span: Span, now: impl Fn(&mut Log) -> Site) {
        if self.sampling.observed.is_empty() {
            return;
        }
        for id in self.watches.table.ids(span) {
            let (Some(watch), started) = (self.watches.table.get_mut(id), sys::now()) else {
                continue;
            };
            if let Sampled::By(observer) = &mut watch.sampled
                && (observer.cadence.is_due(started.wrapping_sub(self.sampling.checking_time))
                    || watch.suspected_cause.is_some()
                    || options::guards())
            {
                observer.cadence.note_checked();
                self.examine(id, &now);
                self.sampling.checking_time += sys::now().saturating_sub(started);
            }
        }
    }

    /// After a transfer has found the pages of its watch unchanged, or has just begun the watch.
    pub(super) fn keep_sampling(&mut self, id: Id, site: Site) {
        let span = self.watches.table.span(id);
        match &mut self.watches.table[id].sampled {
            Sampled::By(observer) if observer.cadence.was_just_checked() => {
                observer.verified = (site, cutoff())
            }
            Sampled::NotYet if span.len() > SMALLEST_UNREGISTERED => {
                if self.watches.table[id].was_registered {
                    self.note_unwitnessed(span);
                }
                // glibc discards a thread's stack when the thread ends, by a call that no wrapper sees.
                if Thread::current().has_on_secondary_stack(span.start) {
                    self.watches.table[id].sampled = Sampled::Never;
                } else if self.sampling.may_afford_another() {
                    self.arm(id, site);
                } else {
                    self.note_unsampled();
                }
            }
            _ => {}
        }
    }

    /// Ties the witness to the pages that were just registered. An older one might hold pages
    /// that were replaced by identical ones, and would later blame this registration for it.
    pub(super) fn renew_witness(&mut self, id: Id) {
        let watch = &mut self.watches.table[id];
        if watch.decay.has_begun() {
            return self.drop_witness_unless(id, Self::is_under_stale_holder);
        }
        let site = match &watch.sampled {
            Sampled::By(observer) => observer.verified.0,
            _ => watch.site,
        };
        watch.suspected_cause = None;
        self.arm(id, site);
    }

    pub(super) fn drop_spent_witness(&mut self, id: Id) {
        self.drop_witness_unless(id, |recorder, id| {
            recorder.is_under_stale_holder(id) || recorder.intact_samples(id).contains(&true)
        });
    }

    /// The samples of a watch's released pages that lie within `span`.
    pub(super) fn digest(&mut self, id: Id, span: Span) -> Option<[Option<Digest>; SAMPLES]> {
        let watch = self.watches.table.get(id)?;
        let Sampled::By(Observer { witness, .. }) = &watch.sampled else { return None };
        let is_wanted = |page: Span| span.contains(page) && watch.decay.touches(page);
        let wanted = witness.pages.map(|page| is_wanted(Span::new(page, PAGE)));
        let digests =
            self.sampling.examiner.as_mut().filter(|_| wanted.contains(&true))?.digest(witness)?;
        Some(std::array::from_fn(|sample| digests[sample].filter(|_| wanted[sample])))
    }

    fn drop_witness_unless(&mut self, id: Id, is_needed: impl Fn(&Self, Id) -> bool) {
        if matches!(self.watches.table[id].sampled, Sampled::By(_)) && !is_needed(self, id) {
            self.set_sampled(id, Sampled::Never);
        }
    }

    /// Which of a watch's samples are of pages that are not yet known to be gone.
    fn intact_samples(&self, id: Id) -> [bool; SAMPLES] {
        let watch = &self.watches.table[id];
        let Sampled::By(observer) = &watch.sampled else { return [false; SAMPLES] };
        observer.witness.pages.map(|page| !watch.decay.touches(Span::new(page, PAGE)))
    }

    fn examine(&mut self, id: Id, now: &impl Fn(&mut Log) -> Site) {
        let Some(Sampled::By(observer)) = self.watches.table.get(id).map(|watch| &watch.sampled)
        else {
            return;
        };
        let (intact, witness, after) =
            (self.intact_samples(id), &observer.witness, observer.verified.0);
        if !intact.contains(&true) {
            return;
        }
        let pages = witness.pages.map(|page| Span::new(page, PAGE));
        if witness.has_seen_fork() && !pages.iter().all(|&page| self.holders.table.touches(page)) {
            return self.set_sampled(id, Sampled::NotYet);
        }
        let Some(states) =
            self.sampling.examiner.as_mut().and_then(|examiner| examiner.compare(witness))
        else {
            return self.restart_sampling();
        };
        let Some(replaced) =
            (0..SAMPLES).find(|&sample| intact[sample] && states[sample] == Page::Replaced)
        else {
            return;
        };
        // With both ends gone, all between is taken to be gone too.
        let is_whole = (0..SAMPLES).all(|sample| intact[sample] && states[sample] != Page::Same);
        let span = if is_whole { self.watches.table.span(id) } else { pages[replaced] };
        let cause = self.watches.table[id].suspected_cause.unwrap_or_else(|| {
            let site = Site { call: self.log.call_id("unknown"), stack: 0 };
            Cause { site, route: Route::Unseen, by_driver: false }
        });
        let release =
            Release { witnessed: true, after, before: now(&mut self.log), ..cause.event(cutoff()) };
        self.guard.has_seen_raw_release |= !cause.by_driver && cause.route == Route::Unseen;
        self.write_release(span, release, |_| cause.site);
    }

    fn arm(&mut self, id: Id, site: Site) {
        self.set_sampled(id, Sampled::NotYet);
        let span = self.watches.table.span(id);
        let block = self.block_of(span).map(|block| &self.blocks[block]);
        // Reading managed memory would pull its pages off the GPU.
        if block.is_some_and(|block| block.kind == MemoryKind::Managed) {
            return self.set_sampled(id, Sampled::Never);
        }
        let private = block.is_none_or(|block| !block.shared);
        if !self.make_room_for(id) {
            return self.note_unsampled();
        }
        match Witness::new(span, private).and_then(|witness| self.check_examiner(witness)) {
            Ok(witness) => self.set_sampled(
                id,
                Sampled::By(Observer {
                    witness,
                    verified: (site, cutoff()),
                    cadence: Cadence::default(),
                }),
            ),
            Err(libc::EFAULT) => self.set_sampled(id, Sampled::Never),
            Err(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => self.note_unsampled(),
            Err(error) => {
                let error = std::io::Error::from_raw_os_error(error);
                let explanation = format!(
                    "page witnesses are denied here (vmsplice or tee: {error}), so releases that bypass libc were not seen"
                );
                self.log.fact(facts::NO_WITNESSES, &explanation);
                self.sampling.budget = 0;
            }
        }
    }

    fn check_examiner(&mut self, witness: Witness) -> sys::Result<Witness> {
        if self.sampling.examiner.is_none() {
            let mut examiner = Examiner::new()?;
            examiner.compare(&witness).ok_or(libc::EPERM)?;
            self.sampling.examiner = Some(examiner);
        }
        Ok(witness)
    }

    /// Takes a witness from the watch that needs it least, unless that is `id`.
    fn make_room_for(&mut self, id: Id) -> bool {
        if self.sampling.observed.len() < self.sampling.budget {
            return true;
        }
        let need = |id: Id| {
            let watch = &self.watches.table[id];
            let verified = if let Sampled::By(observer) = &watch.sampled {
                observer.verified.1
            } else {
                u64::MAX
            };
            (
                self.holders.table.touches(self.watches.table.span(id)),
                watch.suspected_cause.is_none(),
                verified,
            )
        };
        let victim = self.sampling.observed.iter().copied().min_by_key(|&observed| need(observed));
        let Some(victim) = victim.filter(|&victim| need(victim) < need(id)) else { return false };
        self.examine(victim, &|_| Site::default());
        if let Some(watch) = self.watches.table.get(victim) {
            if watch.suspected_cause.is_none() && !watch.decay.has_begun() {
                self.note_unsampled();
            }
            self.set_sampled(victim, Sampled::NotYet);
        }
        self.watches.table.get(id).is_some()
    }

    fn set_sampled(&mut self, id: Id, sampled: Sampled) {
        self.sampling.forget(id);
        if matches!(sampled, Sampled::By(_)) {
            self.sampling.observed.push(id);
        }
        self.watches.table[id].sampled = sampled;
    }

    /// For when the program has closed our descriptors.
    fn restart_sampling(&mut self) {
        self.sampling.examiner = None;
        self.sampling
            .observed
            .clone()
            .into_iter()
            .for_each(|id| self.set_sampled(id, Sampled::NotYet));
        self.note_unsampled();
    }

    fn note_unsampled(&mut self) {
        if self.sampling.budget > 0 {
            let explanation = "some buffers went without a page witness, so a release of theirs that bypassed libc \
                               would not have been seen";
            self.log.blind_spot("witness-budget", explanation);
        }
    }
}

//! Under `--guard`: which registrations need repair, and the record of what was done.
//!
//! Nothing here makes a repair. The caller asks what is due, acts outside the tracker, and reports.

mod gpu;
mod kept;

use pinwatch_trace::{self as trace, Event, Hooks, Pinner, Remedy, Site, Span, facts};
use rustc_hash::FxHashSet;

pub use self::gpu::Outlived;
pub use self::kept::Placeholder;
use crate::host::Host;
use crate::log::{Id, Kept, Log, ONE, Occurrence};
use crate::memory::{Change, Holder, Holders, Kind, Noted, Owner, write_notes};

pub struct Repair {
    /// By [`Pinner`]. Each stays until its repair is made, so that no thread gets past it.
    due: [Vec<Id>; 2],
    /// Released buffers whose registration, if they had one, was not seen.
    unseen: Vec<Span>,
    /// The registrations for which the guard has done what it can.
    repaired: FxHashSet<Id>,
    /// Whether a witness has found a release, so that a buffer without one is at risk.
    has_seen_raw_release: bool,
    kept: kept::KeptMemory,
    unregistered: gpu::Unregistered,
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
    /// Whether any library hooks libc's `munmap`, even if we cannot listen to it.
    pub is_hooked: bool,
}

impl Delivery {
    /// The program, or NCCL, has no hooks, whoever else may listen.
    fn reaches(self, holder: &Holder) -> bool {
        (self.is_hooked || self.reached.contains(&true))
            && holder.registration().is_some_and(|it| it.owner == Owner::Cache)
    }
}

impl Repair {
    pub fn new(log: &mut Log<impl Host>, bound: u64) -> Self {
        log.fact(facts::GUARDED, &bound.to_string());
        let (due, unseen, repaired, unregistered) = Default::default();
        let kept = kept::KeptMemory::new(bound);
        Self { due, unseen, repaired, has_seen_raw_release: false, kept, unregistered }
    }

    pub fn note(&mut self, log: &mut Log<impl Host>, holders: &Holders, change: Change) {
        match change {
            Change::RawRelease => self.has_seen_raw_release = true,
            Change::Vanished(..) => {}
            Change::Unwitnessed(span) => {
                log.fact(facts::GUARD_UNWITNESSED, "");
                let is_at_risk = |it: &Holder| {
                    self.has_seen_raw_release && it.is_registration_with(Pinner::Network)
                };
                for id in holders.ids(span, is_at_risk) {
                    self.make_due(log, &holders[id]);
                }
            }
            Change::Outlived(id, part) => {
                let Some(holder) = holders.get(id) else { return };
                match holder.kind {
                    // A cache asks the driver whether a device block is still the same.
                    Kind::Registration(it) if it.owner == Owner::Cache && holder.is_on_device => {}
                    Kind::Registration(_) if holder.pinner() == Pinner::Network => {
                        self.make_due(log, holder)
                    }
                    Kind::Registration(_) if gpu::is_beyond_use(holder, log.options.page) => {
                        self.make_due(log, holder)
                    }
                    // A network that uses no verbs may hold the pages.
                    Kind::Buffer { was_registered: false, .. }
                        if !holder.is_ordinary()
                            && !holders.is_registered(part)
                            && !self.unseen.contains(&part) =>
                    {
                        self.unseen.push(part);
                        log.hints().set_repair_due(Pinner::Network, true);
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn deregistered(&mut self, log: &Log<impl Host>, holder: &Holder) {
        self.repaired.remove(&holder.record.seq);
        // A kept address may be free to go.
        if holder.pinner() == Pinner::Network && self.kept.has_addresses() {
            log.hints().set_repair_due(Pinner::Network, true);
        }
    }

    pub fn notices(&mut self, log: &Log<impl Host>, holders: &Holders) -> Vec<Notice> {
        let notice = |id| Notice {
            id: Some(id),
            span: holders[id].lost_part().unwrap_or(holders[id].span()),
        };
        let seen = self.due(log, holders, Pinner::Network).into_iter().map(notice);
        seen.chain(self.unseen.iter().map(|&span| Notice { id: None, span })).collect()
    }

    /// Where the notice did not reach the owner, `place` is asked to keep an address out of use.
    pub fn delivered(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        notice: Notice,
        delivery: Delivery,
        place: impl FnOnce(Span) -> Option<u64>,
    ) {
        let Some(id) = notice.id else { return self.unseen.retain(|&span| span != notice.span) };
        let Some(holder) = holders.get(id).filter(|_| !self.repaired.contains(&id)) else { return };
        let Some(site) = holder.first_release.as_ref().map(|(release, _)| release.site) else {
            // A precaution, for want of a witness. Nothing is known to have gone.
            return self.due[Pinner::Network as usize].retain(|&due| due != id);
        };
        let remedy = match delivery.reaches(holder) {
            true => Remedy::Told,
            false => self.kept.keep_address(log, id, site, notice.span, place),
        };
        self.record(log, holders, id, site, (remedy, delivery, 0));
    }

    fn make_due(&mut self, log: &Log<impl Host>, holder: &Holder) {
        let (id, due) = (holder.record.seq, &mut self.due[holder.pinner() as usize]);
        if !self.repaired.contains(&id) && !due.contains(&id) {
            due.push(id);
            log.hints().set_repair_due(holder.pinner(), true);
        }
    }

    fn due(&mut self, log: &Log<impl Host>, holders: &Holders, pinner: Pinner) -> Vec<Id> {
        let has_unseen = pinner == Pinner::Network && !self.unseen.is_empty();
        let due = &mut self.due[pinner as usize];
        due.retain(|id| holders.get(*id).is_some() && !self.repaired.contains(id));
        log.hints().set_repair_due(pinner, !due.is_empty() || has_unseen);
        due.clone()
    }

    /// Keeps the story of a repair, or counts it towards the last one like it.
    fn record(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        id: Id,
        site: Site,
        (remedy, delivery, error): (Remedy, Delivery, i32),
    ) {
        let repair = trace::Repair {
            remedy,
            registration: id,
            reached_open_mpi: delivery.reached[Hooks::OpenMpi as usize],
            reached_ucx: delivery.reached[Hooks::Ucx as usize],
            error,
        };
        self.repaired.insert(id);
        let span = holders[id].span();
        let record = log.write(site, span, Event::Repair(repair));
        let mut occurrence = Occurrence::new(record.clone(), (remedy, delivery.reached));
        write_notes(log, &mut occurrence, Noted::of_repair(&holders[id], &record));
        // The cache may drop the registration long before the address is transferred again.
        let story: Vec<Kept> = occurrence.records().cloned().collect();
        let causes: Vec<Kept> = holders[id].causes().into_iter().cloned().collect();
        for other in holders.ids(span, |it| it.record.seq == id || it.registration().is_none()) {
            holders[other].note_repair(&causes, &story, remedy);
        }
        log.keep_example(occurrence, &ONE);
    }
}

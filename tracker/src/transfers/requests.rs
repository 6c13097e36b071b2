//! Ties transfers in flight to the handles through which they complete: requests, and the windows
//! and files that own operations without a request.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use arrayvec::ArrayVec;
use pinwatch_trace::{Access, Affects, BareRequest, Hold, Note, Site, Span};
use rustc_hash::FxHashMap;

use super::handles::{Handles, Variable};
use super::{Buffer, Ending, Envelope, Outcome, Ticket, Tickets, Transfers, count_finished};
use crate::host::{Call, Cap, Gap, Host};
use crate::log::{BoundedQueue, Kept, Log, Written};

/// A program that leaks requests must not fill the ring with them.
const PENDING: Cap = Cap::lossy(
    100_000,
    &Gap {
        name: "requests",
        affects: Affects::Verdicts,
        text: "over 100,000 requests were pending at once, so the buffers of later ones were not \
               followed to their completion",
    },
);

/// For one owner. Lossless, since older ones go into a summary, which reports [`SUMMARIZED`].
const OPERATIONS: Cap = Cap::lossless(4096, "operations");
static SUMMARIZED: Gap = Gap {
    name: "operations",
    affects: Affects::Verdicts,
    text: "a window or file had too many operations pending to follow each one, and memory within \
           the bounds of the older ones was used or freed meanwhile",
};

static UNTOLD_SENDS: Gap = Gap {
    name: "shared-handles",
    affects: Affects::Detail,
    text: "the library gives sends that finish at once a single request handle. Where that handle was \
           copied, a wait for one of them was taken to end them all",
};

/// What happens to a request, apart from its usual start and completion.
pub enum RequestEvent<'a> {
    /// A one-sided operation, whose buffer a flush of its window frees too.
    StartedInEpoch {
        handle: u64,
        tickets: Tickets,
    },
    /// The program has learnt that the operation is over, but keeps its request for now.
    Landed {
        handle: u64,
    },
    Cancelled {
        handle: u64,
    },
    /// An active request that is freed completes unseen, so it is taken to end here.
    Freed {
        handle: u64,
        place: u64,
    },
    Renamed {
        old: u64,
        new: u64,
    },
    /// `name` is that of the call that made it, which says more than the call that starts it.
    MadePersistent {
        handle: u64,
        name: &'static str,
        buffers: &'a [Buffer],
        envelope: Envelope,
    },
    /// An operation that its window or file will complete.
    Owned {
        owner: u64,
        target: i32,
        tickets: Tickets,
    },
    OwnerSynchronized {
        owner: u64,
        completes: &'a dyn Fn(i32) -> bool,
    },
}

pub struct Pending {
    /// Empty once it has landed.
    tickets: Tickets,
    envelope: Envelope,
    /// `None` for most.
    rest: Option<Box<Rest>>,
}

#[derive(Default)]
struct Rest {
    is_cancelled: bool,
    /// If it has no buffer: the record that counts its completion.
    bare: Option<Kept>,
    /// Once its buffers are the program's again: the records that count the completion when it comes.
    landed: Option<ArrayVec<Written, 3>>,
}

#[derive(Clone)]
pub struct Persistent {
    /// Of the call that made it.
    pub name: &'static str,
    pub buffers: Rc<[Buffer]>,
    pub envelope: Envelope,
}

struct Owner {
    /// Memory that is exposed for as long as the window lives, or until it is detached.
    exposed: Vec<(i32, Tickets)>,
    operations: BoundedQueue<(i32, Tickets)>,
    /// By target: the operations that there was no room for.
    summaries: FxHashMap<i32, Option<Ticket>>,
}

#[derive(Default)]
pub struct Requests {
    pending: Handles<Pending>,
    /// The request that a call is making, with the address of its variable.
    expected: (u64, Tickets, Envelope),
    persistent: FxHashMap<u64, Persistent>,
    owners: FxHashMap<u64, Owner>,
    /// The requests of one-sided operations, each with when it began.
    in_epoch: FxHashMap<u64, u64>,
    /// The records of the requests that have no buffer. There are no more sites than stacks.
    bare: FxHashMap<Site, Kept>,
}

impl Rest {
    #[inline(never)]
    fn count(&mut self, log: &mut Log<impl Host>) {
        self.bare.as_ref().inspect(|record| log.add(record, BareRequest::FINISHED, 1));
        for record in self.landed.iter_mut().flatten() {
            count_finished(log, record);
            log.release(record);
        }
    }
}

impl Pending {
    fn has_landed(&self) -> bool {
        self.rest.as_ref().is_some_and(|it| it.landed.is_some())
    }

    fn land(&mut self, log: &mut Log<impl Host>, transfers: &mut Transfers) {
        let records = self.rest.get_or_insert_default().landed.get_or_insert_default();
        for &ticket in &*std::mem::take(&mut self.tickets) {
            transfers.endings.push(Ending::Landed(ticket));
            records.push(log.retain(&transfers.in_flight[ticket].record));
        }
    }

    /// The request has ended. Returns the transfers that are to end with it.
    #[inline(always)]
    pub fn finish(&mut self, log: &mut Log<impl Host>) -> Tickets {
        if let Some(mut rest) = self.rest.take() {
            rest.count(log);
        }
        self.tickets
    }

    #[cold]
    fn end(
        &mut self,
        log: &mut Log<impl Host>,
        endings: &mut Vec<Ending>,
        how: fn(Ticket) -> Ending,
    ) {
        endings.extend(self.finish(log).iter().copied().map(how));
    }
}

impl Requests {
    pub fn apply(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        call: &Call,
        event: RequestEvent,
    ) {
        match event {
            RequestEvent::StartedInEpoch { handle, tickets } => {
                let since = self.start(log, transfers, call, (handle, 0), tickets, Envelope::NONE);
                self.in_epoch.insert(handle, since);
            }
            RequestEvent::Landed { handle } => self.land(log, transfers, handle),
            RequestEvent::Cancelled { handle } => {
                let pending = self.pending.only_mut(handle);
                pending
                    .into_iter()
                    .for_each(|it| it.rest.get_or_insert_default().is_cancelled = true);
            }
            RequestEvent::Freed { handle, place } => {
                self.persistent.remove(&handle);
                if let Some(pending) = self.take(log, transfers, (handle, place), u64::MAX) {
                    pending.end(log, &mut transfers.endings, |it| {
                        Ending::Completed(it, Outcome::default())
                    });
                }
            }
            RequestEvent::Renamed { old, new } => {
                self.persistent.remove(&old).map(|request| self.persistent.insert(new, request));
                let pending = self.take(log, transfers, (old, 0), u64::MAX);
                let pending = pending.map(|it| Pending { rest: it.rest.take(), ..*it });
                pending.map(|pending| self.add(log, transfers, (new, 0), pending));
            }
            RequestEvent::MadePersistent { handle, name, buffers, envelope } => {
                self.persistent
                    .insert(handle, Persistent { name, buffers: buffers.into(), envelope });
            }
            RequestEvent::Owned { owner, target, tickets } => {
                self.own(log, transfers, owner, target, tickets)
            }
            RequestEvent::OwnerSynchronized { owner, completes } => {
                self.synchronize(log, transfers, owner, completes)
            }
        }
    }

    #[inline]
    pub fn persistent(&self, handle: u64) -> Option<&Persistent> {
        self.persistent.get(&handle)
    }

    /// Where a request began and whom it is for, unless it is known to be complete.
    #[inline(always)]
    pub fn awaited(&self, transfers: &Transfers, handle: u64) -> Option<(Site, Envelope)> {
        let (_, pending) = self.pending.only(handle)?;
        let site = match pending.tickets.first() {
            Some(&ticket) => transfers.in_flight[ticket].record.site,
            None => pending.rest.as_ref()?.bare.as_ref()?.site,
        };
        Some((site, pending.envelope))
    }

    /// The transfers of the request that a completion would end.
    #[inline]
    pub fn tickets(&self, handle: u64, cutoff: u64) -> &[Ticket] {
        let pending = self.pending.only(handle).filter(|&(since, _)| since <= cutoff);
        pending.map_or(&[], |(_, it)| &it.tickets)
    }

    /// The memory that a window has now.
    pub fn exposed(&self, owner: u64) -> impl Iterator<Item = Ticket> {
        let exposed = self.owners.get(&owner).into_iter().flat_map(|it| &it.exposed);
        exposed.flat_map(|(_, tickets)| &**tickets).copied()
    }

    /// The receive of a request that is active and was not cancelled.
    pub fn active_receive(&self, transfers: &Transfers, handle: u64) -> Option<Ticket> {
        let (_, Pending { tickets, rest, .. }) = self.pending.only(handle)?;
        let is_active = rest.as_ref().is_none_or(|it| !it.is_cancelled);
        tickets.last().copied().filter(|&it| is_active && transfers.in_flight[it].buffer.has_status)
    }

    #[inline(never)]
    fn count_bare(&mut self, log: &mut Log<impl Host>, call: &Call) -> Box<Rest> {
        let site = log.site(call);
        let known = self.bare.entry(site).and_modify(|it| log.add(it, BareRequest::STARTED, 1));
        let record = known
            .or_insert_with(|| log.write(site, Span::default(), Note::BareRequest(BareRequest {})));
        Box::new(Rest { bare: Some(record.clone()), ..Rest::default() })
    }

    /// Returns false if the request of another call is expected.
    #[inline(always)]
    pub fn expect(&mut self, transfers: &Transfers, request: (u64, &Tickets, Envelope)) -> bool {
        let (place, tickets, envelope) = request;
        // A call that has failed has ended its transfers.
        let is_taken =
            self.expected.1.first().is_some_and(|&it| transfers.in_flight.get(it).is_some());
        (!is_taken && !tickets.is_empty())
            .then(|| self.expected = (place, *tickets, envelope))
            .is_some()
    }

    /// The request that was expected has got its handle.
    #[inline(always)]
    pub fn made(&mut self, log: &mut Log<impl Host>, transfers: &mut Transfers, handle: u64) {
        let (place, tickets, envelope) = self.expected;
        self.expected.1.clear();
        if !tickets.is_empty() {
            self.add(log, transfers, (handle, place), Pending { tickets, envelope, rest: None });
        }
    }

    /// Returns when it began.
    #[inline(always)]
    pub fn start(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        call: &Call,
        variable: Variable,
        tickets: Tickets,
        envelope: Envelope,
    ) -> u64 {
        let rest = tickets.is_empty().then(|| self.count_bare(log, call));
        self.add(log, transfers, variable, Pending { tickets, envelope, rest })
    }

    #[inline(always)]
    fn add(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        variable: Variable,
        mut pending: Pending,
    ) -> u64 {
        let since = log.next_seq();
        // The handle of a receive comes back only once that is complete, in another thread.
        let is_send = |&ticket: &Ticket| transfers.in_flight[ticket].buffer.access == Access::Read;
        let may_share = |earlier: &Pending| earlier.tickets.iter().all(is_send);
        if !log.has_room(&PENDING, self.pending.len()) {
            pending.end(log, &mut transfers.endings, Ending::Unseen);
        } else if let Some(earlier) = self.pending.add(variable, since, pending, may_share) {
            earlier.end(log, &mut transfers.endings, Ending::Unseen);
        }
        since
    }

    /// Takes out a request that has ended. If nothing tells which of the sends with this handle was
    /// meant, all their buffers are taken to be free, but only one of them to have been waited for.
    #[inline(always)]
    pub fn take(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        variable @ (handle, _): Variable,
        cutoff: u64,
    ) -> Option<&mut Pending> {
        let mut is_first = true;
        let (since, pending) = self.pending.take(variable, cutoff, |other| {
            let is_flying = !other.has_landed();
            if std::mem::take(&mut is_first) && is_flying {
                log.report(&UNTOLD_SENDS);
            }
            other.land(log, transfers);
            is_flying
        })?;
        if !self.in_epoch.is_empty() && self.in_epoch.get(&handle) == Some(&since) {
            self.in_epoch.remove(&handle);
        }
        Some(pending)
    }

    fn land(&mut self, log: &mut Log<impl Host>, transfers: &mut Transfers, handle: u64) {
        self.pending.for_each(handle, |pending| pending.land(log, transfers));
    }

    fn own(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        owner: u64,
        target: i32,
        tickets: Tickets,
    ) {
        let owner = self.owners.entry(owner).or_insert_with(|| Owner {
            exposed: Vec::new(),
            operations: BoundedQueue::new(OPERATIONS),
            summaries: FxHashMap::default(),
        });
        if tickets.iter().any(|&it| transfers.in_flight[it].buffer.hold == Hold::Exposure) {
            return owner.exposed.push((target, tickets));
        }
        let Some((target, oldest)) = owner.operations.push(log, (target, tickets)) else { return };
        for &ticket in &*oldest {
            let summary = owner.summaries.entry(target).or_default();
            transfers.in_flight.summarize(log, ticket, summary, &SUMMARIZED);
            transfers.endings.push(Ending::Unseen(ticket));
        }
    }

    fn synchronize(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        owner: u64,
        completes: &dyn Fn(i32) -> bool,
    ) {
        for (handle, since) in std::mem::take(&mut self.in_epoch) {
            // The handle may have passed to another request since.
            if self.pending.only(handle).is_some_and(|(began, _)| began == since) {
                self.land(log, transfers, handle);
            }
        }
        let Entry::Occupied(mut entry) = self.owners.entry(owner) else { return };
        let Owner { exposed, operations, summaries } = entry.get_mut();
        for (_, summary) in summaries.extract_if(|&target, _| completes(target)) {
            summary.inspect(|&summary| transfers.in_flight.remove(log, summary));
        }
        let mut goes_on = |(target, tickets): &mut (i32, Tickets)| {
            let ended = tickets.iter().filter(|_| completes(*target));
            transfers.endings.extend(ended.map(|&it| Ending::Completed(it, Outcome::default())));
            !completes(*target)
        };
        operations.retain(&mut goes_on);
        exposed.retain_mut(goes_on);
        if exposed.is_empty() && operations.is_empty() && summaries.is_empty() {
            entry.remove();
        }
    }
}

//! Ties transfers in flight to the handles through which they complete: requests, and the windows
//! and files that own operations without a request.

use std::collections::hash_map::Entry;

use arrayvec::ArrayVec;
use pinwatch_trace::{Access, Affects, BareRequest, Hold, Note, Site, Span};
use rustc_hash::FxHashMap;

use super::handles::Handles;
use super::{
    Buffer, Buffers, Ending, Envelope, Outcome, Ticket, Tickets, Transfers, count_finished,
};
use crate::host::{Call, Cap, Gap, Host};
use crate::log::{BoundedQueue, Kept, Log};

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

/// A `cutoff` is the sequence number from before the call: by the time that a completion is
/// reported, another thread may have got the same handle. A `place` is the address of the program's
/// variable that holds the handle, or zero.
pub enum RequestEvent<'a> {
    Started {
        handle: u64,
        place: u64,
        tickets: Tickets,
    },
    /// A one-sided operation, whose buffer a flush of its window frees too.
    StartedInEpoch {
        handle: u64,
        tickets: Tickets,
    },
    Completed {
        handle: u64,
        place: u64,
        cutoff: u64,
        outcome: Outcome,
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

struct Pending {
    state: State,
    is_cancelled: bool,
    /// If it has no buffer: the record that counts its completion.
    bare: Option<Kept>,
    envelope: Envelope,
}

struct Persistent {
    name: &'static str,
    buffers: Box<[Buffer]>,
    envelope: Envelope,
}

enum State {
    Flying(Tickets),
    /// Its buffers are the program's again. These records count the completion when it comes.
    Landed(ArrayVec<Kept, 3>),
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
    persistent: FxHashMap<u64, Persistent>,
    owners: FxHashMap<u64, Owner>,
    /// The requests of one-sided operations, each with when it began.
    in_epoch: FxHashMap<u64, u64>,
    /// The records of the requests that have no buffer. There are no more sites than stacks.
    bare: FxHashMap<Site, Kept>,
}

impl Pending {
    fn tickets(&self) -> &[Ticket] {
        if let State::Flying(tickets) = &self.state { tickets } else { &[] }
    }

    fn land(&mut self, transfers: &mut Transfers) {
        if let State::Flying(tickets) = &self.state {
            transfers.endings.extend(tickets.iter().map(|&ticket| Ending::Landed(ticket)));
            let records = tickets.iter().map(|&ticket| transfers.in_flight[ticket].record.clone());
            self.state = State::Landed(records.collect());
        }
    }

    #[inline(always)]
    fn end(
        self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        how: impl Fn(Ticket) -> Ending,
    ) {
        self.bare.inspect(|record| log.add(record, BareRequest::FINISHED, 1));
        match &self.state {
            State::Flying(tickets) => {
                tickets.iter().for_each(|&it| transfers.endings.push(how(it)))
            }
            State::Landed(records) => records.iter().for_each(|record| count_finished(log, record)),
        }
    }
}

impl Requests {
    #[inline(always)]
    pub fn apply(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        call: &Call,
        event: RequestEvent,
    ) {
        match event {
            RequestEvent::Started { handle, place, tickets } => {
                let bare = tickets.is_empty().then(|| self.count_bare(log, call));
                self.start(log, transfers, (handle, place), tickets, bare);
            }
            RequestEvent::StartedInEpoch { handle, tickets } => {
                let bare = tickets.is_empty().then(|| self.count_bare(log, call));
                let since = self.start(log, transfers, (handle, 0), tickets, bare);
                self.in_epoch.insert(handle, since);
            }
            RequestEvent::Completed { handle, place, cutoff, outcome } => {
                self.complete(log, transfers, (handle, place), cutoff, outcome)
            }
            RequestEvent::Landed { handle } => self.land(transfers, handle),
            RequestEvent::Cancelled { handle } => {
                self.pending.only_mut(handle).into_iter().for_each(|it| it.is_cancelled = true);
            }
            RequestEvent::Freed { handle, place } => {
                self.persistent.remove(&handle);
                self.complete(log, transfers, (handle, place), u64::MAX, Outcome::default());
            }
            RequestEvent::Renamed { old, new } => {
                self.persistent.remove(&old).map(|request| self.persistent.insert(new, request));
                if let Some((_, Pending { state: State::Flying(tickets), bare, .. })) =
                    self.take(log, transfers, (old, 0), u64::MAX)
                {
                    self.start(log, transfers, (new, 0), tickets, bare);
                }
            }
            RequestEvent::MadePersistent { handle, name, buffers } => {
                let (buffers, envelope) = (buffers.into(), Envelope::NONE);
                self.persistent.insert(handle, Persistent { name, buffers, envelope });
            }
            RequestEvent::Owned { owner, target, tickets } => {
                self.own(log, transfers, owner, target, tickets)
            }
            RequestEvent::OwnerSynchronized { owner, completes } => {
                self.synchronize(log, transfers, owner, completes)
            }
        }
    }

    /// The name of the call that made a persistent request, and its buffers.
    pub fn persistent(&self, handle: u64) -> Option<(&'static str, Buffers)> {
        self.persistent.get(&handle).map(|it| (it.name, it.buffers.iter().cloned().collect()))
    }

    /// For a request that has just been made.
    #[inline]
    pub fn set_envelope(&mut self, handle: u64, envelope: Envelope) {
        if let Some(pending) = self.pending.only_mut(handle) {
            pending.envelope = envelope;
        } else if let Some(request) = self.persistent.get_mut(&handle) {
            request.envelope = envelope;
        }
    }

    /// Where a request began and whom it is for, unless it is known to be complete.
    #[inline]
    pub fn awaited(&self, transfers: &Transfers, handle: u64) -> Option<(Site, Envelope)> {
        let (_, pending) = self.pending.only(handle)?;
        let flying = pending.tickets().first().map(|&it| &transfers.in_flight[it].record);
        let envelope = self.persistent.get(&handle).map_or(pending.envelope, |it| it.envelope);
        Some((flying.or(pending.bare.as_ref())?.site, envelope))
    }

    /// The transfers of the request that a completion would end.
    pub fn tickets(&self, handle: u64, cutoff: u64) -> &[Ticket] {
        let pending = self.pending.only(handle).filter(|&(since, _)| since <= cutoff);
        pending.map_or(&[], |(_, it)| it.tickets())
    }

    /// The memory that a window has now.
    pub fn exposed(&self, owner: u64) -> impl Iterator<Item = Ticket> {
        let exposed = self.owners.get(&owner).into_iter().flat_map(|it| &it.exposed);
        exposed.flat_map(|(_, tickets)| tickets).copied()
    }

    /// The receive of a request that is active and was not cancelled.
    pub fn active_receive(&self, transfers: &Transfers, handle: u64) -> Option<Ticket> {
        let (_, pending) = self.pending.only(handle).filter(|(_, it)| !it.is_cancelled)?;
        pending.tickets().last().copied().filter(|&it| transfers.in_flight[it].buffer.has_status)
    }

    fn count_bare(&mut self, log: &mut Log<impl Host>, call: &Call) -> Kept {
        let site = log.site(call);
        let known = self.bare.entry(site).and_modify(|it| log.add(it, BareRequest::STARTED, 1));
        known
            .or_insert_with(|| log.write(site, Span::default(), Note::BareRequest(BareRequest {})))
            .clone()
    }

    #[inline]
    fn start(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        (handle, place): (u64, u64),
        tickets: Tickets,
        bare: Option<Kept>,
    ) -> u64 {
        let since = log.next_seq();
        let (state, envelope) = (State::Flying(tickets), Envelope::NONE);
        let pending = Pending { state, is_cancelled: false, bare, envelope };
        // The handle of a receive comes back only once that is complete, in another thread.
        let is_send = |&ticket: &Ticket| transfers.in_flight[ticket].buffer.access == Access::Read;
        let may_share = |earlier: &Pending| earlier.tickets().iter().all(is_send);
        if !log.has_room(&PENDING, self.pending.len()) {
            pending.end(log, transfers, Ending::Unseen);
        } else if let Some(earlier) = self.pending.add((handle, place), since, pending, may_share) {
            earlier.end(log, transfers, Ending::Unseen);
        }
        since
    }

    #[inline]
    fn complete(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        (handle, place): (u64, u64),
        cutoff: u64,
        outcome: Outcome,
    ) {
        if let Some((since, pending)) = self.take(log, transfers, (handle, place), cutoff) {
            if !self.in_epoch.is_empty() && self.in_epoch.get(&handle) == Some(&since) {
                self.in_epoch.remove(&handle);
            }
            pending.end(log, transfers, |ticket| Ending::Completed(ticket, outcome));
        }
    }

    /// If nothing tells which of the sends with this handle was meant, all their buffers are taken
    /// to be free, but only one of them to have been waited for.
    #[inline(always)]
    fn take(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        variable: (u64, u64),
        cutoff: u64,
    ) -> Option<(u64, Pending)> {
        let mut is_first = true;
        self.pending.take(variable, cutoff, |other| {
            let is_flying = matches!(other.state, State::Flying(_));
            if std::mem::take(&mut is_first) && is_flying {
                log.report(&UNTOLD_SENDS);
            }
            other.land(transfers);
            is_flying
        })
    }

    fn land(&mut self, transfers: &mut Transfers, handle: u64) {
        self.pending.for_each(handle, |pending| pending.land(transfers));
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
        for ticket in oldest {
            let summary = owner.summaries.entry(target).or_default();
            transfers.in_flight.summarize(log, ticket, summary, &SUMMARIZED);
            transfers.endings.push(Ending::Unseen(ticket));
        }
    }

    fn synchronize(
        &mut self,
        log: &Log<impl Host>,
        transfers: &mut Transfers,
        owner: u64,
        completes: &dyn Fn(i32) -> bool,
    ) {
        for (handle, since) in std::mem::take(&mut self.in_epoch) {
            // The handle may have passed to another request since.
            if self.pending.only(handle).is_some_and(|(began, _)| began == since) {
                self.land(transfers, handle);
            }
        }
        let Entry::Occupied(mut entry) = self.owners.entry(owner) else { return };
        let Owner { exposed, operations, summaries } = entry.get_mut();
        for (_, summary) in summaries.extract_if(|&target, _| completes(target)) {
            summary.inspect(|&summary| transfers.in_flight.remove_summary(log, summary));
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

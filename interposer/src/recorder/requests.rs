//! Ties transfers that are under way to the MPI handles through which they complete.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinwatch_trace::{Access, Hold};
use rustc_hash::FxHashMap;

use super::Recorder;
use super::buffer::{Buffers, Caller, Outcome};
use super::interference::ANY_OVERLAP;
use super::log::cutoff;
use super::transfers::Tickets;

/// A program that leaks requests must not fill the ring with them.
const MAX_PENDING: usize = 100_000;
const MAX_PENDING_PER_OWNER: usize = 4096;

static SIZES_WANTED: AtomicUsize = AtomicUsize::new(0);

/// Whether the size of the message matters for any pending receive.
#[inline]
pub fn wants_sizes() -> bool {
    SIZES_WANTED.load(Relaxed) > 0 || ANY_OVERLAP.load(Relaxed)
}

struct Pending {
    tickets: Tickets,
    since: u64,
    /// Its buffers are the program's again, although its request is still to be completed.
    has_landed: bool,
    wants_size: bool,
    is_cancelled: bool,
}

#[derive(Default)]
pub struct Requests {
    /// The latest request that has each handle.
    pending: FxHashMap<usize, Pending>,
    /// The earlier ones, oldest first. Sends that finish at once all get the same handle.
    sharing: FxHashMap<usize, VecDeque<Pending>>,
    /// With the name of the call that made each, which says more than `MPI_Start`.
    persistent: FxHashMap<usize, Box<(&'static str, Buffers)>>,
    /// Operations without a request, by the window or file that completes them, with their targets.
    owned: FxHashMap<usize, VecDeque<(i32, Tickets)>>,
    /// The requests of one-sided operations, whose buffers a flush frees too.
    one_sided: Vec<usize>,
}

impl Requests {
    #[inline(always)]
    pub fn has(&self, handle: usize) -> bool {
        !self.pending.is_empty() && self.pending.contains_key(&handle)
    }
}

fn count_size_wanted(pending: &Pending, change: isize) {
    if pending.wants_size {
        SIZES_WANTED.store(SIZES_WANTED.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }
}

impl Recorder {
    pub fn request_started(&mut self, handle: usize, tickets: Tickets) {
        let since = self.log.next_seq();
        self.request_pending(handle, tickets, since);
    }

    pub(super) fn request_pending(&mut self, handle: usize, tickets: Tickets, since: u64) {
        if self.requests.pending.len() >= MAX_PENDING {
            self.note_too_many_requests();
            return self.abandon_transfers(&tickets);
        }
        let wants_size = tickets.iter().any(|ticket| ticket.wants_size);
        let pending =
            Pending { tickets, since, has_landed: false, wants_size, is_cancelled: false };
        count_size_wanted(&pending, 1);
        if let Some(earlier) = self.requests.pending.insert(handle, pending) {
            self.share_handle(handle, earlier);
        }
    }

    pub fn one_sided_request_started(&mut self, handle: usize, tickets: Tickets) {
        if self.requests.one_sided.len() >= MAX_PENDING_PER_OWNER {
            self.land_one_sided_requests();
        }
        self.requests.one_sided.push(handle);
        self.request_started(handle, tickets);
    }

    #[inline(never)]
    fn share_handle(&mut self, handle: usize, earlier: Pending) {
        let is_send =
            earlier.tickets.iter().all(|it| self.folds[it.fold].buffer.access == Access::Read);
        let ended = if is_send {
            let queue = self.requests.sharing.entry(handle).or_default();
            queue.push_back(earlier);
            // The first one stays, to show that requests were left unfinished.
            (queue.len() > MAX_PENDING_PER_OWNER).then(|| queue.remove(1)).flatten()
        } else {
            // The handle of a receive comes back only once that is complete, in another thread.
            Some(earlier)
        };
        if let Some(ended) = ended {
            count_size_wanted(&ended, -1);
            match ended.has_landed {
                true => ended.tickets.into_iter().for_each(|ticket| self.count_finished(ticket)),
                false => self.abandon_transfers(&ended.tickets),
            }
        }
    }

    /// Finishes the request's transfers. If they want its size and it `has_status`, they are
    /// returned, for the caller to finish once it has asked MPI.
    pub fn request_completed(
        &mut self,
        handle: usize,
        cutoff: u64,
        error: i32,
        has_status: bool,
    ) -> Option<Tickets> {
        let mut completed = match self.requests.pending.entry(handle) {
            Entry::Occupied(entry) if entry.get().since <= cutoff => Some(entry.remove()),
            _ => None,
        };
        if !self.requests.sharing.is_empty() {
            completed = self.complete_shared(handle, cutoff, completed);
        }
        let completed = completed?;
        count_size_wanted(&completed, -1);
        if completed.has_landed {
            completed.tickets.into_iter().for_each(|ticket| self.count_finished(ticket));
        } else if has_status && (completed.wants_size || self.has_clashed_receive(&completed)) {
            return Some(completed.tickets);
        } else {
            self.finish_transfers(&completed.tickets, Outcome { error, received: None });
        }
        None
    }

    #[inline]
    fn has_clashed_receive(&self, pending: &Pending) -> bool {
        let mut folds = pending.tickets.iter().map(|ticket| &self.folds[ticket.fold]);
        ANY_OVERLAP.load(Relaxed) && folds.any(|fold| fold.has_clashed && fold.buffer.has_status)
    }

    /// Nothing tells which of the sends with this handle was meant. So all their buffers are
    /// taken to be free, but only one of them to have been waited for.
    #[inline(never)]
    fn complete_shared(
        &mut self,
        handle: usize,
        cutoff: u64,
        latest: Option<Pending>,
    ) -> Option<Pending> {
        let Some(mut queue) = self.requests.sharing.remove(&handle) else { return latest };
        let started = queue.partition_point(|pending| pending.since <= cutoff);
        for pending in queue.range_mut(..started).rev().take_while(|pending| !pending.has_landed) {
            self.land_early(pending);
        }
        let completed = latest.or_else(|| queue.remove(started.checked_sub(1)?));
        if let Entry::Vacant(entry) = self.requests.pending.entry(handle) {
            queue.pop_back().map(|next| entry.insert(next));
        }
        if !queue.is_empty() {
            self.requests.sharing.insert(handle, queue);
        }
        completed
    }

    fn land_early(&mut self, pending: &mut Pending) {
        if !std::mem::replace(&mut pending.has_landed, true) {
            pending.tickets.iter().for_each(|&ticket| self.land(ticket, Outcome::default()));
        }
    }

    /// The program has learnt that the operation is over, but keeps its request for now.
    pub fn request_landed(&mut self, handle: usize) {
        if let Some(mut pending) = self.requests.pending.remove(&handle) {
            self.land_early(&mut pending);
            self.requests.pending.insert(handle, pending);
        }
        if let Some(mut queue) = self.requests.sharing.remove(&handle) {
            queue.iter_mut().for_each(|pending| self.land_early(pending));
            self.requests.sharing.insert(handle, queue);
        }
    }

    /// One request with this handle is complete, which may have been any that had begun by `cutoff`.
    pub fn earlier_requests_landed(&mut self, handle: usize, cutoff: u64) {
        if self.requests.pending.get(&handle).is_some_and(|pending| pending.since <= cutoff) {
            self.request_landed(handle);
        }
    }

    fn land_one_sided_requests(&mut self) {
        for handle in std::mem::take(&mut self.requests.one_sided) {
            // The handle may have passed to another request since.
            let first =
                self.requests.pending.get(&handle).and_then(|pending| pending.tickets.first());
            if first.is_some_and(|ticket| self.folds[ticket.fold].buffer.hold == Hold::Epoch) {
                self.request_landed(handle);
            }
        }
    }

    pub fn persistent_created(&mut self, handle: usize, name: &'static str, buffers: Buffers) {
        self.requests.persistent.insert(handle, Box::new((name, buffers)));
    }

    pub fn persistent_started(&mut self, handle: usize, return_address: usize) {
        if let Some((name, buffers)) =
            self.requests.persistent.get(&handle).map(|known| (**known).clone())
        {
            let tickets = self.begin_transfers(Caller { name, return_address }, &buffers);
            self.request_started(handle, tickets);
        }
    }

    pub fn request_renamed(&mut self, old: usize, new: usize) {
        let Requests { pending, persistent, .. } = &mut self.requests;
        persistent.remove(&old).map(|buffers| persistent.insert(new, buffers));
        pending.remove(&old).map(|request| pending.insert(new, request));
    }

    #[cold]
    pub fn note_too_many_requests(&mut self) {
        self.log.blind_spot(
            "requests",
            "too many requests were pending to follow each one to its completion",
        );
    }

    pub fn request_cancelled(&mut self, handle: usize) {
        self.requests.pending.entry(handle).and_modify(|pending| pending.is_cancelled = true);
    }

    /// An active request that is freed completes unseen, so it is taken to end here.
    pub fn request_freed(&mut self, handle: usize) {
        self.requests.persistent.remove(&handle);
        let active =
            self.requests.pending.get(&handle).filter(|it| !it.has_landed && !it.is_cancelled);
        if let Some(&ticket) = active.and_then(|pending| pending.tickets.last()) {
            self.note_if_abandoned(ticket.fold);
        }
        self.request_completed(handle, cutoff(), 0, false);
    }

    pub fn owned_started(&mut self, owner: usize, target: i32, tickets: Tickets) {
        let queue = self.requests.owned.entry(owner).or_default();
        queue.push_back((target, tickets));
        // The first may be the window's own memory, which lasts as long as the window.
        if queue.len() > MAX_PENDING_PER_OWNER
            && let Some((_, tickets)) = queue.remove(1)
        {
            self.abandon_transfers(&tickets);
        }
    }

    pub fn owned_completed(&mut self, owner: usize, completes: impl Fn(i32) -> bool) {
        self.land_one_sided_requests();
        let Some(mut queue) = self.requests.owned.remove(&owner) else { return };
        queue.retain(|(target, tickets)| {
            completes(*target).then(|| self.finish_transfers(tickets, Outcome::default())).is_none()
        });
        if !queue.is_empty() {
            self.requests.owned.insert(owner, queue);
        }
    }
}

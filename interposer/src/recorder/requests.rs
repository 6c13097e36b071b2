//! Ties transfers that are under way to the MPI handles through which they complete.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustc_hash::FxHashMap;

use super::Recorder;
use super::log::cutoff;
use super::transfers::{Buffers, Caller, Outcome, Tickets};

/// A program that leaks requests must not fill the ring with them.
const MAX_PENDING: usize = 100_000;
const MAX_PENDING_PER_OWNER: usize = 4096;

static SIZES_WANTED: AtomicUsize = AtomicUsize::new(0);

/// Whether any pending receive is large enough for the size of its message to matter.
#[inline]
pub fn wants_sizes() -> bool {
    SIZES_WANTED.load(Relaxed) > 0
}

struct Pending {
    tickets: Tickets,
    since: u64,
}

/// A completed receive, which its caller finishes once it has asked MPI for the size.
pub type AwaitedSize = Tickets;

#[derive(Default)]
pub struct Requests {
    pending: FxHashMap<usize, Pending>,
    /// With the name of the call that made each, which says more than `MPI_Start`.
    persistent: FxHashMap<usize, Box<(&'static str, Buffers)>>,
    /// Operations without a request, by the window or file that completes them, with their targets.
    owned: FxHashMap<usize, VecDeque<(i32, Tickets)>>,
}

fn sizes_in(tickets: &Tickets) -> usize {
    tickets.iter().filter(|ticket| ticket.wants_size).count()
}

impl Recorder {
    #[inline]
    pub fn request_started(&mut self, handle: usize, tickets: Tickets) {
        if self.requests.pending.len() >= MAX_PENDING {
            self.note_too_many_requests();
            return self.finish_transfers(&tickets, Outcome::default());
        }
        SIZES_WANTED.store(SIZES_WANTED.load(Relaxed) + sizes_in(&tickets), Relaxed);
        let since = self.log.next_seq();
        // A handle comes back only if its last request is complete. Finished sends share one.
        if let Some(older) = self.requests.pending.insert(handle, Pending { tickets, since }) {
            SIZES_WANTED.store(SIZES_WANTED.load(Relaxed) - sizes_in(&older.tickets), Relaxed);
            self.finish_transfers(&older.tickets, Outcome::default());
        }
    }

    /// Finishes the request's transfers, unless `has_status` and they want its size.
    #[inline]
    pub fn request_completed(
        &mut self,
        handle: usize,
        cutoff: u64,
        error: i32,
        has_status: bool,
    ) -> Option<AwaitedSize> {
        let std::collections::hash_map::Entry::Occupied(entry) =
            self.requests.pending.entry(handle)
        else {
            return None;
        };
        let tickets = (entry.get().since <= cutoff).then(|| entry.remove())?.tickets;
        let sizes = sizes_in(&tickets);
        SIZES_WANTED.store(SIZES_WANTED.load(Relaxed) - sizes, Relaxed);
        if has_status && sizes > 0 {
            return Some(tickets);
        }
        self.finish_transfers(&tickets, Outcome { error, received: None });
        None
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

    pub fn note_too_many_requests(&mut self) {
        self.log.blind_spot(
            "requests",
            "too many requests were pending to follow each one to its completion",
        );
    }

    /// An active request that is freed completes unseen, so it is taken to end here.
    pub fn request_freed(&mut self, handle: usize) {
        self.requests.persistent.remove(&handle);
        self.request_completed(handle, cutoff(), 0, false);
    }

    pub fn owned_started(&mut self, owner: usize, target: i32, tickets: Tickets) {
        let queue = self.requests.owned.entry(owner).or_default();
        queue.push_back((target, tickets));
        // The first may be the window's own memory, which lasts as long as the window.
        if queue.len() > MAX_PENDING_PER_OWNER
            && let Some((_, tickets)) = queue.remove(1)
        {
            self.finish_transfers(&tickets, Outcome::default());
        }
    }

    pub fn owned_completed(&mut self, owner: usize, completes: impl Fn(i32) -> bool) {
        let Some(mut queue) = self.requests.owned.remove(&owner) else { return };
        queue.retain(|(target, tickets)| {
            completes(*target).then(|| self.finish_transfers(tickets, Outcome::default())).is_none()
        });
        if !queue.is_empty() {
            self.requests.owned.insert(owner, queue);
        }
    }
}

//! What the hooks of all network adapters' libraries share.

use pinwatch_trace::{Pinner, Registration, Span, facts};
use pinwatch_tracker::{Call as Seen, Owner, Registered};

use crate::dispatch::Call;
use crate::os::thread::Thread;
use crate::session::{self, Tracker, cutoff};

/// A registration that has just been made.
pub struct Made<'a> {
    pub event: Registration,
    pub span: Span,
    pub handle: u64,
    /// What tells it from other adapters, and its name.
    pub adapter: (u64, &'a str),
    /// Whether peers can access the memory through its key.
    pub is_remote: bool,
}

/// As [`session::begin`]. Inside MPI the trace has begun, and a cache may hold its lock.
pub fn begin() -> bool {
    if Thread::current().is_in_library() { session::is_active() } else { session::begin() }
}

pub fn registered(tracker: &mut Tracker, seen: &Seen, made: Made) {
    let Made { event, span, handle, adapter: (adapter, name), is_remote } = made;
    tracker.fact(&[facts::ADAPTER, name].concat(), "");
    let stack = tracker.site(seen).stack;
    let is_librarys =
        seen.library_call.is_some() || tracker.host().stacks.is_through_network_layer(stack);
    let is_mpis = seen.library_call.is_some() || is_librarys && tracker.has_fact(facts::RANK);
    let owner = if is_librarys { Owner::Cache } else { Owner::Program };
    let is_exposed = is_remote && !is_mpis;
    tracker.registered(
        seen,
        span,
        Registered { adapter, is_exposed, ..Registered::new(event, handle, owner) },
    );
}

/// For a call whose first argument is the registration's handle.
pub fn deregister(call: &Call) -> usize {
    let (cutoff, result) = (cutoff(), call.forward());
    if result as i32 == 0 {
        session::observe(call.name(), |tracker, seen| {
            tracker.deregistered(seen, Pinner::Network, call.word(0), cutoff)
        });
    }
    result
}

//! Under `--watch-access`: what must be done before the driver waits for its work or ends it.

use std::sync::atomic::Ordering::Relaxed;

use pinwatch_trace::Affects;
use pinwatch_tracker::Gap;

use crate::dispatch::{Call, Import};
use crate::session::watches::{self, ARE_ANY, Step};

static CUT_SHORT: Gap = Gap {
    name: "watch-context",
    affects: Affects::Detail,
    text: "--watch-access stopped watching some queued work when a GPU context was released",
};

static SYNCHRONIZE: Import = Import::new("cuCtxSynchronize");
pub static IMPORTS: &[&Import] = &[&SYNCHRONIZE];

fn step<R>(name: &'static str, work: impl FnOnce(&mut Step) -> R) -> Option<R> {
    ARE_ANY.load(Relaxed).then(|| watches::step(name, work))?
}

/// A store that a download is about to overwrite can be seen only now.
pub fn before_wait() {
    step("", |step| step.look_at_downloads());
}

/// For a call that waits and then frees. A verdict may need the bytes from between the two.
pub fn before_drain() {
    before_wait();
    if step("", |step| step.awaits_gpu()) == Some(true) {
        // SAFETY: the function takes nothing.
        unsafe { SYNCHRONIZE.succeeds([]) };
    }
}

/// The memory may go with its context.
pub fn before_teardown(call: &Call) {
    step(call.name(), |step| step.end_all(true).then(|| step.tracker.report(&CUT_SHORT)));
}

//! Under `--memory`: the points at which the process's memory is read.

use pinwatch_trace::Span;
use pinwatch_tracker::SpaceEvent;

use crate::os::options;
use crate::os::thread::{Scoped, Thread};
use crate::session;

/// The release of less than this cannot hide a peak worth seeing.
const LARGE_RELEASE: u64 = 1 << 20;

/// Measures before and after the outermost MPI or CUDA call, which `run` makes.
#[inline]
pub fn around(name: &'static str, run: impl FnOnce() -> usize) -> usize {
    let measuring = &Thread::current().measuring;
    if !options::measures() || measuring.get() || !session::begin() {
        return run();
    }
    let _measuring = Scoped::set(measuring, true);
    read(name, &SpaceEvent::BeforeCall);
    let result = run();
    read(name, &SpaceEvent::AfterCall);
    result
}

/// Memory that is touched and released between two calls would otherwise never be seen.
#[inline]
pub fn before_release(name: &'static str, span: Span) {
    if options::measures() && span.len() >= LARGE_RELEASE && !Thread::current().measuring.get() {
        read(name, &SpaceEvent::BeforeCall);
    }
}

#[cold]
#[inline(never)]
fn read(name: &'static str, &moment: &SpaceEvent) {
    session::observe(name, |tracker, call| tracker.space(call, moment));
}

//! The CUDA driver API. Every runtime, shared or static, ends up here.

mod contexts;
mod copies;
mod graphs;
mod guard;
mod ipc;
mod launches;
mod lookup;
mod memory;
mod streams;

use pinwatch_tracker::{Call as Seen, LEGACY_STREAM, Stream, StreamEvent};

use crate::dispatch::{Binding, Call, Hook};
use crate::os::options;
use crate::os::thread::{Scoped, Thread};
use crate::session;
use crate::session::measure;
use crate::session::{Tracker, cutoff};

const ERROR_NOT_FOUND: usize = 500;

/// `"base name" ["suffix", ...] => hook`. Only the suffixes with 64-bit sizes are listed.
macro_rules! driver_hooks {
    ($($name:literal [$($suffix:literal),*] => $run:expr,)*) => {
        pub static BINDINGS: &[&$crate::dispatch::Binding] = &[$($(
            $crate::dispatch::exported!(concat!($name, $suffix), $name, super::ERROR_NOT_FOUND, |call| super::enter(call, $run)),
        )*)*];
    };
}
use driver_hooks;

#[inline(always)]
fn enter(call: &mut Call, run: fn(&mut Call) -> usize) -> usize {
    if options::has_extras() { enter_with_extras(call, run) } else { run(call) }
}

#[inline(never)]
fn enter_with_extras(call: &mut Call, run: fn(&mut Call) -> usize) -> usize {
    guard::end_outlived_registrations();
    let result = measure::around(call.name(), || run(call));
    crate::guard::after_release();
    result
}

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    [
        lookup::BINDINGS,
        memory::BINDINGS,
        contexts::BINDINGS,
        copies::BINDINGS,
        streams::BINDINGS,
        launches::BINDINGS,
        graphs::BINDINGS,
        ipc::BINDINGS,
    ]
    .into_iter()
    .flatten()
    .copied()
}

pub fn forget_addresses() {
    let imports =
        [contexts::IMPORTS, memory::IMPORTS, launches::IMPORTS, ipc::IMPORTS, guard::IMPORTS];
    imports.into_iter().flatten().for_each(|import| import.forget());
}

/// Whether this variant of a function gives each thread a default stream of its own.
#[inline]
fn is_per_thread(hook: &Hook) -> bool {
    hook.symbol.ends_with("_ptsz") || hook.symbol.ends_with("_ptds")
}

/// The stream that `handle` names in this call and this thread.
#[inline]
fn stream(call: &Call, handle: u64) -> Stream {
    const PER_THREAD: u64 = 2;
    match handle {
        0 if !is_per_thread(call.hook()) => LEGACY_STREAM,
        0 | PER_THREAD => 1 << 63 | u64::from(Thread::current().id()),
        _ => handle,
    }
}

/// Forwards a call, and records `step` if it succeeds.
#[inline(always)]
fn on_success(call: &Call, step: impl FnOnce(&mut Tracker, &Seen)) -> usize {
    let result = call.forward();
    if result as i32 == 0 && session::begin() {
        session::observe(call.name(), step);
    }
    result
}

/// Forwards a call, and records the `event` if it succeeds.
#[inline(always)]
fn after(call: &Call, event: impl FnOnce() -> StreamEvent) -> usize {
    on_success(call, |tracker, seen| tracker.stream(seen, event()))
}

/// Records `event` first, since another thread may get a handle as soon as the call has ended it.
fn before(call: &Call, event: StreamEvent) -> usize {
    note(call, event);
    call.forward()
}

fn note(call: &Call, event: StreamEvent) {
    session::observe(call.name(), |tracker, seen| tracker.stream(seen, event));
}

/// The handle or address that a successful call has written through its first argument.
fn made(call: &Call) -> u64 {
    // SAFETY: only hooks of functions with such an argument ask, and only after success.
    unsafe { call.pointee(0) }.unwrap_or(0)
}

/// A driver call that has returned.
struct Finished {
    name: &'static str,
    /// See [`cutoff`].
    cutoff: u64,
    error: i32,
}

/// Forwards a call that makes or ends memory, and then runs `then` outside the tracker.
/// Pages that the driver releases meanwhile are attributed to this call.
fn lifetime_call(call: &Call, then: impl FnOnce(&Finished)) -> usize {
    lifetime_call_by(call, || call.forward(), then)
}

/// As [`lifetime_call`], where `forward` stands for the real function.
fn lifetime_call_by(
    call: &Call,
    forward: impl FnOnce() -> usize,
    then: impl FnOnce(&Finished),
) -> usize {
    let thread = Thread::current();
    if thread.is_in_driver() || !session::begin() {
        return call.forward();
    }
    let here = || session::observe(call.name(), |tracker, seen| tracker.site(seen));
    // The stack may lead through a library that was loaded since the last look.
    let site = here()
        .and_then(|site| if session::refresh_modules_if_wanted() { here() } else { Some(site) });
    let Some(site) = site else { return call.forward() };
    let (cutoff, _in_driver) = (cutoff(), Scoped::set(&thread.driver_call, site));
    let result = forward();
    then(&Finished { name: call.name(), cutoff, error: result as i32 });
    result
}

impl Finished {
    fn record_success(&self, step: impl FnOnce(&mut Tracker, &Seen)) {
        if self.error == 0 {
            session::observe(self.name, step);
        }
    }
}

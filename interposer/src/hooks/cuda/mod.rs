//! The CUDA driver API. Every runtime, shared or static, ends up here.

mod contexts;
mod copies;
mod graphs;
mod guard;
mod launches;
mod lookup;
mod memory;
mod sharing;
mod streams;

use pinwatch_trace::Site;

use crate::hook::{Binding, Call, Hook};
use crate::recorder::{Caller, LEGACY_STREAM, Recorder, Stream, cutoff};
use crate::thread::{Scoped, Thread};
use crate::{measure, modules, options, session};

const ERROR_NOT_FOUND: usize = 500;

/// `"base name" ["suffix", ...] => hook`. Only the suffixes with 64-bit sizes are listed.
macro_rules! driver_hooks {
    ($($name:literal [$($suffix:literal),*] => $run:expr,)*) => {
        pub static BINDINGS: &[&$crate::hook::Binding] = &[$($(
            $crate::hook::exported!(concat!($name, $suffix), $name, super::ERROR_NOT_FOUND, |call| super::enter(call, $run)),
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
        sharing::BINDINGS,
    ]
    .into_iter()
    .flatten()
    .copied()
}

pub fn forget_addresses() {
    let imports =
        [contexts::IMPORTS, memory::IMPORTS, launches::IMPORTS, sharing::IMPORTS, guard::IMPORTS];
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

#[inline]
fn caller(call: &Call) -> Caller {
    Caller { name: call.name(), return_address: call.return_address }
}

/// Forwards a call, and records `step` if it succeeds.
#[inline(always)]
fn on_success(call: &Call, step: impl FnOnce(&mut Recorder)) -> usize {
    let result = call.forward();
    if result as i32 == 0 && session::begin() {
        session::record(step);
    }
    result
}

/// Records `step` first, since another thread may get a handle as soon as the call has ended it.
fn before(call: &Call, step: impl FnOnce(&mut Recorder)) -> usize {
    session::record(step);
    call.forward()
}

/// The handle or address that a successful call has written through its first argument.
fn made(call: &Call) -> u64 {
    // SAFETY: only hooks of functions with such an argument ask, and only after success.
    unsafe { call.pointee(0) }.unwrap_or(0)
}

/// A driver call that has returned.
struct Finished {
    site: Site,
    /// See [`cutoff`].
    cutoff: u64,
    error: i32,
}

/// Forwards a call that makes or ends memory, and then runs `after` outside the recorder.
/// Pages that the driver releases meanwhile are laid to this call.
fn lifetime_call(call: &Call, after: impl FnOnce(&Finished)) -> usize {
    lifetime_call_by(call, || call.forward(), after)
}

/// As [`lifetime_call`], where `forward` stands for the real function.
fn lifetime_call_by(
    call: &Call,
    forward: impl FnOnce() -> usize,
    after: impl FnOnce(&Finished),
) -> usize {
    let thread = Thread::current();
    if thread.is_in_driver() || !session::begin() {
        return call.forward();
    }
    let here = || session::record(|recorder| recorder.log.here(call.name()));
    // The stack may lead through a library that was loaded since the last look.
    let site =
        here().and_then(|site| if modules::refresh_if_asked() { here() } else { Some(site) });
    let Some(site) = site else { return call.forward() };
    let (cutoff, _in_driver) = (cutoff(), Scoped::set(&thread.driver_call, site));
    let result = forward();
    after(&Finished { site, cutoff, error: result as i32 });
    result
}

impl Finished {
    fn record_success(&self, step: impl FnOnce(&mut Recorder)) {
        if self.error == 0 {
            session::record(step);
        }
    }
}

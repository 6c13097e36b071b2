//! The CUDA driver API. Every runtime, shared or static, ends up here.

mod accesses;
mod arguments;
mod checksums;
mod contexts;
mod copies;
mod graphs;
mod guard;
mod ipc;
mod launches;
mod lookup;
mod mappings;
pub mod markers;
mod memory;
pub mod nccl;
pub mod readback;
mod sides;
mod streams;

use pinwatch_tracker::{Call as Seen, Stream, StreamEvent};

use crate::dispatch::{Binding, Call, Hook, Import};
use crate::os::thread::{Scoped, Thread};
use crate::os::{options, sys};
use crate::session;
use crate::session::measure;
use crate::session::{Tracker, cutoff};

const ERROR_NOT_FOUND: usize = 500;
const STREAM_NON_BLOCKING: usize = 1;

static EXCHANGE_CAPTURE_MODE: Import = Import::new("cuThreadExchangeStreamCaptureMode");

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
    let thread = Thread::current();
    thread.may_call_driver.set(thread.may_call_driver.get() || thread.mpi_call.get().is_none());
    if thread.is_in_nccl.get() && nccl::is_work(call) {
        return call.forward();
    }
    let _in_call = Scoped::set(&thread.is_in_gpu_call, true);
    if options::has_extras() { enter_with_extras(call, run) } else { run(call) }
}

#[inline(never)]
fn enter_with_extras(call: &mut Call, run: fn(&mut Call) -> usize) -> usize {
    if ["Synchronize", "Query"].iter().any(|waits| call.name().ends_with(waits)) {
        accesses::before_wait();
    }
    guard::end_outlived_registrations();
    let result = measure::around(call.name(), || run(call));
    crate::guard::after_release();
    result
}

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    [
        lookup::BINDINGS,
        memory::BINDINGS,
        mappings::BINDINGS,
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
    let imports = [
        accesses::IMPORTS,
        arguments::IMPORTS,
        checksums::IMPORTS,
        contexts::IMPORTS,
        guard::IMPORTS,
        ipc::IMPORTS,
        launches::IMPORTS,
        markers::IMPORTS,
        mappings::IMPORTS,
        readback::IMPORTS,
        &[&EXCHANGE_CAPTURE_MODE],
    ];
    imports.into_iter().flatten().for_each(|import| import.forget());
}

/// Whether this variant of a function gives each thread a default stream of its own.
#[inline]
fn is_per_thread(hook: &Hook) -> bool {
    hook.symbol.ends_with("_ptsz") || hook.symbol.ends_with("_ptds")
}

/// The stream of a call.
#[derive(Clone, Copy)]
struct Queue {
    stream: Stream,
    /// What names it in any variant of a function.
    handle: usize,
}

impl Queue {
    const LEGACY: usize = 1;
    const PER_THREAD: usize = 2;

    /// The stream that `handle` names in this call and this thread. It asks the driver.
    #[inline]
    fn of(call: &Call, handle: u64) -> Self {
        let handle = match handle as usize {
            0 if is_per_thread(call.hook()) => Self::PER_THREAD,
            0 => Self::LEGACY,
            handle => handle,
        };
        let context = || contexts::of_streams(contexts::current());
        let stream = match handle {
            Self::LEGACY => Stream::Legacy { context: context() },
            Self::PER_THREAD => {
                Stream::PerThread { context: context(), thread: Thread::current().id().into() }
            }
            _ => Stream::Created(handle as u64),
        };
        Self { stream, handle }
    }
}

/// The stream that an argument names.
#[inline]
fn stream(call: &Call, argument: usize) -> Stream {
    Queue::of(call, call.word(argument)).stream
}

/// Runs driver calls of our own, which would otherwise void any capture that is under way.
fn beside_captures<R>(work: impl FnOnce() -> R) -> R {
    const RELAXED: u32 = 2;
    let mut mode = RELAXED;
    // SAFETY: the function takes a pointer to a mode.
    let mut exchange =
        || unsafe { EXCHANGE_CAPTURE_MODE.succeeds([sys::address_of_mut(&mut mode)]) };
    sys::preserving_errno(|| {
        let has_changed = exchange();
        let result = work();
        has_changed.then(exchange);
        result
    })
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
    let result = call.forward();
    if result as i32 == 0 && session::begin() {
        note(call, event());
    }
    result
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

//! The one tracker of a process: how it starts, how hooks reach it, and how it stops.

mod alarms;
pub mod early;
pub mod endings;
mod flusher;
mod identity;
mod locked;
pub mod measure;
mod modules;
mod start;
pub mod watches;

use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, compiler_fence};

use pinwatch_trace::{Gauge, Stop, facts};
use pinwatch_tracker::{Call, OwnLine, SpaceEvent};

pub use self::locked::Locked;
pub use self::modules::{refresh_modules, refresh_modules_if_wanted};
pub use self::start::in_forked_child;
use crate::dispatch;
use crate::host::{HINTS, Process, monitor, storage, watch};
use crate::os::lock::Lock;
use crate::os::side_stack::{self, SideStack};
use crate::os::thread::{Scoped, Thread};
use crate::os::{options, sys, warning};

pub type Tracker = pinwatch_tracker::Tracker<Process>;

const DORMANT: u8 = 0;
const ACTIVE: u8 = 1;
const STOPPED: u8 = 2;

/// Each spin is twice as long as the one before, up to this many pauses. That lets the holder's
/// thread take several steps while the tracker is in its core's cache. Much longer spins would leave
/// the lock idle while that thread is in a GPU driver.
const LONGEST_SPIN: u32 = 32;
const SPINS: u32 = 64;
const NAP_MICROSECONDS: i64 = 50;
/// Counted rather than timed, so that suspending the whole job does not use up the patience.
const NAPS: u32 = 100_000;

static STATE: AtomicU8 = AtomicU8::new(DORMANT);
static LOCK: OwnLine<Lock> = OwnLine(Lock(AtomicBool::new(false)));
/// For the work under that lock. Threads that shared one would hand its cache lines to and fro.
static STACKS: [SideStack; 16] = [const { SideStack::new() }; _];
static TRACKER: Shared = Shared(UnsafeCell::new(std::ptr::null_mut()));
/// The address of the trace's header, for saying why it ends when the lock cannot be had.
static HEADER: AtomicUsize = AtomicUsize::new(0);
/// From then on, every step must reach the file.
static HAS_EXITED: AtomicBool = AtomicBool::new(false);

struct Shared(UnsafeCell<*mut Tracker>);
// SAFETY: used only under `LOCK`, or in a forked child's only thread.
unsafe impl Sync for Shared {}

#[inline]
pub fn is_active() -> bool {
    STATE.load(Relaxed) == ACTIVE
}

/// Whether the trace is this process's, and not its parent's.
pub fn is_owner() -> bool {
    start::OWNER.load(Relaxed) == std::process::id()
}

/// See [`pinwatch_tracker::Hints::cutoff`].
#[inline]
pub fn cutoff() -> u64 {
    HINTS.cutoff()
}

/// Called by MPI and CUDA hooks, which unlike allocator hooks may use the loader.
/// Starts the trace if need be, and returns whether there is one.
#[inline]
pub fn begin() -> bool {
    if STATE.load(Relaxed) == DORMANT {
        start::start();
    }
    refresh_modules_if_wanted();
    is_active()
}

/// Runs `step` on the tracker, unless there is none or this thread is inside it already.
#[inline(always)]
pub fn record<R>(step: impl FnOnce(&mut Tracker) -> R) -> Option<R> {
    step_with_result("", 0, |tracker, _| step(tracker))
}

/// As [`record`], but it takes no room in the frame of a hook that seldom needs it.
#[cold]
#[inline(never)]
pub fn record_rarely(step: fn(&mut Tracker)) {
    record(step);
}

/// As [`record`], for what the call `name` did.
#[inline(always)]
pub fn observe<R>(name: &'static str, step: impl FnOnce(&mut Tracker, &Call) -> R) -> Option<R> {
    step_with_result(name, 0, step)
}

/// As [`observe`], in the hook of `call`. Its stack is found sooner, since it has no frame of ours.
#[inline(always)]
pub fn observe_call<R>(
    call: &dispatch::Call,
    step: impl FnOnce(&mut Tracker, &Call) -> R,
) -> Option<R> {
    step_with_result(call.name(), call.frame, step)
}

#[inline(always)]
fn step_with_result<R>(
    name: &'static str,
    frame: usize,
    step: impl FnOnce(&mut Tracker, &Call) -> R,
) -> Option<R> {
    let (mut step, mut result) = (Some(step), MaybeUninit::uninit());
    let mut run = |tracker: &mut Tracker, call: &Call| {
        result.write(step.take().expect("a step runs once")(tracker, call));
    };
    // SAFETY: a step that is done has written its result.
    run_step(name, frame, &mut run).then(|| unsafe { result.assume_init() })
}

/// Returns false if the step was abandoned, or never began. An empty `name` stands for no call.
#[inline(never)]
fn run_step(name: &'static str, frame: usize, step: &mut dyn FnMut(&mut Tracker, &Call)) -> bool {
    // It stays `None` if there is no tracker.
    let mut has_alarm = None;
    let is_done = is_active()
        && locked(frame, |tracker| {
            // SAFETY: the pointer is null or a leaked box, and the lock makes this its only borrow.
            let Some(tracker) = unsafe { tracker.as_mut() }.filter(|_| is_active()) else { return };
            let call = &call(name);
            if HINTS.has_request() {
                tracker.take_request(call);
            }
            if monitor::has_news() {
                take_news(tracker, call);
            }
            step(tracker, call);
            if options::watches_accesses() {
                watches::follow_orders(tracker, call);
            }
            end_step(tracker);
            has_alarm = Some(tracker.has_alarm());
        });
    if has_alarm == Some(true) {
        alarms::act(if name.is_empty() { "unknown" } else { name });
    }
    is_done && has_alarm.is_some()
}

#[cold]
fn take_news(tracker: &mut Tracker, call: &Call) {
    tracker.take_reports(Some(call).filter(|it| !it.name.is_empty()));
}

/// For a call that may record nothing else, but may use released memory or the latest request.
#[inline]
pub fn take_reports(name: &'static str) {
    if monitor::has_news() || HINTS.has_request() {
        run_step(name, 0, &mut |_, _| ());
    }
}

/// Ends the kernel monitor for good, or keeps it from starting.
pub fn end_monitor(obstacle: monitor::Obstacle) {
    monitor::forbid(obstacle);
    let end = |tracker: &mut Tracker| {
        monitor::unwatch_all();
        tracker.take_reports(None);
    };
    if record(end).is_none() && monitor::has_started() && is_owner() {
        let _ = sys::preserving_errno(|| side_stack::run(monitor::unwatch_all));
    }
}

/// The call `name` in this thread. What happens inside a GPU driver's call belongs to that call.
#[inline]
pub fn call(name: &'static str) -> Call {
    let thread = Thread::current();
    let (library_call, is_in_driver) = (thread.mpi_call.get(), thread.is_in_driver());
    let site = is_in_driver.then(|| thread.driver_call.get());
    Call { name, library_call, is_in_driver, site: Cell::new(site), time: Cell::new(0) }
}

/// Runs a hook's own work that needs the heap or much stack, outside the tracker's lock. If that
/// fails, the trace stops and the job goes on.
#[inline(always)]
pub fn shielded<R>(work: impl FnOnce() -> R) -> Option<R> {
    is_active().then(|| side_stack::run(work).map_err(stop).ok())?
}

pub fn note_exit() {
    if options::watches_accesses() {
        watches::step("exit", |step| [true, false].map(|are_gpus| step.end_all(are_gpus)));
    }
    observe("exit", |tracker, call| {
        HAS_EXITED.store(true, Relaxed);
        tracker.space(call, SpaceEvent::Exit);
        tracker.ring().set_gauge(Gauge::Exited, 1);
        tracker.fact(facts::EXITED_AT, &sys::now().to_string());
    });
}

/// Returns whether the work was done.
#[inline(always)]
fn locked(frame: usize, mut work: impl FnMut(&mut *mut Tracker)) -> bool {
    let thread = Thread::current();
    if thread.busy.get() {
        return false;
    }
    let busy = Scoped::set(&thread.busy, true);
    // A signal handler must find the flag set before the lock is, and until after.
    compiler_fence(SeqCst);
    let run = move || {
        let stack = &STACKS[thread.id() as usize % STACKS.len()];
        // SAFETY: the lock is held, for both the tracker and its stacks.
        unsafe { stack.run(frame, move || work(&mut *TRACKER.0.get())) }
            .inspect_err(|&reason| mark_stopped(reason))
    };
    let outcome = thread.preserving_errno(|| LOCK.0.with(wait, run));
    compiler_fence(SeqCst);
    drop(busy);
    outcome.unwrap_or(Err(Stop::Stalled)).map_err(stop).is_ok()
}

/// Returns whether to try for the lock again.
#[cold]
fn wait(attempts: u32) -> bool {
    if attempts < SPINS {
        (0..LONGEST_SPIN.min(2u32.saturating_pow(attempts))).for_each(|_| std::hint::spin_loop())
    } else {
        sys::nap(NAP_MICROSECONDS)
    }
    attempts < SPINS + NAPS && STATE.load(Relaxed) != STOPPED
}

#[inline]
fn end_step(tracker: &mut Tracker) {
    // The flag and the gap are tested first, since a store would take their cache lines from the
    // other threads.
    if !flusher::WAS_BUSY.load(Relaxed) {
        flusher::WAS_BUSY.store(true, Relaxed);
    }
    if let Some(gap) = tracker.host().stacks.gap {
        tracker.host().stacks.gap = None;
        tracker.report(gap);
    }
    if tracker.take_urgency() | HAS_EXITED.load(Relaxed)
        || tracker.ring().memory().failure.is_some()
    {
        flush(tracker);
    }
}

#[inline(never)]
fn flush(tracker: &mut Tracker) {
    let ring = tracker.ring();
    ring.memory_mut().flush();
    if let Some(error) = ring.memory_mut().failure.take() {
        ring.set_gauge(Gauge::Stopped, Stop::Storage as u64);
        ring.memory_mut().flush();
        warning::warn(&format!("cannot extend the trace file: {error}"), false);
    }
}

/// Comes before the lock is let go, so that no thread uses what failed work has left behind.
#[cold]
fn mark_stopped(reason: Stop) {
    if STATE.swap(STOPPED, Relaxed) == ACTIVE {
        let (word, value) = Gauge::Stopped.encode(reason as u64);
        // SAFETY: an active trace has its header mapped, and the mapping is never removed.
        unsafe { AtomicU64::from_ptr((HEADER.load(Relaxed) as *mut u64).add(word)) }
            .store(value, Release);
        let _ = storage::mark_stopped(reason);
    }
}

/// Ends the trace, and says so.
#[cold]
#[inline(never)]
pub fn stop(reason: Stop) {
    mark_stopped(reason);
    watch::stand_down();
    let _ = sys::preserving_errno(|| side_stack::run(|| warning::warn(reason.reason(), true)));
}

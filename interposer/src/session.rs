//! The one recorder of a process: how it starts, how hooks reach it, and how it stops.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering::*, compiler_fence,
};

use pinwatch_trace::{DEFAULT_DIRECTORY, Gauge, Stop};

use crate::lock::Lock;
use crate::recorder::{self, Recorder};
use crate::storage::Storage;
use crate::thread::{Scoped, Thread};
use crate::{arena, descriptors, early, modules, options, sys, warning, witness};

const DORMANT: u8 = 0;
const ACTIVE: u8 = 1;
const STOPPED: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(DORMANT);
static LOCK: Lock = Lock::new();
static RECORDER: Shared = Shared(UnsafeCell::new(std::ptr::null_mut()));
/// The address of the trace's header, for leaving word when the lock cannot be had.
static HEADER: AtomicUsize = AtomicUsize::new(0);
/// The process that `STATE` describes, or that this one was forked from.
static OWNER: AtomicU32 = AtomicU32::new(0);

struct Shared(UnsafeCell<*mut Recorder>);
// SAFETY: used only under `LOCK`, or in a forked child's only thread.
unsafe impl Sync for Shared {}

/// Runs when the library is loaded, which other libraries' constructors may precede.
pub fn prepare() {
    LOCK.allow_favours();
}

#[inline]
pub fn is_active() -> bool {
    STATE.load(Relaxed) == ACTIVE
}

fn is_stopped() -> bool {
    STATE.load(Relaxed) == STOPPED
}

/// Called by MPI and CUDA hooks, which unlike allocator hooks may use the loader.
/// Starts the trace if need be, and returns whether there is one.
#[inline]
pub fn begin() -> bool {
    if STATE.load(Relaxed) == DORMANT {
        start();
    }
    modules::refresh_if_asked();
    is_active()
}

/// Runs `step` on the recorder, unless there is none or this thread is inside it already.
#[inline]
pub fn record<R>(step: impl FnOnce(&mut Recorder) -> R) -> Option<R> {
    if !is_active() {
        return None;
    }
    locked(|recorder| {
        // SAFETY: the pointer is null or a leaked box, and the lock makes this its only borrow.
        let recorder = unsafe { recorder.as_mut() }.filter(|_| is_active())?;
        let outcome = match arena::has_room() {
            true => catch_unwind(AssertUnwindSafe(|| {
                recorder.clear_lane();
                step(recorder)
            }))
            .map_err(|_| Stop::Panic),
            false => Err(Stop::Memory),
        };
        if let Err(reason) = outcome {
            stop(reason);
        }
        recorder.settle(outcome.is_err());
        outcome.ok()
    })?
}

/// As [`record`], for the steps of the recorder's lane, which need none of its precautions.
/// Only the thread that the lock favours gets in, and it must not be inside the recorder already.
#[inline(always)]
pub fn record_in_lane<R>(
    thread: &Thread,
    step: impl FnOnce(&mut Recorder) -> Option<R>,
) -> Option<R> {
    thread.busy.set(true);
    compiler_fence(SeqCst);
    let mut result = None;
    if let Some(held) = LOCK.acquire_by_favour(&thread.seat) {
        if is_active() {
            // SAFETY: an active trace has a leaked box, and the lock makes this its only borrow.
            result = step(unsafe { &mut **RECORDER.0.get() });
        }
        LOCK.release(held);
    }
    compiler_fence(SeqCst);
    thread.busy.set(false);
    result
}

#[inline]
fn locked<R>(work: impl FnOnce(&mut *mut Recorder) -> R) -> Option<R> {
    let thread = Thread::current();
    if thread.busy.get() {
        return None;
    }
    let _busy = Scoped::set(&thread.busy, true);
    // A signal handler must find the flag set before the lock is.
    compiler_fence(SeqCst);
    let Some(held) = LOCK.acquire(&thread.seat, is_stopped) else {
        stop(Stop::Stalled);
        return None;
    };
    // SAFETY: the lock is held.
    let result = thread.preserving_errno(|| work(unsafe { &mut *RECORDER.0.get() }));
    LOCK.release(held);
    compiler_fence(SeqCst);
    Some(result)
}

#[cold]
fn stop(reason: Stop) {
    if STATE.swap(STOPPED, Relaxed) != ACTIVE {
        return;
    }
    let (word, value) = Gauge::Stopped.encode(reason as u64);
    // SAFETY: an active trace has its header mapped, and the mapping is never removed.
    unsafe { AtomicU64::from_ptr((HEADER.load(Relaxed) as *mut u64).add(word)) }
        .store(value, Release);
    let _ = crate::storage::mark_stopped(reason);
    sys::preserving_errno(|| warning::warn(reason.reason(), true));
}

#[cold]
fn start() {
    static PREPARED: AtomicBool = AtomicBool::new(false);
    if !arena::reserve() {
        STATE.store(STOPPED, Relaxed);
        return warning::print(
            "pinwatch: warning: no address space to trace in. The job runs on untraced.\n",
        );
    }
    if !PREPARED.swap(true, Relaxed) {
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handlers are functions of a library that is never unloaded.
        unsafe {
            libc::pthread_atfork(
                Some(witness::note_fork),
                Some(witness::note_fork),
                Some(in_forked_child),
            )
        };
    }
    locked(|shared| {
        if STATE.load(Relaxed) == DORMANT {
            let recorder = without_cancellation(|| catch_unwind(open_trace).ok().flatten());
            *shared = recorder.map_or(std::ptr::null_mut(), Box::into_raw);
            STATE.store(if shared.is_null() { STOPPED } else { ACTIVE }, Relaxed);
        }
    });
    modules::refresh();
    early::hand_over();
}

fn open_trace() -> Option<Box<Recorder>> {
    let directory = std::env::var_os("PINWATCH_DIR").filter(|directory| !directory.is_empty());
    let directory = directory.map_or(PathBuf::from(DEFAULT_DIRECTORY), PathBuf::from);
    options::read();
    let (host, pid) = (recorder::host_name(), std::process::id());
    let parent = Some(OWNER.swap(pid, Relaxed)).filter(|&parent| parent != 0);
    let storage = Storage::create(&directory, &format!("{}.{pid}", host.replace('/', "_")))
        .inspect_err(|error| {
            warning::warn(&format!("cannot write a trace in {directory:?}: {error}"), true)
        })
        .ok()?;
    HEADER.store(storage.base(), Relaxed);
    Some(Box::new(Recorder::new(storage, parent)))
}

/// Opening files through libc would act on a pending cancellation while the lock is held.
fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    unsafe extern "C" {
        fn pthread_setcancelstate(state: i32, before: *mut i32) -> i32;
    }
    const DISABLE: i32 = 1;
    let mut before = 0;
    // SAFETY: `before` is writable, and the state is restored to what it was.
    unsafe {
        pthread_setcancelstate(DISABLE, &mut before);
        let result = work();
        pthread_setcancelstate(before, &mut before);
        result
    }
}

/// The child must not write to its parent's trace. It gets its own if it calls MPI or CUDA.
unsafe extern "C" fn in_forked_child() {
    // SAFETY: this is the only thread. The recorder may be half updated, so it is not dropped.
    unsafe { *RECORDER.0.get() = std::ptr::null_mut() };
    STATE.store(DORMANT, Relaxed);
    LOCK.reset();
    Thread::current().forget_id();
    descriptors::close_all();
    modules::forget();
}

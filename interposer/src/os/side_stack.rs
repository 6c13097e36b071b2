//! Runs the library's own work on stacks of its own, with a way out if that work fails.
//!
//! The program's stack may be a fiber's, with little room to spare. And a panic or a failed
//! allocation must not end the job, while `catch_unwind` would abort on an exception that the
//! program throws through us. So failed work is abandoned where it stands: nothing of it is dropped,
//! and the caller must never use what it touched again.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use pinwatch_trace::Stop;

use super::arena::Cache;
use super::lock::Lock;
use super::thread::{Scoped, Thread};
use super::{arch, sys, valgrind};

/// Address space only. The program's signal handlers may come to run here too.
const BYTES: usize = 512 << 10;
const TOP: usize = BYTES - size_of::<Cache>().next_multiple_of(64);
const REASONS: [Stop; 2] = [Stop::Memory, Stop::Panic];

/// Mapped at its first use.
pub struct SideStack(AtomicUsize);

/// For work outside the tracker's lock. A thread that finds them all taken stays on its own stack.
static POOL: [Pooled; 256] = [const { Pooled(Lock(AtomicBool::new(false)), SideStack::new()) }; _];

#[repr(align(64))]
struct Pooled(Lock, SideStack);

impl SideStack {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// `origin` is the frame of the hook that the program has called, or zero if it is not known.
    ///
    /// # Safety
    /// No other work may be running on this stack.
    #[inline(always)]
    pub unsafe fn run(&self, origin: usize, work: impl FnMut()) -> Result<(), Stop> {
        let base = match self.0.load(Relaxed) {
            0 => self.map(),
            base => base,
        };
        // SAFETY: passed on to the caller.
        unsafe { run_on(base, origin, work) }
    }

    /// Zero if there is no room for it.
    #[cold]
    fn map(&self) -> usize {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let (hint, guard) = (
            arch::PRIVATE_ADDRESSES + (1 << 32) + sys::address_of(self) / 8 % 4096 * BYTES,
            sys::page() as usize,
        );
        let Ok(base) = sys::map(hint, BYTES, libc::PROT_NONE, flags, -1) else { return 0 };
        let access = (libc::PROT_READ | libc::PROT_WRITE) as usize;
        // SAFETY: the range lies in the mapping that was just made.
        let usable =
            unsafe { sys::call(libc::SYS_mprotect, [base + guard, BYTES - guard, access]) };
        usable.map_or(0, |_| {
            self.0.store(base, Relaxed);
            base
        })
    }
}

/// Runs `work` on any side stack, or goes on with the one that this thread is on.
#[inline(always)]
pub fn run<R>(work: impl FnOnce() -> R) -> Result<R, Stop> {
    let (mut work, mut result) = (Some(work), None);
    run_out_of_line(&mut || result = work.take().map(|work| work()))?;
    result.ok_or(Stop::Panic)
}

#[inline(never)]
fn run_out_of_line(work: &mut dyn FnMut()) -> Result<(), Stop> {
    let latest = &Thread::current().pooled_stack;
    let is_on_side_stack = origin().is_some();
    let choices = if is_on_side_stack { 0 } else { POOL.len() };
    // Each thread goes back to the stack that it had, so that threads share no cache line.
    for step in 0..choices {
        let index = (latest.get() + step) % POOL.len();
        let Pooled(lock, stack) = &POOL[index];
        // SAFETY: a stack's lock is held while it is in use.
        if let Some(outcome) = lock.with(|_| false, || unsafe { stack.run(0, &mut *work) }) {
            latest.set(index);
            return outcome;
        }
    }
    // SAFETY: zero stands for the stack that the caller is on.
    unsafe { run_on(0, 0, work) }
}

/// # Safety
/// `base` must be zero, or the start of a side stack that nothing else uses.
#[inline(always)]
unsafe fn run_on<F: FnMut()>(base: usize, origin: usize, mut work: F) -> Result<(), Stop> {
    unsafe extern "C-unwind" fn call<F: FnMut()>(work: *mut c_void, frame: usize) {
        let thread = Thread::current();
        thread.way_out.set(frame);
        if thread.origin.get() == 0 {
            thread.origin.set(frame);
        }
        // SAFETY: `run_on` passed its own closure, which outlives this call.
        unsafe { (*work.cast::<F>())() };
    }
    let thread = Thread::current();
    let origin = if origin == 0 { self::origin().unwrap_or(0) } else { origin };
    let _origin = Scoped::set(&thread.origin, origin);
    let _way_out = Scoped::set(&thread.way_out, 0);
    let stack = if base == 0 { thread.side_stack.get() } else { base };
    let _stack = Scoped::set(&thread.side_stack, stack);
    let top = if base == 0 { 0 } else { base + TOP };
    valgrind::hush(true);
    // SAFETY: `call` takes this closure, and the caller vouches for the stack.
    let outcome = unsafe { arch::call_on_stack((&raw mut work).cast(), call::<F>, top) };
    valgrind::hush(false);
    match outcome {
        0 => Ok(()),
        reason => Err(REASONS[(reason - 1) % REASONS.len()]),
    }
}

/// The free blocks that belong to the side stack that this thread is working on.
#[inline(always)]
pub fn cache() -> Option<&'static Cache> {
    let base = Thread::current().side_stack.get();
    // SAFETY: the bytes above the top are mapped for good, and zeroes are an empty cache.
    (base != 0).then(|| unsafe { &*((base + TOP) as *const Cache) })
}

/// A signal handler may enter a hook on a side stack. That call is the program's, not part of the
/// work that it interrupted, and has an [`origin`] of its own.
#[inline(always)]
pub fn enter_hook() -> Scoped<'static, usize> {
    Scoped::set(&Thread::current().side_stack, 0)
}

/// If this thread is on a side stack: the frame in which it left the program's stack.
#[inline]
pub fn origin() -> Option<usize> {
    let here = 0u8;
    holds(sys::address_of(&here)).then(|| Thread::current().origin.get())
}

/// Whether the address lies in the side stack that this thread is working on.
#[inline]
pub fn holds(address: usize) -> bool {
    address.wrapping_sub(Thread::current().side_stack.get()) < BYTES
}

/// Ends the innermost work of this thread. Returns only if there is none.
#[cold]
pub fn abandon(reason: Stop) {
    let frame = Thread::current().way_out.get();
    if frame != 0 {
        // SAFETY: the frame is that of a `call_on_stack` which is still running on this thread.
        unsafe {
            arch::return_from(frame, REASONS.iter().position(|&it| it == reason).unwrap_or(0) + 1)
        }
    }
}

/// For a forked child, in which other threads' work will never end.
pub fn reset() {
    POOL.iter().for_each(|Pooled(lock, _)| lock.reset());
}

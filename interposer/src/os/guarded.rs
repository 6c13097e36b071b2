//! State under a lock of its own, for work that must be done even if the trace has stopped.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sys;
use super::thread::Thread;

pub struct Guarded<T> {
    /// The id of the thread that holds the lock, or zero.
    holder: AtomicU32,
    state: UnsafeCell<T>,
}

// SAFETY: the state is used only under the lock.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(state: T) -> Self {
        Self { holder: AtomicU32::new(0), state: UnsafeCell::new(state) }
    }

    /// `None` in a signal handler that has interrupted this thread's own work on the state.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let thread = Thread::current().id();
        while let Err(holder) = self.holder.compare_exchange(0, thread, Acquire, Relaxed) {
            (holder != thread).then(|| sys::nap(1))?;
        }
        // SAFETY: the lock is held.
        let result = work(unsafe { &mut *self.state.get() });
        self.holder.store(0, Release);
        Some(result)
    }

    /// For a forked child, whose state may be half updated and so is not dropped.
    pub fn reset(&self, state: T) {
        self.holder.store(0, Relaxed);
        self.with(|old| std::mem::forget(std::mem::replace(old, state)));
    }
}

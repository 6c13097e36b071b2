//! The tracker's lock. Nothing that could wait for another lock runs under it, so it cannot
//! deadlock; and a waiter may give up, in case the holder was stopped for good.

use super::atomic::AtomicBool;
use super::atomic::Ordering::{Acquire, Relaxed, Release};

/// The flag says whether it is taken.
pub struct Lock(pub AtomicBool);

impl Lock {
    /// Runs `work` under the lock. While that is taken, `wait` gets the number of failed attempts,
    /// and returns whether to try again.
    #[inline(always)]
    pub fn with<R>(
        &self,
        mut wait: impl FnMut(u32) -> bool,
        work: impl FnOnce() -> R,
    ) -> Option<R> {
        let mut attempts = 0;
        while self.0.load(Relaxed)
            || self.0.compare_exchange(false, true, Acquire, Relaxed).is_err()
        {
            attempts += 1;
            wait(attempts).then_some(())?;
        }
        let result = work();
        self.0.store(false, Release);
        Some(result)
    }

    /// For a forked child, in which the holder may not exist.
    pub fn reset(&self) {
        self.0.store(false, Relaxed);
    }
}

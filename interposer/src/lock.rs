//! The recorder's lock. Nothing that could wait for another lock runs under it, so it cannot
//! deadlock; and a wait for it is bounded, in case its holder was stopped for good.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::sys;

const SPINS: u32 = 200;
const NAP_MICROSECONDS: i64 = 50;
/// Counted rather than timed, so that suspending the whole job does not use up the patience.
const NAPS: u32 = 100_000;

pub struct Lock(AtomicBool);

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Returns false if the holder does not let go, or `is_pointless` says that waiting is.
    #[inline]
    pub fn acquire(&self, is_pointless: fn() -> bool) -> bool {
        !self.0.swap(true, Ordering::Acquire) || self.wait(is_pointless)
    }

    #[cold]
    fn wait(&self, is_pointless: fn() -> bool) -> bool {
        (0..SPINS + NAPS).take_while(|_| !is_pointless()).any(|attempt| {
            if attempt < SPINS {
                std::hint::spin_loop()
            } else {
                sys::nap(NAP_MICROSECONDS)
            }
            !self.0.load(Ordering::Relaxed) && !self.0.swap(true, Ordering::Acquire)
        })
    }

    #[inline]
    pub fn release(&self) {
        self.0.store(false, Ordering::Release);
    }
}

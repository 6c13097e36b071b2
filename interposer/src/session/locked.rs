//! State that hooks keep for themselves, under the tracker's lock.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;

use super::start::OWNER;
use super::{Tracker, record};

/// With the process that made it.
pub struct Locked<T>(UnsafeCell<Option<(u32, T)>>);

// SAFETY: it is used only under the tracker's lock.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T: Default> Locked<T> {
    pub const fn new() -> Self {
        Self(UnsafeCell::new(None))
    }

    #[inline]
    pub fn with<R>(&self, step: impl FnOnce(&mut T, &mut Tracker) -> R) -> Option<R> {
        record(|tracker| step(self.get(&mut *tracker), tracker))
    }

    /// The tracker is the proof that the lock is held.
    #[inline]
    #[allow(clippy::mut_from_ref)]
    pub(super) fn get(&self, _: &mut Tracker) -> &mut T {
        // SAFETY: steps do not nest, and within one each borrow ends before the next begins.
        let (place, owner) = (unsafe { &mut *self.0.get() }, OWNER.load(Relaxed));
        // A forked child's copy may be half updated, so it is not dropped.
        std::mem::forget(place.take_if(|(maker, _)| *maker != owner));
        &mut place.get_or_insert_with(|| (owner, T::default())).1
    }
}

//! Handles on records. The ring evicts no record while a handle on it lives.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;

use pinwatch_trace::{Record, Reference, Site, Slot, Span};

use super::Log;
use crate::host::Host;

/// A handle that needs no allocation. Its owner must give it to [`Log::release`].
pub struct Written {
    pub seq: u64,
    pub site: Site,
    pub span: Span,
    /// `None` if the ring had no room, which the trace counts as a loss.
    pub(super) slot: Option<Slot>,
}

/// A handle that can be shared, and releases its record when the last copy is dropped.
#[derive(Clone)]
pub struct Kept(Rc<Shared>);

struct Shared(Written, Unkept);

/// The slots whose [`Kept`] has gone, until the log hands them back to the ring.
#[derive(Clone, Default)]
pub(super) struct Unkept(Rc<Slots>);

#[derive(Default)]
struct Slots {
    /// Spares a borrow, which would take the cache line from the other threads.
    are_any: Cell<bool>,
    all: RefCell<Vec<Slot>>,
}

impl<H: Host> Log<H> {
    /// Another handle on the same record.
    #[inline]
    pub fn retain(&mut self, record: &Written) -> Written {
        self.keep_for_good(record);
        Written { ..*record }
    }

    pub fn keep(&mut self, record: &Written) -> Kept {
        // A loop of repeats writes nothing, so this cannot be left to the next write.
        self.release_unkept();
        let record = self.retain(record);
        self.share(record)
    }

    pub fn share(&self, record: Written) -> Kept {
        Kept(Rc::new(Shared(record, self.unkept.clone())))
    }

    #[inline]
    pub fn keep_for_good(&mut self, record: &Written) {
        record.slot.inspect(|&slot| self.ring.retain(slot));
    }

    #[inline]
    pub fn release(&mut self, record: &mut Written) {
        record.slot.take().inspect(|&slot| self.ring.release(slot));
    }

    #[inline]
    pub(super) fn release_unkept(&mut self) {
        let Slots { are_any, all } = &*self.unkept.0;
        if are_any.get() {
            are_any.set(false);
            all.borrow_mut().drain(..).for_each(|slot| self.ring.release(slot));
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let Self(record, Unkept(slots)) = self;
        slots.are_any.set(true);
        slots.all.borrow_mut().extend(record.slot);
    }
}

impl Kept {
    /// Stands for a record of a trace that was read from a file.
    pub fn stored(&Record { seq, site, span, .. }: &Record) -> Self {
        Self(Rc::new(Shared(Written { seq, site, span, slot: None }, Unkept::default())))
    }

    pub fn reference(record: Option<&Self>) -> Reference {
        record.map_or(0, |record| record.seq).into()
    }
}

impl Deref for Kept {
    type Target = Written;

    #[inline]
    fn deref(&self) -> &Written {
        &self.0.0
    }
}

impl PartialEq for Kept {
    fn eq(&self, other: &Self) -> bool {
        self.seq == other.seq
    }
}

impl Eq for Kept {}

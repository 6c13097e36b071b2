//! A handle on a record. The ring evicts no record while a handle on it lives.

use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;

use pinwatch_trace::{Record, Reference, Site, Slot, Span};

/// It has the slot at hand, so that a change to a tally need not wait for a load through the pointer.
#[derive(Clone)]
pub struct Kept(Rc<Written>, Option<Slot>);

pub struct Written {
    pub seq: u64,
    pub site: Site,
    pub span: Span,
    /// `None` if the ring had no room, which the trace counts as a loss.
    place: Option<(Slot, Unkept)>,
}

/// The slots whose last handle has gone, until the log hands them back to the ring.
#[derive(Clone, Default)]
pub(super) struct Unkept(Rc<RefCell<Vec<Slot>>>);

impl Unkept {
    #[inline]
    pub fn track(&self, seq: u64, site: Site, span: Span, slot: Option<Slot>) -> Kept {
        Kept(
            Rc::new(Written { seq, site, span, place: slot.map(|slot| (slot, self.clone())) }),
            slot,
        )
    }

    #[inline]
    pub fn drain(&self, release: impl FnMut(Slot)) {
        self.0.borrow_mut().drain(..).for_each(release);
    }
}

impl Drop for Written {
    #[inline]
    fn drop(&mut self) {
        if let Some((slot, unkept)) = &self.place {
            unkept.0.borrow_mut().push(*slot);
        }
    }
}

impl Kept {
    /// Stands for a record of a trace that was read from a file.
    pub fn stored(record: &Record) -> Self {
        Self(
            Rc::new(Written { seq: record.seq, site: record.site, span: record.span, place: None }),
            None,
        )
    }

    pub fn reference(record: Option<&Self>) -> Reference {
        record.map_or(0, |record| record.seq).into()
    }

    #[inline]
    pub(super) fn slot(&self) -> Option<Slot> {
        self.1
    }
}

impl Deref for Kept {
    type Target = Written;

    #[inline]
    fn deref(&self) -> &Written {
        &self.0
    }
}

impl PartialEq for Kept {
    fn eq(&self, other: &Self) -> bool {
        self.seq == other.seq
    }
}

impl Eq for Kept {}

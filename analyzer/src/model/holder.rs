//! Something that keeps hold of the pages that were at an address.

use pinwatch_trace::{Allocation, Event, Hooks, Record, Registration, Release, Span};

/// A registration; or a transferred buffer, which a cache on some stack would have registered.
#[derive(Clone, Debug)]
pub struct Holder<'t> {
    /// The registration, or the buffer's first transfer.
    pub record: &'t Record,
    pub allocation: Option<&'t Record>,
    /// The releases of any of its pages, in order.
    pub releases: Vec<&'t Record>,
    /// The first free of the block under it, which may have kept the pages.
    pub free: Option<&'t Record>,
    /// The hooks that told their cache of a release under it.
    pub heard: Vec<Hooks>,
    /// For a buffer: whether the network really registered these pages.
    pub was_registered: bool,
    /// For a buffer: when its latest transfer ended, or `u64::MAX` if one never did.
    pub(super) last_use: u64,
}

impl<'t> Holder<'t> {
    pub(super) fn new(record: &'t Record, allocation: Option<&'t Record>) -> Self {
        let (releases, heard) = (Vec::new(), Vec::new());
        Self { record, allocation, releases, free: None, heard, was_registered: false, last_use: 0 }
    }

    pub fn registration(&self) -> Option<Registration> {
        if let Event::Registration(registration) = self.record.event {
            Some(registration)
        } else {
            None
        }
    }

    /// When the registration ended, or `u64::MAX`.
    pub fn ended(&self) -> u64 {
        end_of(self.record)
    }

    pub fn release_events(&self) -> impl Iterator<Item = (&'t Record, Release)> {
        self.releases.iter().filter_map(|&record| match record.event {
            Event::Release(release) => Some((record, release)),
            _ => None,
        })
    }

    /// The release that first took pages of `span` from under it.
    pub fn release_of(&self, span: Span) -> Option<(&'t Record, Release)> {
        let held = span.intersection(self.record.span);
        self.release_events().find(|(record, _)| record.span.overlaps(held))
    }
}

/// When the block or registration of `record` ended, or `u64::MAX`.
pub(super) fn end_of(record: &Record) -> u64 {
    let is_block = matches!(record.event, Event::Allocation(_));
    record.get(if is_block { Allocation::ENDED } else { Registration::ENDED }).unwrap_or(u64::MAX)
}

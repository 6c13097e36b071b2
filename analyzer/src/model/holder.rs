//! Something that keeps hold of the pages that were at an address.

use pinwatch_trace::{Event, Hooks, MemoryKind, Record, Registration, Release, Routes, Span};

use crate::libraries::Cache;

/// A registration; or a transferred buffer, which a cache on some stack would have registered.
#[derive(Clone, Debug)]
pub struct Holder<'t> {
    /// The registration, or the buffer's first transfer.
    pub record: &'t Record,
    pub allocation: Option<&'t Record>,
    /// The releases that the trace cites, in order.
    pub releases: Vec<&'t Record>,
    /// Of all releases under it, cited or not.
    pub routes: Routes,
    /// The first free of the block under it, which may have kept the pages.
    pub free: Option<&'t Record>,
    /// The hooks that told their cache of a release under it.
    pub heard: Vec<Hooks>,
    /// For a buffer: whether the network really registered these pages.
    pub was_registered: bool,
}

impl<'t> Holder<'t> {
    pub fn registration(&self) -> Option<Registration> {
        if let Event::Registration(registration) = self.record.event {
            Some(registration)
        } else {
            None
        }
    }

    pub fn is_on_device(&self) -> bool {
        self.allocation.is_some_and(
            |block| matches!(block.event, Event::Allocation(it) if it.kind == MemoryKind::Device),
        )
    }

    /// When the registration ended, or `u64::MAX`.
    pub fn ended(&self) -> u64 {
        self.record.get(Registration::ENDED).unwrap_or(u64::MAX)
    }

    fn release_events(&self) -> impl Iterator<Item = (&'t Record, Release)> {
        self.releases.iter().filter_map(|&record| match record.event {
            Event::Release(release) => Some((record, release)),
            _ => None,
        })
    }

    /// A cache forgets a whole registration if it hears of any release under it.
    pub fn is_heard_by(&self, cache: &Cache) -> bool {
        self.routes.iter().any(|(route, by_driver)| cache.hears_release(route, by_driver))
    }

    /// The release that first took pages of `span` from under it.
    pub fn release_of(&self, span: Span) -> Option<(&'t Record, Release)> {
        let held = span.intersection(self.record.span);
        self.release_events().find(|(record, _)| record.span.overlaps(held))
    }
}

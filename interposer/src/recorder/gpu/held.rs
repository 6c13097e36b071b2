//! What is known of one block or registration of a GPU driver, and how it is found by address.

use std::collections::BTreeMap;

use pinwatch_trace::{MemoryKind, Site, Slot, Span};

use super::memory::Extent;
use super::sharing::Imported;
use crate::recorder::log::{Evidence, Log, Written};

/// A block or a registration.
pub struct Held {
    pub span: Span,
    pub kind: MemoryKind,
    pub extent: Extent,
    pub site: Site,
    pub record: Written,
    /// The first MPI transfer, and the free.
    pub first_use: Option<(u64, Span)>,
    pub free: u64,
    /// It is pinned, and no transfer has used it yet.
    pub is_idle: bool,
    /// MPI transferred its addresses after the free.
    pub was_strayed_into: bool,
    /// The freed block on the other side that had its address, until this one is transferred.
    pub replaced: Option<Box<Held>>,
    pub exports: Vec<(u64, Option<Slot>)>,
    pub import: Option<Imported>,
    /// All the records named here.
    pub evidence: Evidence,
    /// The record of a call that failed to release it.
    pub rejection: Option<Slot>,
}

/// Things that do not overlap, by their start.
#[derive(Default)]
pub struct Places(BTreeMap<u64, Box<Held>>);

impl Held {
    pub fn new(log: &mut Log, site: Site, kind: MemoryKind, span: Span, record: Written) -> Self {
        let mut evidence = Evidence::default();
        evidence.keep(log, record.slot);
        Self {
            span,
            kind,
            extent: Extent::Whole,
            site,
            record,
            first_use: None,
            free: 0,
            is_idle: false,
            was_strayed_into: false,
            replaced: None,
            exports: Vec::new(),
            import: None,
            evidence,
            rejection: None,
        }
    }

    #[inline]
    pub fn is_overrun_by(&self, span: Span) -> bool {
        span.end > self.span.end && self.extent == Extent::Whole
    }

    pub fn let_go(self, log: &mut Log) {
        self.evidence.let_go(log);
        self.replaced.into_iter().for_each(|replaced| replaced.let_go(log));
    }
}

impl Places {
    #[inline]
    pub fn at(&self, address: u64) -> Option<&Held> {
        let (_, held) = self.0.range(..=address).next_back()?;
        (address < held.span.end).then_some(held)
    }

    pub fn at_mut(&mut self, address: u64) -> Option<&mut Held> {
        let (_, held) = self.0.range_mut(..=address).next_back()?;
        (address < held.span.end).then_some(held)
    }

    /// From the highest down.
    pub fn over(&self, span: Span) -> impl Iterator<Item = &Held> {
        let below = self.0.range(..span.end).rev().map(|(_, held)| &**held);
        below.take_while(move |held| held.span.end > span.start)
    }

    pub fn over_mut(&mut self, span: Span) -> impl Iterator<Item = &mut Held> {
        let below = self.0.range_mut(..span.end).rev().map(|(_, held)| &mut **held);
        below.take_while(move |held| held.span.end > span.start)
    }

    pub fn take_over(&mut self, span: Span) -> Option<Box<Held>> {
        let start = self.over(span).next()?.span.start;
        self.0.remove(&start)
    }

    pub fn remove(&mut self, start: u64) -> Option<Box<Held>> {
        self.0.remove(&start)
    }

    pub fn insert(&mut self, held: Box<Held>) {
        self.0.insert(held.span.start, held);
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

//! What has happened to the pages under a holder or a watched buffer, with the records of it.

use std::hash::{BuildHasher, Hash};

use pinwatch_trace::{Hooks, Release, Route, Site, Span};

use super::log::{Evidence, Log, Written};

/// Beyond this many separate holes, the rest is taken as one.
const MAX_PARTS: usize = 64;

#[derive(Default)]
pub struct Decay {
    parts: Vec<Span>,
    /// One bit for each route by which pages went, and for each cache that heard of any.
    routes: u16,
    heard: u8,
    /// The same for the same calls from the same lines, wherever the buffer lies.
    pub fingerprint: u64,
    pub evidence: Evidence,
    /// The cutoff and the site of the first release.
    pub began: Option<u64>,
    pub first_site: Site,
}

pub fn mix(fingerprint: &mut u64, value: impl Hash) {
    *fingerprint = rustc_hash::FxBuildHasher.hash_one((*fingerprint, value));
}

impl Decay {
    pub fn has_begun(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn first_part(&self) -> Option<Span> {
        self.parts.first().copied()
    }

    /// Whether pages went, but only by routes that leave their address mapped.
    pub fn spares_address(&self) -> bool {
        let in_place = [Route::Discard, Route::DiscardLocked, Route::File];
        self.has_begun()
            && self.routes & !in_place.map(|it| 1 << it as u16).iter().sum::<u16>() == 0
    }

    pub fn touches(&self, span: Span) -> bool {
        self.parts.iter().any(|part| part.overlaps(span))
    }

    pub fn covers(&self, span: Span) -> bool {
        self.has_begun() && span.is_covered_by(self.parts.iter().copied())
    }

    /// Whether every known cache hears all the routes by which pages went.
    pub fn is_ordinary(&self) -> bool {
        self.routes & !(1 << Route::Unmap as u16 | 1 << Route::Heap as u16) == 0
    }

    /// A second release of the same pages matters if it takes a new route: a cache may hear that one.
    pub fn would_change(&self, span: Span, release: &Release) -> bool {
        let was_seen = !release.witnessed && release.route != Route::Unseen;
        !self.covers(span) || was_seen && self.routes & 1 << release.route as u16 == 0
    }

    pub fn add(
        &mut self,
        log: &mut Log,
        span: Span,
        site: Site,
        release: &Release,
        record: Written,
    ) {
        if !self.has_begun() {
            (self.began, self.first_site) = (Some(release.cutoff), site);
        }
        if self.parts.len() >= MAX_PARTS {
            self.parts = vec![self.parts.iter().copied().fold(span, Span::envelope)];
        } else if !self.covers(span) {
            self.parts.push(span);
        }
        self.routes |= 1 << release.route as u16;
        mix(&mut self.fingerprint, (site, release.route, release.after, release.before));
        self.evidence.keep(log, record.slot);
    }

    pub fn was_heard_by(&self, hooks: Hooks) -> bool {
        self.heard & 1 << hooks as u8 != 0
    }

    pub fn add_heard(&mut self, log: &mut Log, hooks: Hooks, record: Written) {
        self.heard |= 1 << hooks as u8;
        mix(&mut self.fingerprint, hooks);
        self.evidence.keep(log, record.slot);
    }
}

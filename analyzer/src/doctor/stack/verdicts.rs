//! What the facts of a stack prove.

use serde::Serialize;

use super::facts::{Outcome, RouteResult, SeenCache, Stack};
use super::routes::CONTROL;
use crate::libraries::Cache;
use crate::report::CacheState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Rdma {
    Used,
    Unused,
    Unknown,
}

/// The report's keys about the stack. All are empty if none was tested.
#[derive(Default, Serialize)]
pub struct Verdicts<'a> {
    rdma: Option<Rdma>,
    cache: Option<CacheState>,
    release_routes: Vec<RouteVerdict<'a>>,
    bandwidth: Option<Bandwidth>,
    cure: Option<Cure<'a>>,
}

#[derive(Serialize)]
struct RouteVerdict<'a> {
    #[serde(flatten)]
    result: &'a RouteResult,
    stale: Option<bool>,
}

/// In bytes per second.
#[derive(Serialize)]
pub struct Bandwidth {
    pub cache_on: Option<u64>,
    pub cache_off: Option<u64>,
}

#[derive(Serialize)]
pub struct Cure<'a> {
    pub settings: &'a [String],
    /// Whether each route that had done harm then gave right data; `None` if that is not known.
    pub works: Option<bool>,
}

impl SeenCache {
    /// The cache as the table of versions describes it.
    pub fn known(&self) -> Cache {
        Cache::of(self.family, &self.version)
    }
}

impl Stack {
    pub fn verdicts(&self) -> Verdicts<'_> {
        let verdict = |result| RouteVerdict { result, stale: self.is_stale(result) };
        Verdicts {
            rdma: Some(self.rdma()),
            cache: self.cache_state(),
            release_routes: self.as_configured.routes.iter().map(verdict).collect(),
            bandwidth: Some(self.bandwidth()),
            cure: self.cure(),
        }
    }

    /// On one host, a stack may register a buffer and still move it through shared memory.
    pub(super) fn rdma(&self) -> Rdma {
        let is_corrupt = |result: &RouteResult| result.worst() == Outcome::Corrupt;
        if self.has_sound_control() && self.as_configured.releases().any(is_corrupt) {
            return Rdma::Used;
        }
        let Some(network) = &self.network else { return Rdma::Unknown };
        match network.buffer_registered || network.slingshot {
            false => Rdma::Unused,
            true if network.work_request_seen || self.spans_hosts() => Rdma::Used,
            true => Rdma::Unknown,
        }
    }

    pub(super) fn spans_hosts(&self) -> bool {
        self.job.hosts.first() != self.job.hosts.last()
    }

    pub(super) fn has_sound_control(&self) -> bool {
        self.as_configured.outcome(CONTROL) == Outcome::Ok
    }

    pub fn proves_anything(&self) -> bool {
        self.as_configured.releases().any(|result| self.is_stale(result).is_some())
    }

    /// `None` unless wrong data was seen, or right data means something.
    pub(super) fn is_stale(&self, result: &RouteResult) -> Option<bool> {
        match result.worst() {
            _ if !self.has_sound_control() => None,
            Outcome::Corrupt => Some(true),
            Outcome::Ok if self.rdma() == Rdma::Used => Some(false),
            _ => None,
        }
    }

    pub(super) fn caches(&self) -> &[SeenCache] {
        self.network.as_ref().map_or(&[], |network| &network.caches)
    }

    pub(super) fn cache_state(&self) -> Option<CacheState> {
        let is_on = self.network.as_ref()?.caches.iter().map(|cache| cache.on).max();
        Some(is_on.map_or(CacheState::None, |on| if on { CacheState::On } else { CacheState::Off }))
    }

    pub(super) fn bandwidth(&self) -> Bandwidth {
        let configured = self.as_configured.bytes_per_second;
        // Settings that left a route stale did not turn the cache off.
        let off = self.with_cache_off.as_ref().filter(|_| self.cure_works() != Some(false));
        let (cache_on, cache_off) = match self.cache_state() {
            _ if self.rdma() != Rdma::Used => (None, None),
            Some(CacheState::On) => (configured, off.and_then(|it| it.bytes_per_second)),
            Some(CacheState::Off) => {
                (self.with_cache_on.as_ref().and_then(|it| it.bytes_per_second), configured)
            }
            _ => (None, None),
        };
        Bandwidth { cache_on, cache_off }
    }

    /// `None` if no route needs a cure, or no cure is known.
    pub(super) fn cure(&self) -> Option<Cure<'_>> {
        self.as_configured.releases().find(|result| result.worst().is_harm())?;
        Some(Cure { settings: &self.with_cache_off.as_ref()?.settings, works: self.cure_works() })
    }

    fn cure_works(&self) -> Option<bool> {
        let trial = self.with_cache_off.as_ref()?;
        let harmed = self.as_configured.routes_where(Outcome::is_harm);
        match harmed.into_iter().chain([CONTROL]).map(|route| trial.outcome(route)).max()? {
            Outcome::Untested => None,
            worst => Some(worst == Outcome::Ok),
        }
    }
}

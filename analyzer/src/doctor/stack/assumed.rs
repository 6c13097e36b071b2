//! Turns a measured stack into the cache that `--as` assumes.

use anyhow::{Result, ensure};
use pinwatch_trace::Route;

use super::facts::{Outcome, Stack};
use super::routes::{CUDA, ROUTES};
use crate::libraries::cures::Cure;
use crate::libraries::{Cache, Family, Harm, Measured};
use crate::report::CacheState;

impl Stack {
    /// `source` names the profile.
    pub fn as_cache(&self, source: &str) -> Result<Cache> {
        ensure!(self.proves_anything(), "{}", self.why_unproved());
        let seen = self.caches().iter().max_by_key(|cache| cache.on);
        // With no cache to name, the one that copies least misses no transfer.
        let known = seen.map_or(Cache::of(Family::Ucx, ""), |cache| cache.known());
        let name = if seen.is_some() { &known.title } else { &self.job.mpi };
        let is_harmless = self.as_configured.routes_where(Outcome::is_harm).is_empty();
        let is_off = is_harmless && self.cache_state() == Some(CacheState::Off);

        let kinds = ROUTES.iter().filter_map(|route| route.traced_as);
        let settings = self.cure().filter(|cure| cure.works != Some(false)).map(|it| it.settings);
        let measured = Measured {
            is_off,
            routes: kinds.filter_map(|kind| Some((kind, self.harm_of_kind(kind)?))).collect(),
            cuda_free_host: harm([self.as_configured.outcome(CUDA)]),
            cure: Cure {
                settings: settings.unwrap_or_default().to_vec(),
                advice: format!("with no rebuild: {}", self.cure_advice()),
            },
        };
        let title = format!("{name} ({}profile {source})", if is_off { "cache off, " } else { "" });
        Ok(Cache { title, measured: Some(measured), ..known })
    }

    /// The routes that `--as` must judge without a measurement.
    pub fn unmeasured_routes(&self) -> Vec<&'static str> {
        let unmeasured = ROUTES.iter().filter(|route| match route.traced_as {
            Some(kind) => self.harm_of_kind(kind).is_none(),
            None => route.name == CUDA && self.as_configured.outcome(CUDA) == Outcome::Untested,
        });
        unmeasured.map(|route| route.name).collect()
    }

    /// A trace cannot tell the routes of one kind apart, so the worst decides.
    fn harm_of_kind(&self, kind: Route) -> Option<Harm> {
        let routes = ROUTES.iter().filter(|route| route.traced_as == Some(kind));
        harm(routes.map(|route| self.as_configured.outcome(route.name)))
    }
}

fn harm(outcomes: impl IntoIterator<Item = Outcome>) -> Option<Harm> {
    Some(match outcomes.into_iter().filter(|&outcome| outcome != Outcome::Untested).max()? {
        Outcome::Ok => Harm::None,
        Outcome::Corrupt => Harm::WrongData,
        _ => Harm::Breakdown,
    })
}

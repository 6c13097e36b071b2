//! What is known of each stack's registration cache, for what a trace cannot show.

use pinwatch_trace::Release;
use pinwatch_trace::Route::{self, Detach, Discard, Heap, Overlay, Remap, Unmap};
use serde::{Deserialize, Serialize};

use super::cures::Cure;

const KIB: u64 = 1024;

/// Whose cache it is, which decides the settings that control it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    OpenMpi,
    Ucx,
    Libfabric,
    Mvapich2,
}

impl Family {
    pub fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => "Open MPI",
            Self::Ucx => "UCX",
            Self::Libfabric => "libfabric",
            Self::Mvapich2 => "MVAPICH2",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub title: String,
    pub family: Family,
    /// The major and minor version, if one is meant.
    pub version: Option<(u32, u32)>,
    /// The routes of release that the hooks of that version hear.
    pub hears: Vec<Route>,
    /// What `doctor` found, which overrules the version.
    pub measured: Option<Measured>,
}

#[derive(Clone, Debug)]
pub struct Measured {
    pub is_off: bool,
    pub routes: Vec<(Route, Harm)>,
    pub cuda_free_host: Option<Harm>,
    pub cure: Cure,
}

/// The outcome of a transfer after a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    None,
    WrongData,
    /// A hang or a crash.
    Breakdown,
}

impl Measured {
    fn after(&self, route: Route, by_driver: bool) -> Option<Harm> {
        // Drivers release pages in different ways, so the result for `cudaFreeHost` is preferred.
        // Where the driver unmaps, as for large blocks and on a reset, the route's result counts.
        let is_drivers_way = by_driver && matches!(route, Overlay | Route::Unseen);
        self.cuda_free_host.filter(|_| is_drivers_way).or_else(|| self.by_route(route))
    }

    fn by_route(&self, route: Route) -> Option<Harm> {
        self.routes.iter().find(|&&(measured, _)| measured == route).map(|&(_, harm)| harm)
    }

    /// A cache that survives a raw system call is notified by the kernel, so it hears every route.
    fn needs_no_hooks(&self) -> bool {
        self.is_off || self.by_route(Route::Unseen) == Some(Harm::None)
    }
}

const INTERPOSED: &[Route] = &[Unmap, Heap];
const PATCHED: &[Route] = &[Unmap, Heap, Discard, Remap, Detach];
const PATCHED_WITH_MMAP: &[Route] = &[Unmap, Heap, Discard, Remap, Detach, Overlay];

/// The names that `--as` takes.
const KNOWN: [(&str, Family, &str); 7] = [
    ("openmpi-1.6", Family::OpenMpi, "1.6"),
    ("openmpi-4.0.1", Family::OpenMpi, "4.0.1"),
    ("openmpi-4.1", Family::OpenMpi, "4.1"),
    ("openmpi-5", Family::OpenMpi, "5"),
    ("mvapich2", Family::Mvapich2, ""),
    ("ucx", Family::Ucx, ""),
    ("libfabric", Family::Libfabric, ""),
];

impl Cache {
    pub fn names() -> impl Iterator<Item = &'static str> {
        KNOWN.iter().map(|&(name, ..)| name)
    }

    pub fn named(name: &str) -> Option<Self> {
        let known = KNOWN.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name));
        known.map(|&(_, family, version)| Self::of(family, version))
    }

    /// An empty `version` stands for a current one.
    pub fn of(family: Family, version: &str) -> Self {
        let mut numbers =
            version.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
        let [major, minor, patch] = [(); 3].map(|()| numbers.next().flatten());
        let release = major.map(|major| (major, minor.unwrap_or(0), patch.unwrap_or(0)));
        let hears = match (family, release) {
            (Family::Mvapich2, _) | (Family::OpenMpi, Some((..2, _, _))) => INTERPOSED,
            (Family::OpenMpi, Some((2, _, _) | (3, _, ..5) | (4, 0, ..2))) => PATCHED,
            _ => PATCHED_WITH_MMAP,
        };
        Self {
            title: format!("{} {version}", family.name()).trim_end().to_owned(),
            family,
            version: release.map(|(major, minor, _)| (major, minor)),
            hears: hears.to_vec(),
            measured: None,
        }
    }

    /// Whether a transfer after such a release would move the right pages.
    pub fn hears_release(&self, route: Route, by_driver: bool) -> bool {
        let is_known = self.hears.contains(&route);
        self.measured.as_ref().map_or(is_known, |measured| match measured.after(route, by_driver) {
            Some(harm) => harm == Harm::None,
            None if route == Route::File => measured.is_off,
            None => is_known || measured.needs_no_hooks(),
        })
    }

    /// The grounds for assuming that this cache misses `release`.
    pub fn why_missed(&self, release: Release) -> &'static str {
        match self
            .measured
            .as_ref()
            .map(|measured| measured.after(release.route, release.by_driver))
        {
            None => "what its hooks are known to hear",
            Some(None) => {
                "what the hooks of that version hear, since doctor did not measure this route"
            }
            Some(Some(Harm::Breakdown)) => {
                "doctor's test of such a release there, which hung or crashed"
            }
            Some(Some(_)) => "doctor's test of such a release there, which gave wrong data",
        }
    }

    /// Messages up to this size are copied, and so use no registration of their buffer.
    pub fn copy_threshold(&self) -> u64 {
        match self.family {
            Family::OpenMpi | Family::Mvapich2 => 12 * KIB,
            // UCX works its threshold out for each adapter, and it is seldom below this.
            Family::Ucx => 8 * KIB,
            Family::Libfabric => 16 * KIB,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_mpi_hears_an_overlay_from_the_releases_that_added_the_hook() {
        let hears = |version| Cache::of(Family::OpenMpi, version).hears.contains(&Overlay);
        assert_eq!(["1.10.7", "2.1.6", "3.0.4", "3.1.4", "4.0.1"].map(hears), [false; 5]);
        assert_eq!(["3.0.5", "3.1.5", "4.0.2", "4.1", "5.0.11rc1", ""].map(hears), [true; 6]);
    }
}

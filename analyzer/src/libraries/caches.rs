//! What is known of each stack's registration cache, for what a trace cannot show.

use pinwatch_trace::Route::{
    self, Detach, Discard, DiscardLocked, Heap, Overlay, Remap, RemapOver, Unmap, Unseen,
};
use pinwatch_trace::{Release, UNFOLLOWED_BYTES};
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

/// libfabric's providers differ in what they copy, and in whose cache they use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Verbs,
    Efa,
    /// Slingshot's.
    Cxi,
    Psm3,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub title: String,
    pub family: Family,
    /// For libfabric, if it is known.
    pub provider: Option<Provider>,
    /// The other caches that a transfer may pass through, each with its own setting.
    pub others: Vec<Cache>,
    /// Whether it hooks CUDA's frees too, however the driver then releases the pages.
    pub hooks_cuda: bool,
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
        let is_drivers_way = by_driver && matches!(route, Overlay | Unseen);
        self.cuda_free_host.filter(|_| is_drivers_way).or_else(|| self.by_route(route))
    }

    fn by_route(&self, route: Route) -> Option<Harm> {
        self.routes.iter().find(|&&(measured, _)| measured == route).map(|&(_, harm)| harm)
    }

    /// A cache that survives a raw system call is notified by the kernel, so it hears every route.
    fn needs_no_hooks(&self) -> bool {
        self.is_off || self.by_route(Unseen) == Some(Harm::None)
    }
}

const INTERPOSED: &[Route] = &[Unmap, Heap];
const PATCHED: &[Route] = &[Unmap, Heap, Discard, Remap, Detach];
const PATCHED_WITH_MMAP: &[Route] = &[Unmap, Heap, Discard, Remap, Detach, Overlay];

/// All that the kernel reports.
const MONITORED: &[Route] =
    &[Unmap, Heap, Discard, Remap, Detach, Overlay, RemapOver, DiscardLocked, Unseen];

/// The names that `--as` takes. After a `+` comes the transport.
const NAMES: [&str; 14] = [
    "openmpi-1.6",
    "openmpi-4.0.1",
    "openmpi-4.1",
    "openmpi-5",
    "mvapich2",
    "ucx",
    "libfabric",
    "openmpi-4.1+ucx",
    "openmpi-4.1+libfabric",
    "openmpi-5+ucx",
    "openmpi-5+libfabric",
    "libfabric+verbs",
    "libfabric+efa",
    "libfabric+cxi",
];

impl Cache {
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.into_iter()
    }

    pub fn named(name: &str) -> Option<Self> {
        let name = NAMES.iter().find(|known| known.eq_ignore_ascii_case(name))?;
        let (stack, transport) = name.split_once('+').unwrap_or((name, ""));
        let open_mpi = stack.strip_prefix("openmpi-").map(|it| Self::of(Family::OpenMpi, it));
        let (ucx, libfabric) = (
            Self { hooks_cuda: true, ..Self::of(Family::Ucx, "") },
            Self::of(Family::Libfabric, ""),
        );
        Some(match (open_mpi, stack, transport) {
            // It has no verbs transport of its own, so any of these may keep the registration.
            (Some(own), "openmpi-5", "") => Self { others: vec![ucx, libfabric], ..own },
            (Some(own), _, "") => own,
            (Some(own), _, transport) => {
                let layer = if transport == "ucx" { ucx } else { libfabric };
                Self {
                    title: format!("{} over {}", own.title, layer.title),
                    others: vec![own],
                    ..layer
                }
            }
            (None, "mvapich2", _) => Self::of(Family::Mvapich2, ""),
            (None, "ucx", _) => ucx,
            (None, _, "") => libfabric,
            (None, _, transport) => Self {
                title: format!("libfabric's {transport} provider"),
                provider: Some(match transport {
                    "verbs" => Provider::Verbs,
                    "efa" => Provider::Efa,
                    _ => Provider::Cxi,
                }),
                ..libfabric
            },
        })
    }

    pub fn with_kernel_monitor(self) -> Self {
        Self { hears: MONITORED.to_vec(), ..self }
    }

    pub fn has_kernel_monitor(&self) -> bool {
        self.hears.contains(&Unseen)
    }

    /// An empty `version` stands for a current one.
    pub fn of(family: Family, version: &str) -> Self {
        let mut numbers =
            version.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().ok());
        let [major, minor, patch] = [(); 3].map(|()| numbers.next().flatten());
        let release = major.map(|major| (major, minor.unwrap_or(0), patch.unwrap_or(0)));
        let hears = match (family, release) {
            (Family::Mvapich2, _) | (Family::OpenMpi, Some((..2, _, _))) => INTERPOSED,
            (Family::OpenMpi, Some((2, 1, ..2))) => &[Unmap, Heap, Remap, Detach],
            (Family::OpenMpi, Some((2, _, _) | (3, _, ..5) | (4, 0, ..2))) => PATCHED,
            _ => PATCHED_WITH_MMAP,
        };
        Self {
            title: format!("{} {version}", family.name()).trim_end().to_owned(),
            family,
            provider: None,
            others: Vec::new(),
            hooks_cuda: false,
            version: release.map(|(major, minor, _)| (major, minor)),
            hears: hears.to_vec(),
            measured: None,
        }
    }

    /// Whether a transfer after such a release would move the right pages.
    pub fn hears_release(&self, route: Route, by_driver: bool) -> bool {
        let is_known = self.hears.contains(&route) || by_driver && self.hooks_cuda;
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
            None => "the calls that its memory hooks are known to intercept",
            Some(None) => {
                "the calls that this version is known to intercept, since doctor did not measure \
                 this kind of release"
            }
            Some(Some(Harm::Breakdown)) => {
                "doctor's test of such a release there, which hung or crashed"
            }
            Some(Some(_)) => "doctor's test of such a release there, which gave wrong data",
        }
    }

    /// Messages up to this size are copied, and so use no registration of their buffer.
    pub fn copy_threshold(&self) -> u64 {
        let own = match (self.family, self.provider) {
            (Family::OpenMpi | Family::Mvapich2, _) => 12 * KIB,
            // UCX works its threshold out for each adapter: about 2 KiB on mlx5, and at times less.
            // Slingshot's provider maps every receive, and every send over 192 bytes.
            (Family::Ucx, _) | (_, Some(Provider::Cxi)) => UNFOLLOWED_BYTES,
            (_, Some(Provider::Verbs)) => 128 * KIB,
            (Family::Libfabric, _) => 16 * KIB,
        };
        self.others.iter().map(Self::copy_threshold).fold(own, u64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_transport_has_its_own_copy_threshold() {
        let threshold = |name| Cache::named(name).unwrap().copy_threshold() / KIB;
        let names =
            ["openmpi-4.1", "openmpi-5", "openmpi-5+ucx", "libfabric+verbs", "libfabric+cxi"];
        assert_eq!(names.map(threshold), [12, 1, 1, 128, 1]);
    }

    #[test]
    fn open_mpi_2_1_hears_madvise_from_its_third_release() {
        let hears = |version| Cache::of(Family::OpenMpi, version).hears.contains(&Discard);
        assert_eq!(["2.1.0", "2.1.1", "2.1.2"].map(hears), [false, false, true]);
    }

    #[test]
    fn open_mpi_hears_an_overlay_from_the_releases_that_added_the_hook() {
        let hears = |version| Cache::of(Family::OpenMpi, version).hears.contains(&Overlay);
        assert_eq!(["1.10.7", "2.1.6", "3.0.4", "3.1.4", "4.0.1"].map(hears), [false; 5]);
        assert_eq!(["3.0.5", "3.1.5", "4.0.2", "4.1", "5.0.11rc1", ""].map(hears), [true; 6]);
    }
}

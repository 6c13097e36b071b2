//! What is known of each stack's registration cache, for what a trace cannot show.

use pinwatch_trace::Release;
use pinwatch_trace::Route::{self, Detach, Discard, Heap, Overlay, Remap, Unmap};

const KIB: u64 = 1024;

/// Whose cache it is, which decides the settings that control it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Ucx,
    Libfabric,
    Mvapich2,
}

#[derive(Clone, Debug)]
pub struct Cache {
    pub title: String,
    pub family: Family,
    /// The major and minor version, if one is meant.
    pub version: Option<(u32, u32)>,
    /// The routes of release that its hooks hear.
    pub hears: Vec<Route>,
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
        let name = match family {
            Family::OpenMpi => "Open MPI",
            Family::Ucx => "UCX",
            Family::Libfabric => "libfabric",
            Family::Mvapich2 => "MVAPICH2",
        };
        Self {
            title: format!("{name} {version}").trim_end().to_owned(),
            family,
            version: release.map(|(major, minor, _)| (major, minor)),
            hears: hears.to_vec(),
        }
    }

    pub fn hears_release(&self, release: Release) -> bool {
        self.hears.contains(&release.route)
    }

    /// Why it is taken to hear or miss `release`.
    pub fn grounds(&self, _release: Release) -> String {
        "what its hooks are known to hear".into()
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

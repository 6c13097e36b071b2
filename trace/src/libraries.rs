//! Recognizes communication libraries by their file names, for the tracer and the analyzer alike.
//!
//! ```
//! use pinwatch_trace::libraries::{self, CacheOwner};
//!
//! let library = libraries::find(b"/usr/lib/libucs.so.0").unwrap();
//! assert_eq!(library.cache, Some(CacheOwner::Ucx));
//! assert!(libraries::find(b"/home/me/libmpisolver.so").is_none());
//! ```

use CacheOwner::{Libfabric, OpenMpi, Ucx};
use Name::{Contains, Is, StartsWith};

/// What is known of one library, or of one family of plugins.
#[derive(Clone, Copy, Debug)]
pub struct Library {
    name: Name,
    /// It may register a program's buffer for MPI outside any MPI call, and has memory hooks
    /// through which such a registration can be ended.
    pub is_network_layer: bool,
    /// It may queue GPU copies for a transfer, so those copies are not the program's.
    pub copies_buffers: bool,
    /// The cache that keeps a network registration made through this library.
    pub cache: Option<CacheOwner>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CacheOwner {
    OpenMpi,
    Ucx,
    Libfabric,
}

#[derive(Clone, Copy, Debug)]
enum Name {
    /// A version may follow a dot or a hyphen: wheels carry copies such as `libmpi-d0da41ae.so.40`.
    Is(&'static str),
    StartsWith(&'static str),
    Contains(&'static str),
}

/// The first row that matches counts.
static LIBRARIES: &[Library] = &[
    // Providers for libfabric and for verbs. They are first, as their names begin like others.
    row(Contains("-fi.so")).copying().cached_by(Libfabric),
    row(Contains("-rdmav")),
    // MPI, and its bindings and process managers.
    row(Is("libmpi")).copying().network_layer(),
    row(StartsWith("libmpi_")).copying(),
    row(StartsWith("libmpich")).copying(),
    row(StartsWith("libmpifort")),
    row(Is("libmpicxx")),
    row(Is("libmpigf")),
    row(Is("libmpl")),
    row(Is("libpmi")),
    row(Is("libpmi2")),
    row(Is("libpmix")),
    // The rest of Open MPI.
    row(Is("libopen-pal")).copying().network_layer(),
    row(Is("libopen-rte")),
    row(Is("libopen-orte")),
    row(StartsWith("libmca_")),
    row(StartsWith("mca_btl_")).copying().cached_by(OpenMpi),
    row(StartsWith("mca_mpool_")).copying().cached_by(OpenMpi),
    row(StartsWith("mca_rcache_")).copying().cached_by(OpenMpi),
    row(StartsWith("mca_")).copying(),
    // UCX.
    row(Is("libucp")).copying().cached_by(Ucx),
    row(Is("libuct")).copying().cached_by(Ucx),
    row(StartsWith("libuct_")).copying().cached_by(Ucx),
    row(Is("libucs")).copying().cached_by(Ucx).network_layer(),
    row(StartsWith("libucs_")).copying().cached_by(Ucx),
    row(Is("libucm")).copying(),
    row(StartsWith("libucm_")).copying(),
    row(StartsWith("libucx_")).copying(),
    // Other transports, and collectives.
    row(Is("libfabric")).copying().cached_by(Libfabric).network_layer(),
    row(StartsWith("libpsm")).copying(),
    row(StartsWith("libucc")).copying(),
    row(Is("libnccl")).copying(),
    row(Is("libhcoll")),
    // Adapters and kernel modules.
    row(Is("libibverbs")),
    row(Is("librdmacm")),
    row(Is("libmlx4")),
    row(Is("libmlx5")),
    row(Is("libefa")),
    row(Is("librxe")),
    row(Is("libcxi")),
    row(Is("libxpmem")),
    row(Is("libgdrapi")),
];

/// `None` unless `path` names a communication library. It does not allocate, so hooks may call it.
pub fn find(path: &[u8]) -> Option<&'static Library> {
    let file = path.rsplit(|&byte| byte == b'/').next().filter(|file| contains(file, ".so"))?;
    LIBRARIES.iter().find(|library| match library.name {
        Is(name) => matches!(file.strip_prefix(name.as_bytes()), Some([b'.' | b'-', ..])),
        StartsWith(start) => file.starts_with(start.as_bytes()),
        Contains(part) => contains(file, part),
    })
}

fn contains(file: &[u8], part: &str) -> bool {
    file.windows(part.len()).any(|window| window == part.as_bytes())
}

const fn row(name: Name) -> Library {
    Library { name, is_network_layer: false, copies_buffers: false, cache: None }
}

impl Library {
    const fn network_layer(self) -> Self {
        Self { is_network_layer: true, ..self }
    }

    const fn copying(self) -> Self {
        Self { copies_buffers: true, ..self }
    }

    const fn cached_by(self, owner: CacheOwner) -> Self {
        Self { cache: Some(owner), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn properties(file: &str) -> Option<(bool, bool, Option<CacheOwner>)> {
        let library = find(format!("/opt/libmpi.so.d/{file}").as_bytes())?;
        Some((library.is_network_layer, library.copies_buffers, library.cache))
    }

    #[test]
    fn a_library_is_known_under_any_version() {
        for file in ["libmpi.so", "libmpi.so.40.30.4", "libmpi-d0da41ae.so.40", "libopen-pal.so"] {
            assert_eq!(properties(file), Some((true, true, None)), "{file}");
        }
    }

    #[test]
    fn a_plugin_belongs_to_the_cache_that_loads_it() {
        assert_eq!(properties("mca_btl_openib.so"), Some((false, true, Some(OpenMpi))));
        assert_eq!(properties("mca_pml_ucx.so"), Some((false, true, None)));
        assert_eq!(properties("libuct_ib.so.0"), Some((false, true, Some(Ucx))));
        assert_eq!(properties("libefa-fi.so"), Some((false, true, Some(Libfabric))));
        assert_eq!(properties("libefa-rdmav34.so"), Some((false, false, None)));
    }

    #[test]
    fn a_similar_name_is_no_communication_library() {
        for file in ["libmpisolver.so", "libuchardet.so.0", "mca_tool", "libmpi", "app", ""] {
            assert_eq!(properties(file), None, "{file}");
        }
    }
}

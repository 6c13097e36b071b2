//! What one process ran on: its MPI library, its transport and its registration cache.

use pinwatch_trace::libraries::{self, CacheOwner};
use pinwatch_trace::{Catalog, Event, Hooks, Module, Record, facts};

use super::{Cache, Family, cures};
use crate::report::LeavePinned;

pub fn mpi_title(catalog: &Catalog) -> Option<String> {
    catalog.fact(facts::MPI_LIBRARY).map(title_of_library)
}

/// The library's name and version, from the many lines in which it describes itself.
pub fn title_of_library(text: &str) -> String {
    let first = text.lines().next().unwrap_or_default();
    let names = ["Open MPI", "MVAPICH2", "MVAPICH", "Intel(R) MPI", "CRAY MPICH", "MPICH"];
    let version = first
        .split([' ', '\t', ',', ':'])
        .map(|word| word.trim_start_matches('v'))
        .find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'));
    match (names.iter().find(|name| first.contains(*name)), version) {
        (Some(name), Some(version)) => format!("{} {version}", name.replace("(R)", "")),
        _ if first.trim().is_empty() => "an unnamed MPI library".to_owned(),
        _ => first.trim().chars().take(60).collect(),
    }
}

/// The cache that made a network registration; `None` if the program or another library did.
pub fn cache_behind(catalog: &Catalog, registration: &Record) -> Option<Cache> {
    let frames = catalog.stacks.get(&{ registration.site.stack }).map_or(&[][..], Vec::as_slice);
    let family = frames.iter().find_map(|it| family_of_module(catalog.modules.get(&it.module())?));
    let is_in_mpi = matches!(registration.event, Event::Registration(it) if it.mpi_call != 0);
    let family = family.or_else(|| is_in_mpi.then(|| own_family(catalog))?)?;
    Some(cache_of(catalog, family))
}

pub fn cache_of(catalog: &Catalog, family: Family) -> Cache {
    let title = mpi_title(catalog).unwrap_or_default();
    let version = match family {
        Family::Ucx => catalog.fact(facts::UCX_VERSION),
        Family::Libfabric => catalog.fact(facts::LIBFABRIC_VERSION),
        Family::OpenMpi | Family::Mvapich2 => title.rsplit(' ').next(),
    };
    Cache::of(family, version.unwrap_or_default())
}

fn family_of_module(module: &Module) -> Option<Family> {
    match libraries::find(&module.path)?.cache? {
        CacheOwner::OpenMpi => Some(Family::OpenMpi),
        CacheOwner::Ucx => Some(Family::Ucx),
        CacheOwner::Libfabric => Some(Family::Libfabric),
        _ => None,
    }
}

/// The family by the MPI library's description, for a network layer that is linked into it.
fn own_family(catalog: &Catalog) -> Option<Family> {
    let library = catalog.fact(facts::MPI_LIBRARY)?;
    let marks = [
        ("Open MPI", Family::OpenMpi),
        ("MVAPICH2", Family::Mvapich2),
        ("ch4:ucx", Family::Ucx),
        ("ch4:ofi", Family::Libfabric),
        ("Intel", Family::Libfabric),
    ];
    marks.iter().find(|(mark, _)| library.contains(mark)).map(|&(_, family)| family)
}

/// The hooks on which a cache relies, if the trace has all their notifications.
pub fn listened_hooks(catalog: &Catalog, family: Family) -> Option<Hooks> {
    let (hooks, fact) = match family {
        // Open MPI gives libfabric its own hooks, where it has any.
        Family::OpenMpi | Family::Libfabric => (Hooks::OpenMpi, facts::LISTENING_TO_OPEN_MPI),
        Family::Ucx => (Hooks::Ucx, facts::LISTENING_TO_UCX),
        Family::Mvapich2 => return None,
    };
    catalog.fact(fact).map(|_| hooks)
}

pub fn is_set_off(catalog: &Catalog, cache: &Cache) -> bool {
    if cache.family == Family::OpenMpi {
        return catalog.fact(facts::LEAVE_PINNED) != Some("1")
            && catalog.fact(facts::LEAVE_PINNED_PIPELINE).is_none();
    }
    let is_set = |setting: &String| {
        setting.split_once('=').is_some_and(|(name, value)| {
            let set = catalog.fact(&[facts::ENVIRONMENT, name].concat());
            set.is_some_and(|set| set.to_ascii_lowercase().starts_with(value))
        })
    };
    cures::turn_off(cache, None).settings.iter().all(is_set)
}

pub fn transport(catalog: &Catalog) -> Option<String> {
    let library = catalog.fact(facts::MPI_LIBRARY)?;
    let component = |framework| catalog.fact(&[facts::COMPONENTS, framework].concat());
    let layer = |family| cache_of(catalog, family).title;
    let name = match (component("pml"), component("mtl")) {
        (Some("ucx"), _) => layer(Family::Ucx),
        (Some("cm"), Some("ofi")) => layer(Family::Libfabric),
        (Some("cm"), Some(mtl)) => mtl.to_owned(),
        (Some(pml), _) => {
            format!("{pml} ({})", component("btl").unwrap_or("unknown").replace(',', ", "))
        }
        (None, _) => match own_family(catalog) {
            Some(family @ (Family::Ucx | Family::Libfabric)) => layer(family),
            _ => {
                let device = library.lines().find_map(|line| line.split_once("Device"));
                device.map_or("unknown", |(_, name)| name.trim_matches([':', ' ', '\t'])).to_owned()
            }
        },
    };
    let adapters: Vec<&str> = catalog.facts_under(facts::ADAPTER).map(|(name, _)| name).collect();
    Some(match (adapters.is_empty(), catalog.fact(facts::SLINGSHOT)) {
        (true, None) => format!("{name}, no RDMA"),
        (true, Some(_)) => format!("{name} on Slingshot"),
        (false, _) => format!("{name} on {}", adapters.join(", ")),
    })
}

pub fn leave_pinned(catalog: &Catalog) -> Option<LeavePinned> {
    let value = catalog.fact(facts::LEAVE_PINNED)?.parse().ok()?;
    let file = catalog.fact(facts::LEAVE_PINNED_FILE).unwrap_or("unknown");
    let source = match catalog.fact(facts::LEAVE_PINNED_SOURCE).unwrap_or("unknown") {
        "default" if value == 1 => "default -1, which a transport turned on".to_owned(),
        // `mpirun` passes its options on as variables.
        "environment" | "command line" => {
            "environment or command line (OMPI_MCA_mpi_leave_pinned or --mca)".to_owned()
        }
        source @ ("file" | "override file") => format!("{source} {file}"),
        source => source.to_owned(),
    };
    Some(LeavePinned { value, source })
}

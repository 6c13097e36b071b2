//! What one process ran on: its MPI library, its transport and its registration cache.

use pinwatch_trace::libraries::{self, CacheOwner};
use pinwatch_trace::{Catalog, Event, Hooks, Module, Record, facts};

use super::{Cache, Family, Provider, cures};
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
    let mut cache = cache_of(catalog, family);
    let modules = || frames.iter().filter_map(|it| catalog.modules.get(&it.module()));
    if modules().any(|it| String::from_utf8_lossy(&it.path).contains("psm3")) {
        cache.provider = Some(Provider::Psm3);
    }
    // Open MPI's `ofi` and `uct` transports keep its own cache on top of the layer's.
    let is_on_top = modules().any(|it| family_of_module(it) == Some(Family::OpenMpi))
        || component(catalog, "pml") == Some("ob1");
    if family != Family::OpenMpi && is_on_top {
        cache.others.push(cache_of(catalog, Family::OpenMpi));
    }
    Some(cache)
}

fn component<'c>(catalog: &'c Catalog, framework: &str) -> Option<&'c str> {
    catalog.fact(&[facts::COMPONENTS, framework].concat())
}

fn setting(catalog: &Catalog, name: &str) -> String {
    catalog.fact(&[facts::ENVIRONMENT, name].concat()).unwrap_or_default().to_ascii_lowercase()
}

fn has_slingshot_registrations(catalog: &Catalog) -> bool {
    catalog.fact(&[facts::ADAPTER, facts::CXI].concat()).is_some()
}

/// Whether MPI's messages may cross Slingshot although no registration with it was seen, as when
/// libcxi is linked statically.
pub fn is_slingshot_guessed(catalog: &Catalog) -> bool {
    let uses_libfabric = match component(catalog, "pml") {
        Some("ob1") => component(catalog, "btl").is_some_and(|it| it.contains("ofi")),
        Some(pml) => pml == "cm",
        None => own_family(catalog) != Some(Family::Ucx),
    };
    let size = catalog.fact(facts::WORLD_SIZE);
    let is_on_one_host =
        size == Some("1") || size.is_some() && size == catalog.fact(facts::LAUNCHER_LOCAL_SIZE);
    catalog.fact(facts::SLINGSHOT).is_some()
        && uses_libfabric
        && !is_on_one_host
        && !has_slingshot_registrations(catalog)
}

fn provider(catalog: &Catalog) -> Option<Provider> {
    let adapter = catalog.facts_under(facts::ADAPTER).next().map(|(name, _)| name);
    match adapter {
        _ if is_slingshot_guessed(catalog) || has_slingshot_registrations(catalog) => {
            Some(Provider::Cxi)
        }
        _ if setting(catalog, "FI_PROVIDER").starts_with("psm3") => Some(Provider::Psm3),
        Some(name) if name.starts_with("efa") || name.starts_with("rdmap") => Some(Provider::Efa),
        _ => adapter.map(|_| Provider::Verbs),
    }
}

/// The monitor that libfabric was told to use. Open MPI gives it its own hooks, where it has any.
fn libfabric_monitor(catalog: &Catalog) -> Option<String> {
    let own = catalog.fact(facts::LIBFABRIC_USERFAULTFD).map(|_| "userfaultfd".to_owned());
    let chosen = || setting(catalog, "FI_MR_CACHE_MONITOR");
    own.or_else(|| catalog.fact(facts::LISTENING_TO_OPEN_MPI).is_none().then(chosen))
}

pub fn cache_of(catalog: &Catalog, family: Family) -> Cache {
    let title = mpi_title(catalog).unwrap_or_default();
    let version = match family {
        Family::Ucx => catalog.fact(facts::UCX_VERSION),
        Family::Libfabric => catalog.fact(facts::LIBFABRIC_VERSION),
        Family::OpenMpi | Family::Mvapich2 => title.rsplit(' ').next(),
    };
    let cache = Cache::of(family, version.unwrap_or_default());
    if family != Family::Libfabric {
        return cache;
    }
    let cache = Cache { provider: provider(catalog), ..cache };
    match libfabric_monitor(catalog).as_deref() {
        Some("userfaultfd" | "kdreg2") => cache.with_kernel_monitor(),
        _ => cache,
    }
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
pub fn listened_hooks(catalog: &Catalog, cache: &Cache) -> Option<Hooks> {
    let (hooks, fact) = match cache.family {
        _ if cache.has_kernel_monitor() => return None,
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
    let is_set = |wanted: &&str| {
        wanted
            .split_once('=')
            .is_some_and(|(name, value)| setting(catalog, name).starts_with(value))
    };
    // With these, Slingshot's adapter follows the page tables.
    let is_on_demand = cache.provider == Some(Provider::Cxi)
        && ["FI_CXI_ATS", "FI_CXI_ODP"]
            .iter()
            .all(|name| setting(catalog, name).starts_with(['1', 't', 'y']));
    let has_no_monitor = cache.family == Family::Libfabric
        && libfabric_monitor(catalog).as_deref() == Some("disabled");
    is_on_demand || has_no_monitor || cures::off_settings(cache).iter().all(is_set)
}

/// Whether UCX was loaded, or is built into the MPI library.
pub fn has_ucx(catalog: &Catalog) -> bool {
    catalog.fact(facts::UCX_VERSION).is_some() || own_family(catalog) == Some(Family::Ucx)
}

pub fn has_pytorch(catalog: &Catalog) -> bool {
    catalog.modules.values().any(|it| String::from_utf8_lossy(&it.path).contains("/libtorch"))
}

pub fn transport(catalog: &Catalog) -> Option<String> {
    let library = catalog.fact(facts::MPI_LIBRARY)?;
    let component = |framework| component(catalog, framework);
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
    Some(match (adapters.is_empty(), is_slingshot_guessed(catalog)) {
        (true, false) => format!("{name}, no RDMA"),
        (true, true) => format!("{name} on Slingshot"),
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

#[cfg(test)]
mod tests {
    use pinwatch_trace::Route;

    use super::*;

    fn on_slingshot(more: &[(&str, &str)]) -> Catalog {
        let usual = [
            (facts::SLINGSHOT, ""),
            (facts::MPI_LIBRARY, "CRAY MPICH version 8.1"),
            (facts::WORLD_SIZE, "16"),
            (facts::LAUNCHER_LOCAL_SIZE, "8"),
        ];
        let all = usual.iter().chain(more).map(|&(key, value)| (key.into(), value.into()));
        Catalog { facts: all.collect(), ..Catalog::default() }
    }

    #[test]
    fn slingshot_counts_only_for_libfabric_across_hosts() {
        let others = [(facts::WORLD_SIZE, "8"), (facts::MPI_LIBRARY, "MPICH Device: ch4:ucx")];
        assert!(is_slingshot_guessed(&on_slingshot(&[])));
        assert_eq!(others.map(|fact| is_slingshot_guessed(&on_slingshot(&[fact]))), [false; 2]);
    }

    #[test]
    fn the_safe_settings_on_slingshot_are_known() {
        let is_safe = |settings: &[(&str, &str)]| {
            let catalog = on_slingshot(settings);
            let cache = cache_of(&catalog, Family::Libfabric);
            is_set_off(&catalog, &cache) || cache.hears_release(Route::Unseen, false)
        };
        let monitors = ["memhooks", "userfaultfd", "kdreg2", "disabled"];
        let with_each = monitors.map(|it| is_safe(&[("env.FI_MR_CACHE_MONITOR", it)]));
        assert_eq!(with_each, [false, true, true, true]);
        assert!(is_safe(&[("env.FI_CXI_ATS", "1"), ("env.FI_CXI_ODP", "1")]));
        assert!(!is_safe(&[("env.FI_CXI_ATS", "1")]));
    }

    #[test]
    fn on_slingshot_the_first_cure_is_a_kernel_monitor() {
        let cure = cures::turn_off(&cache_of(&on_slingshot(&[]), Family::Libfabric), None);
        assert_eq!(cure.settings, ["FI_MR_CACHE_MONITOR=userfaultfd"]);
    }
}

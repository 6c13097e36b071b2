//! The settings that turn each stack's registration cache off.

use std::fmt::Display;

use pinwatch_trace::{Catalog, facts};

use super::{Cache, Family, Provider};

#[derive(Clone, Debug)]
pub struct Cure {
    /// Each as `NAME=VALUE`.
    pub settings: Vec<String>,
    pub advice: String,
}

const KERNEL_MONITOR: &str = "FI_MR_CACHE_MONITOR=userfaultfd";

/// `observed` holds the facts of the run, if it really ran on that stack.
pub fn turn_off(cache: &Cache, observed: Option<&Catalog>) -> Cure {
    if let Some(measured) = &cache.measured {
        return measured.cure.clone();
    }
    let caches = || [cache].into_iter().chain(&cache.others);
    let mut settings: Vec<&str> = caches().flat_map(off_settings).copied().collect();
    let has_pipeline = observed.is_some_and(|it| it.fact(facts::LEAVE_PINNED_PIPELINE).is_some());
    if has_pipeline && caches().any(|it| it.family == Family::OpenMpi) {
        settings.push("OMPI_MCA_mpi_leave_pinned_pipeline=0");
    }
    let mut remarks: Vec<&str> = caches().filter_map(|it| obstacle(it, observed?)).collect();
    if caches().any(|it| it.family == Family::Ucx && it.version.is_none()) {
        remarks.push("before UCX 1.16, add UCX_IB_REG_METHODS=direct");
    }
    remarks.extend(untested(cache));
    let remarks = appended(&remarks);
    let advice = match cache.provider {
        Some(Provider::Cxi) => format!(
            "with no rebuild: set {KERNEL_MONITOR} for the job (or kdreg2, where it is installed), so \
             that the kernel tells the cache of releases. {} turns the cache off, but is reported to \
             corrupt transfers of device memory on Slingshot{remarks}",
            std::mem::replace(&mut settings, vec![KERNEL_MONITOR]).join(" ")
        ),
        _ => format!(
            "with no rebuild: set {} for the job, which turns {} off at some cost in \
             bandwidth{remarks}",
            settings.join(" "),
            if cache.others.is_empty() { "the cache" } else { "each cache in the path" }
        ),
    };
    Cure { advice, settings: settings.into_iter().map(String::from).collect() }
}

/// The settings that turn this one cache off.
pub fn off_settings(cache: &Cache) -> &'static [&'static str] {
    match (cache.family, cache.version) {
        (Family::OpenMpi, _) => &["OMPI_MCA_mpi_leave_pinned=0"],
        (Family::Ucx, Some((1, ..13))) => &["UCX_IB_REG_METHODS=direct"],
        (Family::Ucx, Some((1, ..16))) => &["UCX_RCACHE_ENABLE=n", "UCX_IB_REG_METHODS=direct"],
        (Family::Ucx, _) => &["UCX_RCACHE_ENABLE=n"],
        (Family::Libfabric, _) if cache.provider == Some(Provider::Psm3) => {
            &["PSM3_MR_CACHE_MODE=0"]
        }
        (Family::Libfabric, _) => &["FI_MR_CACHE_MAX_COUNT=0"],
        (Family::Mvapich2, _) => &["MV2_USE_LAZY_MEM_UNREGISTER=0"],
    }
}

/// The setting that stops an MPI library from keeping the IPC mappings of device memory. Open MPI
/// and UCX check that a block is still the same, and need none.
pub fn ipc_cache_off(mpi_title: &str) -> Option<&'static str> {
    // Before MPICH 4.2 the setting is a number, and a word makes `MPI_Init` fail.
    let (name, version) = mpi_title.split_once(' ')?;
    let first_with_words = match name {
        "MPICH" => [4, 2],
        "MVAPICH" => [4, 0],
        _ => return None,
    };
    let version =
        version.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse::<u32>().ok());
    Some(match version.ge(first_with_words) {
        true => "MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE=disabled",
        false => "MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE=0",
    })
}

/// `None` if the run was under the guard already.
pub fn guard(cache: &Cache, observed: Option<&Catalog>) -> Option<String> {
    let remarks = appended(untested(cache).as_slice());
    observed.is_none_or(|catalog| catalog.fact(facts::GUARDED).is_none()).then(|| {
        format!(
            "to keep the cache on: run the job under `pinwatch record --guard`, which tells the \
             cache about such releases{remarks}"
        )
    })
}

fn untested(cache: &Cache) -> Option<&'static str> {
    (!is_tested(cache) || !cache.others.is_empty())
        .then_some("this advice is untested on that stack")
}

pub fn appended(remarks: &[impl Display]) -> String {
    remarks.iter().map(|remark| format!("; {remark}")).collect()
}

/// What to do about a setting of that run which would override the cure.
pub fn obstacle(cache: &Cache, observed: &Catalog) -> Option<&'static str> {
    match observed.fact(facts::LEAVE_PINNED_SOURCE).filter(|_| cache.family == Family::OpenMpi)? {
        "environment" | "command line" => {
            Some("remove any `--mca mpi_leave_pinned` option, which would override it")
        }
        "override file" => Some(
            "the site's openmpi-mca-params-override.conf overrides it, so ask an administrator to \
             change that file",
        ),
        _ => None,
    }
}

/// The settings that undo [`turn_off`].
pub fn turn_on(cache: &Cache) -> Vec<String> {
    let settings: &[&str] = match (cache.family, cache.version) {
        (Family::OpenMpi, _) => &["OMPI_MCA_mpi_leave_pinned=1"],
        (Family::Ucx, Some((1, ..16))) => {
            &["UCX_RCACHE_ENABLE=try", "UCX_IB_REG_METHODS=rcache,odp,direct"]
        }
        (Family::Ucx, _) => &["UCX_RCACHE_ENABLE=try"],
        (Family::Libfabric, _) => &["FI_MR_CACHE_MAX_COUNT=1024"],
        (Family::Mvapich2, _) => &["MV2_USE_LAZY_MEM_UNREGISTER=1"],
    };
    settings.iter().map(|&setting| setting.into()).collect()
}

/// Whether the lab's tests apply this very advice to such a stack.
fn is_tested(cache: &Cache) -> bool {
    match (cache.family, cache.version) {
        (Family::OpenMpi, version) => version == Some((4, 1)),
        (Family::Ucx, version) => matches!(version, Some((1, 13..16))),
        (Family::Libfabric, _) => matches!(cache.provider, None | Some(Provider::Verbs)),
        (Family::Mvapich2, _) => false,
    }
}

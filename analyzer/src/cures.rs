//! The settings that turn each stack's registration cache off.

use pinwatch_trace::{Catalog, facts};

use crate::caches::{Cache, Family};

pub struct Cure {
    /// Each as `NAME=VALUE`.
    pub settings: Vec<String>,
    pub advice: String,
}

/// `observed` holds the facts of the run, if it really ran on that stack.
pub fn turn_off(cache: &Cache, observed: Option<&Catalog>) -> Cure {
    let fact = |key| observed.and_then(|catalog| catalog.fact(key));
    let mut settings = match (cache.family, cache.version) {
        (Family::OpenMpi, _) => vec!["OMPI_MCA_mpi_leave_pinned=0"],
        (Family::Ucx, Some((1, ..13))) => vec!["UCX_IB_REG_METHODS=direct"],
        (Family::Ucx, Some((1, ..16))) => vec!["UCX_RCACHE_ENABLE=n", "UCX_IB_REG_METHODS=direct"],
        (Family::Ucx, _) => vec!["UCX_RCACHE_ENABLE=n"],
        (Family::Libfabric, _) => vec!["FI_MR_CACHE_MAX_COUNT=0"],
        (Family::Mvapich2, _) => vec!["MV2_USE_LAZY_MEM_UNREGISTER=0"],
    };
    let mut remarks = Vec::new();
    if cache.family == Family::OpenMpi {
        if fact(facts::LEAVE_PINNED_PIPELINE).is_some() {
            settings.push("OMPI_MCA_mpi_leave_pinned_pipeline=0");
        }
        match fact(facts::LEAVE_PINNED_SOURCE) {
            Some("environment" | "command line") => {
                remarks.push("remove any `--mca mpi_leave_pinned` option, which would override it");
            }
            Some("override file") => {
                remarks.push("the site's openmpi-mca-params-override.conf overrides it, so have that changed");
            }
            _ => {}
        }
    }
    if cache.family == Family::Ucx && cache.version.is_none() {
        remarks.push("before UCX 1.16, add UCX_IB_REG_METHODS=direct");
    }
    if !is_tested(cache) || fact(facts::SLINGSHOT).is_some() {
        remarks.push("this advice is untested on that stack");
    }
    let remarks: String = remarks.iter().map(|remark| format!("; {remark}")).collect();
    Cure {
        advice: format!(
            "with no rebuild: set {} for the job, which turns the cache off at some cost in bandwidth{remarks}",
            settings.join(" ")
        ),
        settings: settings.into_iter().map(String::from).collect(),
    }
}

/// Whether the lab's tests apply this very setting to such a stack.
fn is_tested(cache: &Cache) -> bool {
    match (cache.family, cache.version) {
        (Family::OpenMpi, version) => version == Some((4, 1)),
        (Family::Ucx, version) => matches!(version, Some((1, 13..16))),
        (Family::Libfabric, _) => true,
        (Family::Mvapich2, _) => false,
    }
}

//! Reads this rank's own trace, which may lie on a disk that no other host sees.

use std::path::Path;

use anyhow::{Context, Result};
use pinwatch_trace::{Catalog, Channel, Event, Identity, Pinner, Record, facts};

use crate::doctor::stack::facts::{Network, SeenCache};
use crate::doctor::stack::routes::MESSAGE_BYTES;
use crate::input::{Selection, reading};
use crate::libraries::{Cache, Family, cures, setup};
use crate::model::{History, cache_state, network_cache};
use crate::report::CacheState;

pub fn network(directory: &Path) -> Result<Network> {
    let files = Selection::find(directory, true).map(|it| it.files).unwrap_or_default();
    let is_own = |identity: &Identity| identity.pid == std::process::id();
    let trace =
        files.iter().filter_map(|file| reading::whole(file).ok()).find(|it| is_own(&it.identity));
    let trace = trace.context("rank 0 left no trace in its temporary directory")?;
    let (catalog, history) = (&trace.catalog, History::of(&trace));

    let is_buffer = |record: &&Record| matches!(record.event, Event::Transfer(it) if it.channel == Channel::Network && it.largest_message >= MESSAGE_BYTES as u64);
    let buffers: Vec<_> = trace
        .records
        .iter()
        .filter(is_buffer)
        .map(|it| it.span.inner_pages(trace.page_size()))
        .collect();
    let on_buffers =
        || trace.records.iter().filter(|it| buffers.iter().any(|&buffer| it.span.overlaps(buffer)));
    Ok(Network {
        transport: setup::transport(catalog).unwrap_or("unknown".into()),
        buffer_registered: on_buffers()
            .any(|it| matches!(it.event, Event::Registration(it) if it.pinner == Pinner::Network)),
        work_request_seen: on_buffers().any(|it| matches!(it.event, Event::WorkRequest(_))),
        slingshot: catalog.fact(facts::SLINGSHOT).is_some(),
        caches: caches(catalog, &history),
        leave_pinned: setup::leave_pinned(catalog),
    })
}

fn caches(catalog: &Catalog, history: &History) -> Vec<SeenCache> {
    let mut caches: Vec<SeenCache> = Vec::new();
    for &(registration, outlasted) in &history.buffer_registrations {
        let Some(cache) = setup::cache_behind(catalog, registration) else { continue };
        match caches.iter_mut().find(|seen| seen.family == cache.family) {
            Some(seen) => seen.on |= outlasted,
            None => caches.push(describe(catalog, &cache, outlasted, true)),
        }
    }
    if caches.is_empty() {
        let is_on = cache_state(catalog, history) == CacheState::On;
        let cache = network_cache(catalog, history);
        caches.extend(cache.map(|cache| describe(catalog, &cache, is_on, false)));
    }
    caches
}

fn describe(catalog: &Catalog, cache: &Cache, on: bool, observed: bool) -> SeenCache {
    let settings = variables(cache.family).iter().filter_map(|name| {
        Some(format!("{name}={}", catalog.fact(&[facts::ENVIRONMENT, name].concat())?))
    });
    SeenCache {
        family: cache.family,
        version: cache.title.trim_start_matches(cache.family.name()).trim().to_owned(),
        on,
        observed,
        settings: settings.collect(),
        off_settings: cures::turn_off(cache, Some(catalog)).settings,
        obstacles: cures::obstacle(cache, catalog).into_iter().map(String::from).collect(),
    }
}

/// The variables that decide whether a cache runs. A profile holds no others, and so no secret.
fn variables(family: Family) -> &'static [&'static str] {
    match family {
        Family::OpenMpi => &["OMPI_MCA_mpi_leave_pinned", "OMPI_MCA_mpi_leave_pinned_pipeline"],
        Family::Ucx => {
            &["UCX_RCACHE_ENABLE", "UCX_IB_REG_METHODS", "UCX_MEM_EVENTS", "UCX_MEM_MMAP_HOOK_MODE"]
        }
        Family::Libfabric => &[
            "FI_MR_CACHE_MAX_COUNT",
            "FI_MR_CACHE_MAX_SIZE",
            "FI_MR_CACHE_MONITOR",
            "FI_EFA_MR_CACHE_ENABLE",
        ],
        Family::Mvapich2 => &["MV2_USE_LAZY_MEM_UNREGISTER"],
    }
}

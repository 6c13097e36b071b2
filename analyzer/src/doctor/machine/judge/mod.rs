//! Draws diagnoses from the facts. docs/topology.md lists each code with its threshold.

mod acs;
mod guest;
mod iommu;
mod links;
mod peers;
mod placement;
mod shared_link;
mod unknowns;
mod vulkan;

use std::fmt::Display;

use super::facts::Machine;
use super::tree::Tree;
use crate::doctor::Diagnosis;
use crate::doctor::diagnosis::diagnosis;
use crate::report::words::list_at_most;

type Check = fn(&Machine, &Tree) -> Option<Diagnosis>;

/// Each gives one diagnosis, however many GPUs it concerns.
const CHECKS: &[Check] = &[
    peers::corrupt,
    peers::unfinished,
    shared_link::upstream,
    peers::slow,
    peers::slow_nvlink,
    peers::no_access,
    peers::no_gain,
    acs::redirect,
    acs::unknown,
    guest::emulated_ports,
    guest::latency,
    iommu::translation,
    iommu::small_pages,
    links::degraded,
    links::narrow_at_rest,
    links::slow_host_copies,
    placement::far_from_adapters,
    vulkan::no_group,
    vulkan::unknown,
    unknowns::no_gpu,
    unknowns::pci,
    unknowns::iommu,
    unknowns::nvml,
    unknowns::transfers,
];

pub fn diagnose(machine: &Machine) -> Vec<Diagnosis> {
    let tree = Tree::of(machine);
    CHECKS.iter().filter_map(|check| check(machine, &tree)).collect()
}

/// The first few cases, or None if there is none.
fn listed(cases: impl IntoIterator<Item = impl Display>) -> Option<String> {
    Some(list_at_most(4, cases)).filter(|list| !list.is_empty())
}

//! GPUs that are passed through to a virtual machine.

use std::collections::BTreeSet;

use super::{diagnosis, listed, peers};
use crate::doctor::machine::facts::Machine;
use crate::doctor::machine::pair::Pair;
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};

/// Pairs on one socket of a sound host take up to 6.5 µs, and those in its guests 13.5 or more.
const MOST_LATENCY_US: f64 = 10.0;

/// Nearly every q35 guest has such ports, so they are not blamed where copies are fast.
pub fn emulated_ports(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let models_of = |pair: &Pair| {
        let paths = pair.gpus().map(|gpu| tree.path(gpu.address));
        paths.into_iter().flatten().filter_map(|port| port.emulated.as_deref())
    };
    let behind = machine.pairs().filter(|it| it.nvlinks() == 0 && models_of(it).next().is_some());
    let (slow, rest): (Vec<_>, Vec<_>) = behind.partition(|&it| peers::slow_rate(it).is_some());
    let unmeasured: Vec<_> = rest.into_iter().filter(|pair| pair.rate().is_none()).collect();
    let (pairs, severity, finding, fix) = match slow.is_empty() {
        false => (
            slow,
            Severity::Advice,
            "Their copies are slow. Such a drop has been measured behind emulated ports before, \
             but its cause is not established",
            "attach the GPUs to the guest's root bus, and measure again",
        ),
        true => (
            unmeasured,
            Severity::Unknown,
            "Copies have been slow behind such ports, and these were not measured",
            "run pinwatch doctor in the guest while the GPUs are idle",
        ),
    };
    let models: BTreeSet<_> = pairs.iter().flat_map(models_of).collect();
    let message =
        format!("emulated ports ({}) lie between {}. {finding}", listed(models)?, listed(&pairs)?);
    Some(diagnosis("emulated-ports", severity, &message, &[fix]))
}

pub fn latency(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let pairs = machine.pairs().filter(|pair| pair.nvlinks() == 0 && !pair.spans_sockets());
    let best =
        pairs.filter_map(|pair| pair.lowest(&machine.peers_on.latency_us)).reduce(f64::min)?;
    if !machine.is_guest() || best <= MOST_LATENCY_US {
        return None;
    }
    let message = format!(
        "even this guest's closest GPUs take {best:.1} µs for a small copy. Page walks in the \
         host's IOMMU add latency, but a guest cannot see the size of the pages behind it"
    );
    let fix = "back the guest with 1 GiB huge pages if the host's IOMMU supports them: \
               pinwatch doctor shows that on the host";
    Some(diagnosis("guest-peer-latency", Severity::Advice, &message, &[fix]))
}

//! Access Control Services on the switches that devices share.
//!
//! ACS at a root port diverts nothing that would have stayed below it, and a guest's ports are not
//! those that carry the traffic. Neither is judged.

use std::collections::BTreeSet;

use super::{diagnosis, listed, shared_link};
use crate::doctor::machine::address::Address;
use crate::doctor::machine::facts::{Acs, Machine, PciDevice};
use crate::doctor::machine::pair::Pair;
use crate::doctor::machine::tree::{Tree, switch_ports_between};
use crate::doctor::{Diagnosis, Severity};

#[derive(Default)]
struct Crossings {
    routes: Vec<String>,
    ports: BTreeSet<Address>,
    /// Whether a pair of GPUs is among the routes, and was not measured to be unharmed.
    is_costly: bool,
}

pub fn ports_of<'a>(tree: &Tree<'a>, pair: Pair) -> Vec<&'a PciDevice> {
    let [a, b] = pair.gpus().map(|gpu| tree.path(gpu.address));
    switch_ports_between(&a, &b)
}

/// The routes between two GPUs, or a GPU and an adapter, that cross a port in the given state.
fn crossings(machine: &Machine, tree: &Tree, state: Option<Acs>) -> Crossings {
    let mut found = Crossings::default();
    if machine.is_guest() {
        return found;
    }
    let mut add = |route: &dyn Fn() -> String, ports: Vec<&PciDevice>, is_costly: bool| {
        let mut ports = ports.into_iter().filter(|port| port.acs == state).peekable();
        if ports.peek().is_some() {
            found.routes.push(route());
            found.ports.extend(ports.filter_map(|port| port.address));
            found.is_costly |= is_costly;
        }
    };
    for pair in machine.pairs().filter(|it| it.nvlinks() == 0 && it.are_peers() != Some(false)) {
        let is_costly = shared_link::shares_a_link(machine, pair) != Some(false);
        add(&|| pair.to_string(), ports_of(tree, pair), is_costly);
    }
    for adapter in machine.adapters.iter().filter(|adapter| adapter.carries_rdma()) {
        let path = tree.path(adapter.address);
        for (number, gpu) in machine.gpus.iter().enumerate() {
            let ports = switch_ports_between(&tree.path(gpu.address), &path);
            add(&|| format!("GPU {number} and {}", adapter.label()), ports, false);
        }
    }
    found
}

pub fn redirect(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let Crossings { routes, ports, is_costly } = crossings(machine, tree, Some(Acs::On));
    let message = format!(
        "ACS is on at {}, so traffic that could stay within a switch is sent up to the root \
         complex: {}. Linux turns ACS on with the IOMMU",
        listed(&ports)?,
        listed(routes)?
    );
    let advice = "unless guests or untrusted devices need the isolation, turn off the IOMMU and \
                  ACS in the firmware. With the IOMMU in pass-through mode, root can also turn \
                  ACS off until the next boot, by the commands that follow";
    let commands: Vec<_> =
        ports.iter().map(|port| format!("setpci -s {port} ECAP_ACS+6.w=0000")).collect();
    let fixes: Vec<_> = [advice].into_iter().chain(commands.iter().map(String::as_str)).collect();
    let severity = if is_costly { Severity::Problem } else { Severity::Advice };
    Some(diagnosis("acs-redirect", severity, &message, &fixes))
}

pub fn unknown(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let Crossings { routes, ports, .. } = crossings(machine, tree, None);
    let message = format!(
        "whether ACS is on at {} is unknown: reading extended configuration space needs root. \
         It matters to {}",
        listed(ports)?,
        listed(routes)?
    );
    Some(diagnosis("acs-unknown", Severity::Unknown, &message, &["run pinwatch doctor as root"]))
}

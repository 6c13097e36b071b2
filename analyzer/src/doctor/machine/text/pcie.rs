//! The branches of the PCIe tree that lead to a GPU or an adapter.

use std::collections::BTreeMap;

use super::{joined, unknown_because};
use crate::doctor::machine::facts::{Acs, Link, Machine, PciDevice};
use crate::doctor::machine::tree::Tree;

pub fn lines(machine: &Machine) -> Vec<String> {
    if machine.pci.is_empty() {
        return vec![unknown_because(&machine.failures.pci)];
    }
    let tree = Tree::of(machine);
    let gpus = machine.gpus.iter().enumerate().map(|(at, gpu)| (gpu.address, format!("GPU {at}")));
    let adapters = machine
        .adapters
        .iter()
        .map(|adapter| (adapter.address, adapter.name.clone().unwrap_or_else(|| "adapter".into())));
    // Keyed by the path from the root, which sorts each device below its parent.
    let mut lines = BTreeMap::new();
    for (address, name) in gpus.chain(adapters) {
        let mut key = Vec::new();
        for (height, device) in tree.path(address).into_iter().enumerate().rev() {
            let role = match height {
                0 => &name,
                _ if key.is_empty() => "root port",
                _ if height % 2 == 0 => "switch",
                _ => "switch port",
            };
            let line = "  ".repeat(key.len()) + &describe(device, role, height % 2 == 1);
            key.push(device.address);
            lines.entry(key.clone()).or_insert(line);
        }
    }
    lines.into_values().collect()
}

/// A link is shown at its lower end, and ACS at the ports that face downwards.
fn describe(device: &PciDevice, role: &str, faces_down: bool) -> String {
    let acs = match device.acs {
        Some(Acs::On) => "ACS on",
        Some(Acs::Off) => "ACS off",
        Some(Acs::Absent) => "no ACS",
        None => "ACS unknown",
    };
    let details = joined([
        Some(role.into()),
        device.emulated.as_ref().map(|model| format!("emulated ({model})")),
        if faces_down { Some(acs.into()) } else { link(&device.link) },
    ]);
    format!("{} {details}", device.address.map(String::from).unwrap_or_default())
}

/// As `x8 (of 16) at 2.5 GT/s (of 16)`.
pub fn link(link: &Link) -> Option<String> {
    let (lanes, speed) = link.lanes().zip(link.speed())?;
    let of = |now: f64, most: Option<f64>| match most {
        Some(most) if most > now => format!(" (of {most})"),
        _ => String::new(),
    };
    let most_lanes = of(lanes.into(), link.max_lanes().map(f64::from));
    Some(format!("x{lanes}{most_lanes} at {speed} GT/s{}", of(speed, link.max_speed())))
}

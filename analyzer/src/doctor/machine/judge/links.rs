//! PCIe links that run below what both their ends can do.
//!
//! An idle GPU trains its link down, and some cards their own switch's too. So a GPU's link is
//! judged by the reading taken under load, and a switch's by its width alone.

use std::collections::BTreeSet;

use super::{diagnosis, listed};
use crate::doctor::machine::facts::{Gpu, Link, Machine, PciDevice};
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};

/// Packet overhead leaves a sound link 75 to 90% of its raw rate.
const LEAST_SHARE_OF_LINK: f64 = 0.5;

/// The link between a device and the port above it, limited to what both can do.
fn link_of(ends: &[&PciDevice]) -> Option<Link> {
    let [PciDevice { link: own, .. }, PciDevice { link: port, .. }, ..] = ends else { return None };
    Some(Link {
        max_speed_gts: own.max_speed().zip(port.max_speed()).map(|(a, b)| a.min(b)),
        max_width: own.max_lanes().zip(port.max_lanes()).map(|(a, b)| a.min(b)),
        ..*own
    })
}

fn narrowed(link: &Link) -> Option<String> {
    let (lanes, most) = link.lanes().zip(link.max_lanes()).filter(|(lanes, most)| lanes < most)?;
    Some(format!("x{lanes} of x{most}"))
}

fn shortfall(link: &Link) -> Option<String> {
    let speeds = link.speed().zip(link.max_speed()).filter(|(speed, most)| speed < most);
    let slowed = speeds.map(|(speed, most)| format!("{speed} of {most} GT/s"));
    listed(narrowed(link).into_iter().chain(slowed))
}

pub fn degraded(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let gpus = machine.gpus.iter().enumerate();
    let mut cases: Vec<_> = gpus
        .filter_map(|(at, gpu)| {
            Some(format!("GPU {at} under load ({})", shortfall(&gpu.loaded_link)?))
        })
        .collect();
    // A guest's ports report whatever the hypervisor made up.
    if !machine.is_guest() {
        let adapters = machine.adapters.iter().filter(|adapter| adapter.carries_rdma());
        cases.extend(adapters.clone().filter_map(|adapter| {
            let link = link_of(&tree.path(adapter.address))?;
            Some(format!("{} ({})", adapter.label(), shortfall(&link)?))
        }));
        let ends = machine.gpus.iter().map(|it| it.address).chain(adapters.map(|it| it.address));
        let mut switches = BTreeSet::new();
        for path in ends.map(|address| tree.path(address)) {
            switches.extend(path.chunks(2).skip(1).filter_map(|ends| {
                Some(format!("the switch at {} ({})", ends[0].address?, narrowed(&link_of(ends)?)?))
            }));
        }
        cases.extend(switches);
    }
    let message = format!("a PCIe link runs below what both its ends can do: {}", listed(cases)?);
    let fix = "check the slot's settings in the firmware, then reseat the card and its riser";
    Some(diagnosis("degraded-link", Severity::Problem, &message, &[fix]))
}

pub fn narrow_at_rest(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let from_sysfs = |gpu: &Gpu| link_of(&tree.path(gpu.address)).filter(|_| !machine.is_guest());
    let gpus = machine.gpus.iter().enumerate().filter(|(_, it)| it.loaded_link.lanes().is_none());
    let cases = gpus.filter_map(|(number, gpu)| {
        let width = narrowed(&gpu.link).or_else(|| narrowed(&from_sysfs(gpu)?))?;
        Some(format!("GPU {number} ({width})"))
    });
    let message = format!(
        "a PCIe link is narrower than both its ends allow, which is a fault unless the GPU only \
         saves power: {}",
        listed(cases)?
    );
    let fix = "let pinwatch doctor measure this GPU: it then reads the link under load";
    Some(diagnosis("narrow-idle-link", Severity::Unknown, &message, &[fix]))
}

pub fn slow_host_copies(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let cases = machine.gpus.iter().enumerate().filter_map(|(number, gpu)| {
        let (speed, lanes) = gpu.loaded_link.speed().zip(gpu.loaded_link.lanes())?;
        let encoding = if speed < 8.0 { 8.0 / 10.0 } else { 128.0 / 130.0 };
        let raw = speed * encoding * f64::from(lanes) / 8.0;
        let rate = gpu.pinned.slower().filter(|&rate| rate < raw * LEAST_SHARE_OF_LINK)?;
        Some(format!("GPU {number} ({rate:.1} of {raw:.1} GB/s)"))
    });
    let message = format!(
        "copies of pinned memory get less than half of the GPU's PCIe link: {}",
        listed(cases)?
    );
    let fix = "look for a slower link above the GPU or other traffic on it, and measure again \
               from the GPU's own NUMA node";
    Some(diagnosis("slow-host-copy", Severity::Advice, &message, &[fix]))
}

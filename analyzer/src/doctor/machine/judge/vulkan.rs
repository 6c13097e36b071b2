//! Vulkan's device groups against CUDA's peers.
//!
//! Drivers seldom group GPUs that only PCIe joins, so only NVLink raises the question.

use super::{diagnosis, listed, peers};
use crate::doctor::machine::facts::Machine;
use crate::doctor::machine::pair::Pair;
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};

fn nvlink_peers(machine: &Machine, grouped: Option<bool>) -> impl Iterator<Item = Pair<'_>> {
    let peers = machine.pairs().filter(|it| it.nvlinks() > 0 && it.are_peers() == Some(true));
    peers.filter(move |pair| pair.share_vulkan_group() == grouped)
}

pub fn no_group(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let cases = nvlink_peers(machine, Some(false)).map(|pair| match pair.rate() {
        Some(rate) if peers::slow_rate(pair).is_none() => {
            format!("{pair} (the link works: CUDA copies at {rate:.1} GB/s)")
        }
        _ => pair.to_string(),
    });
    let message = format!(
        "Vulkan cannot use NVLink through a device group, since it puts CUDA's peers in separate \
         ones: {}",
        listed(cases)?
    );
    let fix = "in a Vulkan program, export the memory (VK_KHR_external_memory_fd), import it \
               into CUDA, and use a CUDA peer copy";
    Some(diagnosis("vulkan-no-device-group", Severity::Advice, &message, &[fix]))
}

pub fn unknown(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let pairs = listed(nvlink_peers(machine, None))?;
    let reason = match (&machine.vulkan_groups, &machine.failures.vulkan) {
        (Some(_), _) => "Vulkan does not list both",
        (None, Some(failure)) => failure,
        (None, None) => "the profile has no device groups",
    };
    let message = format!("whether Vulkan can use the NVLinks of {pairs} is unknown: {reason}");
    Some(diagnosis("vulkan-unknown", Severity::Unknown, &message, &[]))
}

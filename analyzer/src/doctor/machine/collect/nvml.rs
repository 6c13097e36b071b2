//! GPUs, their PCIe links and their NVLinks, from NVML.

use anyhow::{Result, anyhow};
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::child::step;
use super::number_of;
use crate::doctor::machine::address::Address;
use crate::doctor::machine::facts::{Gpu, Link, Machine};

/// More NVLinks than any GPU has. NVML returns an error for a link that does not exist.
const NVLINK_NUMBERS: u32 = 64;
const GENERATION_GTS: [f64; 7] = [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0];

struct Listed<'a> {
    number: usize,
    device: Device<'a>,
    /// The far end of each active NVLink, where NVML names it.
    nvlinks: Option<Vec<Option<Address>>>,
}

pub fn add(machine: &mut Machine) -> Result<()> {
    let nvml = Nvml::init().map_err(|error| match error {
        NvmlError::LibloadingError(_) => anyhow!("libnvidia-ml.so.1 cannot be loaded"),
        other => anyhow!("nvmlInit: {other}"),
    })?;
    machine.driver_version = nvml.sys_driver_version().ok();
    let mut outcome = Ok(());
    let mut all = Vec::new();
    for index in 0..nvml.device_count()? {
        step(machine, format!("describing device {index}"));
        match nvml.device_by_index(index) {
            Ok(device) => all.push(describe(machine, device)),
            Err(error) => outcome = outcome.and(Err(anyhow!("device {index}: {error}"))),
        }
    }
    step(machine, "following the NVLinks");
    for from in &all {
        for to in all.iter().filter(|to| to.number != from.number) {
            if let Some(count) = nvlinks_between(machine, from, to) {
                machine.nvlinks.set(from.number, to.number, count);
            }
        }
    }
    outcome
}

fn describe<'a>(machine: &mut Machine, device: Device<'a>) -> Listed<'a> {
    let seen = Gpu {
        address: device.pci_info().ok().and_then(|pci| pci.bus_id.parse().ok()),
        name: device.name().ok(),
        uuid: device.uuid().ok().map(|uuid| uuid.trim_start_matches("GPU-").into()),
        ..Gpu::default()
    };
    let number = number_of(machine, &seen, |gpu| gpu.uuid.is_some());
    let nvlinks = active_nvlinks(&device);
    let gpu = &mut machine.gpus[number];
    gpu.processes = device.running_compute_processes_count().ok();
    gpu.active_nvlinks = nvlinks.as_ref().map(|links| links.len() as u32);
    gpu.link = link(&device);
    Listed { number, device, nvlinks }
}

pub fn link(device: &Device) -> Link {
    let speed = |generation: u32| GENERATION_GTS.get(generation.checked_sub(1)? as usize).copied();
    Link {
        speed_gts: device.current_pcie_link_gen().ok().and_then(speed),
        width: device.current_pcie_link_width().ok(),
        max_speed_gts: device.max_pcie_link_gen().ok().and_then(speed),
        max_width: device.max_pcie_link_width().ok(),
    }
}

fn active_nvlinks(device: &Device) -> Option<Vec<Option<Address>>> {
    let mut ends = Vec::new();
    for link in (0..NVLINK_NUMBERS).map(|number| device.link_wrapper_for(number)) {
        match link.is_active() {
            Ok(true) => {
                ends.push(link.remote_pci_info().ok().and_then(|it| it.bus_id.parse().ok()))
            }
            Ok(false) | Err(NvmlError::NotSupported | NvmlError::InvalidArg) => {}
            Err(_) => return None,
        }
    }
    Some(ends)
}

fn nvlinks_between(machine: &Machine, from: &Listed, to: &Listed) -> Option<u32> {
    let ends = from.nvlinks.as_ref()?;
    let reaches = |end: &Option<Address>, gpu: &Gpu| end.is_some() && *end == gpu.address;
    let direct = ends.iter().filter(|end| reaches(end, &machine.gpus[to.number])).count();
    let elsewhere =
        ends.iter().filter(|end| !machine.gpus.iter().any(|it| reaches(end, it))).count();
    if direct > 0 || elsewhere == 0 {
        return Some(direct as u32);
    }
    // The other links end at a switch, or at a GPU that this container cannot see.
    let status = from.device.p2p_status(&to.device, P2pCapabilitiesIndex::NvLink).ok()?;
    Some(if status == P2pStatus::Ok { elsewhere as u32 } else { 0 })
}

//! Names what could not be judged, so that silence never stands for "sound".

use std::collections::BTreeMap;

use super::{diagnosis, listed};
use crate::doctor::machine::facts::Machine;
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};

const NOT_IN_PROFILE: &str = "the profile does not say";

fn unknown(code: &'static str, message: &str) -> Diagnosis {
    diagnosis(code, Severity::Unknown, message, &[])
}

pub fn no_gpu(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let failures = &machine.failures;
    let sources = [("sysfs", &failures.pci), ("NVML", &failures.nvml), ("CUDA", &failures.cuda)];
    let reasons = sources.iter().filter_map(|(name, it)| Some(format!("{name}: {}", it.as_ref()?)));
    let reasons = listed(reasons).map(|list| format!(" ({list})")).unwrap_or_default();
    let message = format!("no NVIDIA GPU was found, so no path between GPUs was judged{reasons}");
    machine.gpus.is_empty().then(|| unknown("no-gpu", &message))
}

pub fn pci(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let gpus =
        machine.gpus.iter().enumerate().filter(|(_, gpu)| tree.device(gpu.address).is_none());
    let message = format!(
        "the PCIe path of {} is unknown, and with it ACS and the distance to adapters: {}",
        listed(gpus.map(|(number, _)| format!("GPU {number}")))?,
        machine.failures.pci.as_deref().unwrap_or("the PCI tree has no such device")
    );
    Some(unknown("pci-unknown", &message))
}

pub fn iommu(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let matters = machine.gpus.len() > 1 && !machine.is_guest();
    let message = "whether an IOMMU is on is unknown: /sys/class/iommu was not read";
    (matters && machine.iommus.is_none()).then(|| unknown("iommu-unknown", message))
}

pub fn nvml(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let gpus = machine.gpus.iter().enumerate().filter(|(number, gpu)| {
        let has_row = (0..machine.gpus.len()).any(|to| machine.nvlinks.get(*number, to).is_some());
        gpu.active_nvlinks.is_none() && !has_row
    });
    let gpus = listed(gpus.map(|(number, _)| format!("GPU {number}")))?;
    let reason = machine.failures.nvml.as_deref().unwrap_or("NVML did not describe them");
    Some(unknown("nvml-unknown", &format!("the NVLinks of {gpus} are unknown: {reason}")))
}

pub fn transfers(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let failure = machine.failures.cuda.as_deref().filter(|_| !machine.gpus.is_empty());
    let mut by_reason = BTreeMap::<&str, Vec<String>>::new();
    for (number, gpu) in machine.gpus.iter().enumerate() {
        if gpu.pinned.slower().and(gpu.pageable.slower()).is_none() {
            let hidden = gpu.cuda_index.is_none().then_some("not among CUDA's visible devices");
            let reason = gpu.unmeasured.as_deref().or(failure).or(hidden).unwrap_or(NOT_IN_PROFILE);
            by_reason.entry(reason).or_default().push(format!("GPU {number}"));
        }
    }
    // A GPU that is named above accounts for all its pairs.
    for pair in
        machine.pairs().filter(|it| it.gpus().iter().all(|it| it.pageable.slower().is_some()))
    {
        if pair.rate().and(pair.lowest(&pair.copies().both_ways_gbs)).is_none() {
            by_reason.entry(failure.unwrap_or(NOT_IN_PROFILE)).or_default().push(pair.to_string());
        }
    }
    let cases =
        by_reason.iter().filter_map(|(why, what)| Some(format!("{} ({why})", listed(what)?)));
    let message = match (listed(cases), failure) {
        (Some(cases), _) => format!("transfers were not measured in full for {cases}"),
        (None, failure) => format!("CUDA did not finish: {}", failure?),
    };
    Some(unknown("transfers-unknown", &message))
}

//! What a host's IOMMU costs.

use super::{diagnosis, listed};
use crate::doctor::machine::facts::{Gpu, Machine};
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};
use crate::report::words::bytes;

const TWO_MIB: u64 = 2 << 20;
const ONE_GIB: u64 = 1 << 30;

pub fn translation(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let is_translated = |gpu: &Gpu| {
        let domain = tree.device(gpu.address).and_then(|device| device.iommu_domain.as_ref());
        !machine.is_guest() && domain.is_some_and(|domain| domain.starts_with("DMA"))
    };
    let peers = machine.pairs().filter(|it| it.nvlinks() == 0 && it.are_peers() == Some(true));
    let message = format!(
        "the IOMMU translates the addresses of peer copies, and its page walks add latency: {}",
        listed(peers.filter(|pair| pair.gpus().into_iter().any(is_translated)))?
    );
    let fix = "boot with iommu=pt, unless devices must be kept from the host's memory";
    Some(diagnosis("iommu-translation", Severity::Advice, &message, &[fix]))
}

/// For a host that keeps GPUs for guests, and has no pool of the largest pages that it could use.
pub fn small_pages(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let kept = machine.gpus.iter().enumerate().filter(|(_, gpu)| {
        tree.device(gpu.address).is_some_and(|device| device.driver.as_deref() == Some("vfio-pci"))
    });
    let gpus = listed(kept.map(|(number, _)| format!("GPU {number}")))?;
    let iommus = machine.iommus.as_ref().filter(|all| !all.is_empty())?;
    let is_mapped = |size: &u64| {
        iommus.iter().all(|it| it.page_sizes.as_ref().is_none_or(|sizes| sizes.contains(size)))
    };
    let size = [ONE_GIB, TWO_MIB].into_iter().find(is_mapped)?;
    let pools = machine.huge_pages.as_ref()?;
    let has_pool = pools.iter().any(|pool| pool.size == Some(size) && pool.count != Some(0));
    let is_transparent = machine.transparent_huge_pages.as_ref().is_some_and(|it| it != "never");
    if has_pool || (size == TWO_MIB && is_transparent) {
        return None;
    }
    let (pages, option) = (bytes(size), if size == ONE_GIB { "1G" } else { "2M" });
    let support = match iommus.iter().all(|iommu| iommu.page_sizes.is_some()) {
        true => "which this IOMMU supports",
        false => "if this IOMMU supports them, which is unknown",
    };
    let message = format!(
        "vfio-pci holds {gpus} for guests, but no {pages} huge pages are reserved. IOMMU page \
         walks add latency, and are fewer with such pages, {support}"
    );
    let fix = format!("boot with hugepagesz={option} hugepages=N, and back the guests with them");
    Some(diagnosis("iommu-small-pages", Severity::Advice, &message, &[&fix]))
}

//! The facts, for a terminal.

mod matrices;
mod pcie;

use std::collections::BTreeSet;
use std::io::{self, Write};

use super::facts::{Adapter, Gpu, HostCopies, Machine};
use super::matrix::plausible;
use crate::report::words::{bytes, counted, printable};

const UNKNOWN: &str = "unknown";

pub fn write(machine: &Machine, out: &mut dyn Write) -> io::Result<()> {
    let gpus = machine.gpus.iter().enumerate().flat_map(|(number, it)| gpu(number, it));
    let sections = [
        ("Machine", system(machine)),
        ("GPUs", or_else(gpus.collect(), "no NVIDIA GPU was found")),
        ("Adapters", or_else(machine.adapters.iter().map(adapter).collect(), "none was found")),
        ("PCIe", pcie::lines(machine)),
        ("Between GPUs, from row to column", matrices::lines(machine)),
        ("Vulkan", vulkan(machine)),
    ];
    for (title, lines) in sections.iter().filter(|(_, lines)| !lines.is_empty()) {
        writeln!(out, "{title}")?;
        lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    }
    Ok(())
}

fn or_else(lines: Vec<String>, line: &str) -> Vec<String> {
    if lines.is_empty() { vec![line.into()] } else { lines }
}

fn joined(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn unknown_because(failure: &Option<String>) -> String {
    failure.as_ref().map_or(UNKNOWN.into(), |reason| format!("{UNKNOWN}: {reason}"))
}

fn system(machine: &Machine) -> Vec<String> {
    let kind = match (machine.guest, &machine.hypervisor) {
        (Some(true), Some(name)) => {
            format!("a guest of {name}, which hides the physical PCIe tree")
        }
        (Some(true), None) => "a guest, from which the physical PCIe tree is hidden".into(),
        (Some(false), _) => "bare metal".into(),
        (None, _) => String::new(),
    };
    let nodes = machine.numa_nodes.iter().map(|node| {
        Some(format!("{} (CPUs {})", node.id?, node.cpus.as_deref().unwrap_or("none")))
    });
    let pools = machine.huge_pages.iter().flatten();
    let pools = pools.map(|pool| Some(format!("{} of {}", pool.count?, bytes(pool.size?))));
    let transparent =
        machine.transparent_huge_pages.as_ref().map(|it| format!("transparent: {it}"));
    let driver = machine.driver_version.clone();
    let rows = [
        ("runs as", kind),
        ("NUMA nodes", joined(nodes)),
        ("IOMMU", iommus(machine)),
        ("huge pages", joined(pools.chain([transparent]))),
        ("GPU driver", driver.unwrap_or_else(|| unknown_because(&machine.failures.nvml))),
    ];
    let line = |(label, value): &(&str, String)| {
        format!("{label:<12}{}", if value.is_empty() { UNKNOWN } else { value })
    };
    rows.iter().map(line).collect()
}

fn iommus(machine: &Machine) -> String {
    let Some(all) = &machine.iommus else { return UNKNOWN.into() };
    let sizes = all.iter().map(|iommu| match &iommu.page_sizes {
        Some(sizes) => format!("pages of {}", joined(sizes.iter().map(|&it| Some(bytes(it))))),
        None => "unknown page sizes".into(),
    });
    let sizes = Vec::from_iter(sizes.collect::<BTreeSet<_>>()).join(" or ");
    match all.len() {
        0 if machine.is_guest() => "none in the guest; the host's is hidden".into(),
        0 => "off".into(),
        count => format!("{}, with {sizes}", counted(count as u64, "unit")),
    }
}

fn numa_node(node: Option<i32>) -> Option<String> {
    node.filter(|&node| node >= 0).map(|node| format!("node {node}"))
}

fn gpu(number: usize, gpu: &Gpu) -> Vec<String> {
    let identity = joined([
        Some(gpu.name.as_deref().unwrap_or("unnamed").into()),
        gpu.address.map(String::from),
        numa_node(gpu.numa_node),
        gpu.cuda_index.map(|index| format!("CUDA device {index}")),
        gpu.active_nvlinks.map(|count| counted(count.into(), "active NVLink")),
    ]);
    let links = [
        pcie::link(&gpu.loaded_link).map(|link| format!("{link} under load")),
        pcie::link(&gpu.link).map(|link| format!("{link} as found")),
    ];
    let rates = |copies: &HostCopies| {
        let rate = |rate, way| plausible(rate).map(|rate| format!("{rate:.1} GB/s to the {way}"));
        joined([rate(copies.to_gpu_gbs, "GPU"), rate(copies.to_host_gbs, "host")])
    };
    let rows = [
        ("link", joined(links)),
        ("pinned", rates(&gpu.pinned)),
        ("pageable", rates(&gpu.pageable)),
    ];
    let rows = rows.iter().filter(|(_, value)| !value.is_empty());
    let rows = rows.map(|(label, value)| format!("  {label:<10}{value}"));
    [format!("GPU {number}: {identity}")].into_iter().chain(rows).collect()
}

fn adapter(adapter: &Adapter) -> String {
    joined([
        adapter.name.clone(),
        adapter.address.map(String::from),
        numa_node(adapter.numa_node),
        Some(if adapter.rdma { "RDMA" } else { "no RDMA device" }.into()),
        adapter.up.map(|up| if up { "up" } else { "down" }.into()),
    ])
}

fn vulkan(machine: &Machine) -> Vec<String> {
    let Some(groups) = &machine.vulkan_groups else {
        return vec![unknown_because(&machine.failures.vulkan)];
    };
    let lines = groups.iter().enumerate().map(|(group, devices)| {
        let members = devices.iter().map(|device| {
            let name = device.name.as_deref().unwrap_or("unnamed");
            Some(match machine.gpus.iter().position(|gpu| gpu.has_uuid(device.uuid.as_deref())) {
                _ if device.software => format!("{name}, a software device"),
                Some(number) => format!("GPU {number}"),
                None => name.into(),
            })
        });
        format!("group {group}: {}", joined(members))
    });
    let mut lines = or_else(lines.collect(), "no device");
    let peers = machine.pairs().filter(|pair| pair.are_peers() == Some(true));
    let compared: Vec<bool> = peers.filter_map(|pair| pair.share_vulkan_group()).collect();
    if !compared.is_empty() {
        let grouped = compared.iter().filter(|&&grouped| grouped).count();
        let pairs = counted(compared.len() as u64, "pair");
        lines.push(format!("CUDA's peers that share a group: {grouped} of {pairs}"));
    }
    lines
}

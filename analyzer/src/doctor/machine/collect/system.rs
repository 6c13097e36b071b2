//! NUMA nodes, IOMMUs, huge pages and the hypervisor, from sysfs.

use std::path::Path;

use super::sysfs;
use crate::doctor::machine::facts::{HugePages, Iommu, Machine, NumaNode};

/// Some of these are also real chips, so they count only in a guest.
const EMULATED_PORTS: [(&str, &str); 7] = [
    ("8086:3420", "ioh3420"),
    ("104c:8232", "x3130-upstream"),
    ("104c:8233", "xio3130-downstream"),
    ("1b36:000c", "pcie-root-port"),
    ("1b36:000e", "pcie-pci-bridge"),
    ("1b36:0001", "pci-bridge"),
    ("15ad:07a0", "vmware-root-port"),
];
const QEMU_VENDOR: &str = "1b36:";

pub fn add(machine: &mut Machine, root: &Path) {
    machine.numa_nodes = numa_nodes(&root.join("sys/devices/system/node"));
    let list = |directory| sysfs::entries(root.join(directory)).ok();
    machine.iommus = list("sys/class/iommu").map(|all| all.iter().map(|it| iommu(it)).collect());
    machine.huge_pages = list("sys/kernel/mm/hugepages").map(|all| {
        let mut pools: Vec<_> = all.iter().map(|it| huge_pages(it)).collect();
        pools.sort_by_key(|pool| pool.size);
        pools
    });
    let modes = sysfs::text(root.join("sys/kernel/mm/transparent_hugepage/enabled"));
    machine.transparent_huge_pages = modes.and_then(|it| Some(it.split(['[', ']']).nth(1)?.into()));
    add_hypervisor(machine, root);
}

fn numa_nodes(directory: &Path) -> Vec<NumaNode> {
    let node = |entry: &Path| {
        let id = sysfs::name(entry).strip_prefix("node")?.parse().ok()?;
        let distances = sysfs::text(entry.join("distance")).unwrap_or_default();
        let distances = distances.split_whitespace().map_while(|it| it.parse().ok()).collect();
        Some(NumaNode { id: Some(id), cpus: sysfs::text(entry.join("cpulist")), distances })
    };
    let entries = sysfs::entries(directory).unwrap_or_default();
    let mut nodes: Vec<_> = entries.iter().filter_map(|entry| node(entry)).collect();
    nodes.sort_by_key(|node| node.id);
    nodes
}

/// Only Intel's IOMMU publishes its page sizes, in bits 34 and 35 of its capability register.
fn iommu(entry: &Path) -> Iommu {
    let page_sizes = sysfs::hexadecimal(entry.join("intel-iommu/cap")).map(|capabilities| {
        let large = [(34, 2 << 20), (35, 1 << 30)].into_iter();
        let large = large.filter(|(bit, _)| capabilities >> bit & 1 == 1).map(|(_, size)| size);
        [4 << 10].into_iter().chain(large).collect()
    });
    Iommu { name: Some(sysfs::name(entry)), page_sizes }
}

fn huge_pages(entry: &Path) -> HugePages {
    let name = sysfs::name(entry);
    let kib = name.trim_start_matches("hugepages-").trim_end_matches("kB").parse::<u64>().ok();
    HugePages {
        size: kib.and_then(|kib| kib.checked_mul(1024)),
        count: sysfs::number(entry.join("nr_hugepages")),
    }
}

/// Guests with GPUs often have the processor's hypervisor flag hidden, so QEMU's devices count too.
fn add_hypervisor(machine: &mut Machine, root: &Path) {
    let vendor = sysfs::text(root.join("sys/class/dmi/id/sys_vendor"));
    let is_qemu =
        vendor.as_deref() == Some("QEMU") || machine.pci.iter().any(|it| it.has_id(QEMU_VENDOR));
    let flagged = sysfs::text(root.join("proc/cpuinfo")).and_then(|processors| {
        let flags = processors.lines().find(|line| line.starts_with("flags"))?;
        Some(flags.split_whitespace().any(|flag| flag == "hypervisor"))
    });
    machine.guest = if is_qemu { Some(true) } else { flagged };
    if machine.is_guest() {
        machine.hypervisor = vendor;
        for device in &mut machine.pci {
            let port = EMULATED_PORTS.iter().find(|(id, _)| device.has_id(id));
            device.emulated = port.map(|(_, name)| name.to_string());
        }
    }
}

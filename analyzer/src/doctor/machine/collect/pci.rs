//! The PCI tree, from sysfs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{acs, sysfs};
use crate::doctor::machine::address::Address;
use crate::doctor::machine::facts::{Gpu, Link, Machine, PciDevice};

const BRIDGE_CLASS: &str = "0604";
const DISPLAY_CLASSES: &str = "03";
const NVIDIA: &str = "10de:";
/// What the kernel shows for a width field that reads as all ones, or that it cannot tell.
const NO_WIDTHS: [u32; 2] = [63, 255];

pub fn add(machine: &mut Machine, root: &Path) -> Result<()> {
    let directory = root.join("sys/bus/pci/devices");
    let entries = sysfs::entries(&directory)
        .with_context(|| format!("{} cannot be read", directory.display()))?;
    machine.pci = entries.iter().filter_map(|entry| device(entry)).collect();
    ensure!(!machine.pci.is_empty(), "{} is empty", directory.display());

    let gpus = machine.pci.iter().filter(|it| it.has_id(NVIDIA) && it.has_class(DISPLAY_CLASSES));
    let gpus =
        gpus.map(|it| Gpu { address: it.address, numa_node: it.numa_node, ..Gpu::default() });
    machine.gpus = gpus.collect();
    Ok(())
}

/// The PCI devices that a sysfs entry lies in, the nearest first.
pub fn addresses_above(entry: &Path) -> Vec<Address> {
    let real = fs::canonicalize(entry).unwrap_or_default();
    real.ancestors().skip(1).filter_map(|path| sysfs::name(path).parse().ok()).collect()
}

fn device(entry: &Path) -> Option<PciDevice> {
    let hexadecimal = |file| sysfs::hexadecimal(entry.join(file));
    let width =
        |file| sysfs::number(entry.join(file)).filter(|it| *it > 0 && !NO_WIDTHS.contains(it));
    let id = hexadecimal("vendor").zip(hexadecimal("device"));
    let class = hexadecimal("class").map(|class| format!("{:04x}", class >> 8));
    let is_bridge = class.as_deref() == Some(BRIDGE_CLASS);
    Some(PciDevice {
        address: Some(sysfs::name(entry).parse().ok()?),
        parent: addresses_above(entry).first().copied(),
        id: id.map(|(vendor, device)| format!("{vendor:04x}:{device:04x}")),
        class,
        driver: fs::read_link(entry.join("driver")).ok().map(|driver| sysfs::name(&driver)),
        numa_node: sysfs::number(entry.join("numa_node")).filter(|&node| node >= 0),
        link: Link {
            speed_gts: sysfs::number(entry.join("current_link_speed")),
            width: width("current_link_width"),
            max_speed_gts: sysfs::number(entry.join("max_link_speed")),
            max_width: width("max_link_width"),
        },
        acs: is_bridge.then(|| acs::state(&fs::read(entry.join("config")).ok()?)).flatten(),
        emulated: None,
        iommu_domain: sysfs::text(entry.join("iommu_group/type")),
    })
}

impl PciDevice {
    pub(super) fn has_id(&self, prefix: &str) -> bool {
        self.id.as_ref().is_some_and(|id| id.starts_with(prefix))
    }

    pub(super) fn has_class(&self, prefix: &str) -> bool {
        self.class.as_ref().is_some_and(|class| class.starts_with(prefix))
    }
}

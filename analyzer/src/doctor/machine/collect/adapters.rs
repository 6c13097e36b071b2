//! Network adapters, from sysfs.

use std::path::Path;

use super::{pci, sysfs};
use crate::doctor::machine::facts::{Adapter, Machine};

const NETWORK_CLASSES: [&str; 2] = ["02", "0c06"];

/// Each RDMA device, then each other network function on the PCI bus.
pub fn add(machine: &mut Machine, root: &Path) {
    let class = |name| sysfs::entries(root.join("sys/class").join(name)).unwrap_or_default();
    let address_of = |entry: &Path| pci::addresses_above(entry).first().copied();

    for entry in class("infiniband") {
        let address = address_of(&entry);
        let device = machine.pci.iter().find(|device| device.address == address);
        let ports = sysfs::entries(entry.join("ports")).unwrap_or_default();
        let states = ports.iter().filter_map(|port| sysfs::text(port.join("state")));
        machine.adapters.push(Adapter {
            address,
            name: Some(sysfs::name(&entry)),
            rdma: true,
            up: states.map(|state| state.contains("ACTIVE")).reduce(|one, other| one || other),
            numa_node: device.and_then(|device| device.numa_node),
        });
    }

    let interfaces: Vec<_> = class("net").into_iter().map(|it| (address_of(&it), it)).collect();
    for device in &machine.pci {
        let is_listed = machine.adapters.iter().any(|adapter| adapter.address == device.address);
        if is_listed || !NETWORK_CLASSES.iter().any(|class| device.has_class(class)) {
            continue;
        }
        let interface = interfaces.iter().find(|(address, _)| *address == device.address);
        let state = interface.and_then(|(_, entry)| sysfs::text(entry.join("operstate")));
        machine.adapters.push(Adapter {
            address: device.address,
            name: interface.map(|(_, entry)| sysfs::name(entry)),
            rdma: false,
            up: state.filter(|state| state != "unknown").map(|state| state == "up"),
            numa_node: device.numa_node,
        });
    }
}

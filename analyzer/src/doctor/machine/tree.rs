//! Paths through the PCIe tree.

use std::collections::HashMap;
use std::iter::successors;

use super::address::Address;
use super::facts::{Machine, PciDevice};

/// Deeper than any real tree. It ends the walk where a profile's parents form a loop.
const DEEPEST: usize = 32;

pub struct Tree<'a>(HashMap<Address, &'a PciDevice>);

impl<'a> Tree<'a> {
    pub fn of(machine: &'a Machine) -> Self {
        Self(machine.pci.iter().filter_map(|device| Some((device.address?, device))).collect())
    }

    pub fn device(&self, address: Option<Address>) -> Option<&'a PciDevice> {
        self.0.get(&address?).copied()
    }

    /// The device, then each bridge above it. A link joins the first two, the next two and so on;
    /// between those pairs lies the inside of a switch.
    pub fn path(&self, address: Option<Address>) -> Vec<&'a PciDevice> {
        let upwards = successors(self.device(address), |device| self.device(device.parent));
        upwards.take(DEEPEST).collect()
    }
}

/// The downstream ports by which traffic between two paths' devices enters a switch on its way up
/// to the one that they share. None if they meet only in the root complex.
pub fn switch_ports_between<'a>(a: &[&'a PciDevice], b: &[&'a PciDevice]) -> Vec<&'a PciDevice> {
    let common = a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a.address == b.address);
    let shared = common.count();
    if shared == 0 {
        return Vec::new();
    }
    let ports = |path: &[&'a PciDevice]| -> Vec<&'a PciDevice> {
        path[..path.len() - shared].iter().skip(1).step_by(2).copied().collect()
    };
    [ports(a), ports(b)].concat()
}

//! Two GPUs, and what the matrices say of them.

use std::fmt;

use super::facts::{Gpu, Machine, PeerCopies};
use super::matrix::Matrix;

/// Linux gives nodes of one socket a distance of 10 to 12, and those of two sockets 20 or more.
const OTHER_SOCKET_DISTANCE: u32 = 20;

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    machine: &'a Machine,
    pub a: usize,
    pub b: usize,
}

impl Machine {
    pub(super) fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        let count = self.gpus.len();
        (0..count).flat_map(move |a| (a + 1..count).map(move |b| Pair { machine: self, a, b }))
    }

    /// Whether two NUMA nodes lie on different sockets. Without distances, each node is a socket.
    pub(super) fn far_apart(&self, a: Option<i32>, b: Option<i32>) -> Option<bool> {
        let (a, b) = (a.filter(|&node| node >= 0)?, b.filter(|&node| node >= 0)?);
        let place = |id| self.numa_nodes.iter().position(|node| node.id == Some(id));
        let distance = || self.numa_nodes[place(a)?].distances.get(place(b)?).copied();
        Some(a != b && distance().is_none_or(|distance| distance >= OTHER_SOCKET_DISTANCE))
    }

    /// The numbers of the Vulkan device groups that hold a GPU.
    fn vulkan_groups_of(&self, gpu: &Gpu) -> Vec<usize> {
        let groups = self.vulkan_groups.iter().flatten().enumerate();
        let holding = groups.filter(|(_, group)| {
            group.iter().any(|device| !device.software && gpu.has_uuid(device.uuid.as_deref()))
        });
        holding.map(|(number, _)| number).collect()
    }
}

impl<'a> Pair<'a> {
    pub fn gpus(&self) -> [&'a Gpu; 2] {
        [&self.machine.gpus[self.a], &self.machine.gpus[self.b]]
    }

    /// The known cells among the two directions.
    pub fn cells<T: Copy>(&self, matrix: &Matrix<T>) -> impl Iterator<Item = T> + use<T> {
        [matrix.get(self.a, self.b), matrix.get(self.b, self.a)].into_iter().flatten()
    }

    pub fn lowest(&self, matrix: &Matrix<f64>) -> Option<f64> {
        self.figures(matrix).reduce(f64::min)
    }

    pub fn figures(&self, matrix: &Matrix<f64>) -> impl Iterator<Item = f64> + use<> {
        [matrix.figure(self.a, self.b), matrix.figure(self.b, self.a)].into_iter().flatten()
    }

    /// How many NVLinks are known to join them.
    pub fn nvlinks(&self) -> u32 {
        self.cells(&self.machine.nvlinks).min().unwrap_or(0)
    }

    pub fn are_peers(&self) -> Option<bool> {
        let granted = self.cells(&self.machine.peer_access).reduce(|there, back| there && back);
        granted.or(self.lowest(&self.machine.peers_on.one_way_gbs).map(|_| true))
    }

    /// The copies that a program gets which enables peer access wherever it can.
    pub fn copies(&self) -> &'a PeerCopies {
        match self.are_peers() {
            Some(false) => &self.machine.peers_off,
            _ => &self.machine.peers_on,
        }
    }

    /// The slower direction of those copies, in GB/s.
    pub fn rate(&self) -> Option<f64> {
        self.lowest(&self.copies().one_way_gbs)
    }

    pub fn spans_sockets(&self) -> bool {
        let [a, b] = self.gpus();
        self.machine.far_apart(a.numa_node, b.numa_node) == Some(true)
    }

    /// Unknown unless Vulkan lists both.
    pub fn share_vulkan_group(&self) -> Option<bool> {
        let [a, b] = self.gpus().map(|gpu| self.machine.vulkan_groups_of(gpu));
        (!a.is_empty() && !b.is_empty()).then(|| a.iter().any(|group| b.contains(group)))
    }
}

impl fmt::Display for Pair<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "GPUs {} and {}", self.a, self.b)
    }
}

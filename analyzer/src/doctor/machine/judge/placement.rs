//! Where GPUs lie, relative to the RDMA adapters.

use super::{diagnosis, listed};
use crate::doctor::machine::facts::{Adapter, Machine};
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};

pub fn far_from_adapters(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    // A software device such as Soft-RoCE has no PCI address.
    let is_hardware = |it: &&Adapter| it.address.is_some() || it.numa_node.is_some();
    let adapters = machine.adapters.iter().filter(|it| it.carries_rdma()).filter(is_hardware);
    let places = adapters.clone().filter_map(|it| Some((it.label(), it.numa_node?)));
    let places = listed(places.map(|(name, node)| format!("{name} on node {node}")))?;
    let far = machine.gpus.iter().enumerate().filter_map(|(number, gpu)| {
        let node = gpu.numa_node?;
        let is_far = |it: &Adapter| machine.far_apart(Some(node), it.numa_node) == Some(true);
        adapters.clone().all(is_far).then(|| format!("GPU {number} on node {node}"))
    });
    let message = format!(
        "network traffic must cross between sockets for {}: no RDMA adapter is nearer than {places}",
        listed(far)?
    );
    let fix = "give the ranks that use the network most the GPUs beside an adapter, or fit an \
               adapter on each socket";
    Some(diagnosis("far-from-adapter", Severity::Advice, &message, &[fix]))
}

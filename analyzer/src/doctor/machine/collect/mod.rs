//! Gathers the facts: sysfs in this process, and each driver in a child of its own.

mod acs;
mod adapters;
mod child;
mod cuda;
mod nvml;
mod pci;
mod sysfs;
mod system;
mod vulkan;

use super::Options;
use super::facts::{Gpu, Machine};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Driver {
    Nvml,
    Cuda,
    Vulkan,
}

pub fn machine(options: &Options) -> Machine {
    if let Some(driver) = options.ask_driver {
        child::serve(|machine| match driver {
            Driver::Nvml => nvml::add(machine),
            Driver::Cuda => cuda::add(machine, options.measure),
            Driver::Vulkan => vulkan::add(machine),
        });
    }
    let mut machine = Machine::default();
    let root = &options.system_root;
    machine.failures.pci = pci::add(&mut machine, root).err().map(|error| format!("{error:#}"));
    adapters::add(&mut machine, root);
    system::add(&mut machine, root);
    // NVML comes first: it tells which GPUs are busy.
    machine.failures.nvml = child::ask(Driver::Nvml, &mut machine, options).err();
    machine.failures.cuda = child::ask(Driver::Cuda, &mut machine, options).err();
    machine.failures.vulkan = child::ask(Driver::Vulkan, &mut machine, options).err();
    machine
}

/// The number of the GPU that a driver describes as `seen`, added if no other source listed it.
/// Instances of a partitioned GPU share its address, so an entry that `is_taken` is passed over.
fn number_of(machine: &mut Machine, seen: &Gpu, is_taken: fn(&Gpu) -> bool) -> usize {
    let is_same = |gpu: &Gpu| {
        gpu.has_uuid(seen.uuid.as_deref()) || (gpu.address.is_some() && gpu.address == seen.address)
    };
    let known = machine.gpus.iter().position(|gpu| !is_taken(gpu) && is_same(gpu));
    let number = known.unwrap_or_else(|| {
        let device = machine.pci.iter().find(|device| device.address == seen.address);
        let numa_node = device.and_then(|device| device.numa_node);
        machine.gpus.push(Gpu { address: seen.address, numa_node, ..Gpu::default() });
        machine.gpus.len() - 1
    });
    let gpu = &mut machine.gpus[number];
    gpu.name = gpu.name.take().or_else(|| seen.name.clone());
    gpu.uuid = gpu.uuid.take().or_else(|| seen.uuid.clone());
    number
}

/// A UUID in NVML's format, without the `GPU-` prefix.
fn uuid_text(bytes: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}

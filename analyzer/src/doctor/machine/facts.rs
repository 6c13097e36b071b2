//! What is known of a machine: the `machine` object of a profile. `None` means unknown.
//!
//! This is a stored format, which docs/topology.md describes. Fields may be added, never changed.

use serde::{Deserialize, Deserializer, Serialize, de};

use super::address::Address;
use super::matrix::{Matrix, plausible};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub(super) guest: Option<bool>,
    pub(super) hypervisor: Option<String>,
    pub(super) driver_version: Option<String>,
    /// A GPU's place here is its number, and its row and column in each matrix.
    #[serde(deserialize_with = "at_most::<256, _, _>")]
    pub(super) gpus: Vec<Gpu>,
    #[serde(deserialize_with = "at_most::<4096, _, _>")]
    pub(super) adapters: Vec<Adapter>,
    pub(super) pci: Vec<PciDevice>,
    #[serde(deserialize_with = "at_most::<1024, _, _>")]
    pub(super) numa_nodes: Vec<NumaNode>,
    pub(super) iommus: Option<Vec<Iommu>>,
    pub(super) huge_pages: Option<Vec<HugePages>>,
    pub(super) transparent_huge_pages: Option<String>,
    pub(super) nvlinks: Matrix<u32>,
    pub(super) peer_access: Matrix<bool>,
    pub(super) peers_on: PeerCopies,
    pub(super) peers_off: PeerCopies,
    pub(super) vulkan_groups: Option<Vec<Vec<VulkanDevice>>>,
    pub(super) failures: Failures,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    pub address: Option<Address>,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub cuda_index: Option<i32>,
    pub numa_node: Option<i32>,
    pub processes: Option<u32>,
    pub active_nvlinks: Option<u32>,
    /// From NVML, whose maxima allow for the slot.
    pub link: Link,
    pub loaded_link: Link,
    pub pinned: HostCopies,
    pub pageable: HostCopies,
    /// Why transfers were not run on it.
    pub unmeasured: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Adapter {
    pub address: Option<Address>,
    pub name: Option<String>,
    pub rdma: bool,
    pub up: Option<bool>,
    pub numa_node: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PciDevice {
    pub address: Option<Address>,
    pub parent: Option<Address>,
    /// Vendor and device, as `10de:2330`.
    pub id: Option<String>,
    /// Class and subclass, as `0302`.
    pub class: Option<String>,
    pub driver: Option<String>,
    pub numa_node: Option<i32>,
    pub link: Link,
    pub acs: Option<Acs>,
    /// The hypervisor's name for a port that it is known to emulate.
    pub emulated: Option<String>,
    pub iommu_domain: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    pub speed_gts: Option<f64>,
    pub width: Option<u32>,
    pub max_speed_gts: Option<f64>,
    pub max_width: Option<u32>,
}

/// Whether a port's Access Control Services keep peer traffic from going straight to its target.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Acs {
    On,
    Off,
    Absent,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NumaNode {
    pub id: Option<i32>,
    pub cpus: Option<String>,
    /// The distance to each node, in the order of the machine's list.
    pub distances: Vec<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Iommu {
    pub name: Option<String>,
    pub page_sizes: Option<Vec<u64>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HugePages {
    pub size: Option<u64>,
    pub count: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostCopies {
    pub to_gpu_gbs: Option<f64>,
    pub to_host_gbs: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerCopies {
    pub one_way_gbs: Matrix<f64>,
    /// The sum of the two directions, run at once.
    pub both_ways_gbs: Matrix<f64>,
    pub latency_us: Matrix<f64>,
    pub intact: Matrix<bool>,
    /// False if the copies were started, and hung, crashed or gave an error.
    pub finished: Matrix<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VulkanDevice {
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub software: bool,
}

/// Why a source gave nothing, or not everything.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failures {
    pub pci: Option<String>,
    pub nvml: Option<String>,
    pub cuda: Option<String>,
    pub vulkan: Option<String>,
}

/// Limits a list in a profile, since judging takes quadratic time in its length.
fn at_most<'de, const LIMIT: usize, D, T>(input: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de>,
{
    let items = Vec::deserialize(input)?;
    match items.len() {
        count if count > LIMIT => Err(de::Error::custom(format!(
            "a list of {count} GPUs, adapters or NUMA nodes is past its limit of {LIMIT}"
        ))),
        _ => Ok(items),
    }
}

impl Link {
    pub fn speed(&self) -> Option<f64> {
        plausible(self.speed_gts)
    }

    pub fn max_speed(&self) -> Option<f64> {
        plausible(self.max_speed_gts)
    }

    pub fn lanes(&self) -> Option<u32> {
        self.width.filter(|&lanes| lanes > 0)
    }

    pub fn max_lanes(&self) -> Option<u32> {
        self.max_width.filter(|&lanes| lanes > 0)
    }
}

impl HostCopies {
    /// The slower of the two directions, if both are known.
    pub fn slower(&self) -> Option<f64> {
        Some(plausible(self.to_gpu_gbs)?.min(plausible(self.to_host_gbs)?))
    }
}

impl Adapter {
    pub fn label(&self) -> String {
        let address = self.address.map(String::from);
        self.name.clone().or(address).unwrap_or_else(|| "an adapter".into())
    }

    /// Whether a job could use it for RDMA.
    pub fn carries_rdma(&self) -> bool {
        self.rdma && self.up != Some(false)
    }
}

impl Gpu {
    pub fn has_uuid(&self, uuid: Option<&str>) -> bool {
        self.uuid.as_deref().zip(uuid).is_some_and(|(own, other)| own.eq_ignore_ascii_case(other))
    }
}

impl Machine {
    pub(super) fn is_guest(&self) -> bool {
        self.guest == Some(true)
    }
}

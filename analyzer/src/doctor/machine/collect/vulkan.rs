//! Vulkan's device groups.

use anyhow::{Context, Result, anyhow, bail};
use ash::{Entry, Instance, vk};

use super::child::step;
use super::uuid_text;
use crate::doctor::machine::facts::{Machine, VulkanDevice};

pub fn add(machine: &mut Machine) -> Result<()> {
    // SAFETY: loading runs the loader's initializers, in a child process that may crash.
    let entry = unsafe { Entry::load() }.map_err(|_| anyhow!("libvulkan.so.1 cannot be loaded"))?;
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
    let request = vk::InstanceCreateInfo::default().application_info(&application);
    // SAFETY: the request is complete, and `entry` outlives every use of the instance.
    let instance = match unsafe { entry.create_instance(&request, None) } {
        Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => {
            bail!("the loader finds no Vulkan 1.1 driver")
        }
        other => other.context("vkCreateInstance")?,
    };
    step(machine, "listing the device groups");
    let groups = groups(&instance).context("vkEnumeratePhysicalDeviceGroups")?;
    let members = groups.iter().map(|group| {
        let devices = group.physical_devices.iter().take(group.physical_device_count as usize);
        devices.map(|&device| describe(&instance, device)).collect()
    });
    machine.vulkan_groups = Some(members.collect());
    step(machine, "closing");
    // SAFETY: nothing was made from the instance, and it is not used again.
    unsafe { instance.destroy_instance(None) };
    Ok(())
}

fn groups(instance: &Instance) -> Result<Vec<vk::PhysicalDeviceGroupProperties<'static>>> {
    // SAFETY: the instance is live, and the list has the length that it asked for.
    unsafe {
        let mut groups = vec![Default::default(); instance.enumerate_physical_device_groups_len()?];
        instance.enumerate_physical_device_groups(&mut groups)?;
        Ok(groups)
    }
}

fn describe(instance: &Instance, device: vk::PhysicalDevice) -> VulkanDevice {
    let mut identity = vk::PhysicalDeviceIDProperties::default();
    let mut query = vk::PhysicalDeviceProperties2::default().push_next(&mut identity);
    // SAFETY: the instance listed this device, and the query's chain is live.
    unsafe { instance.get_physical_device_properties2(device, &mut query) };
    let properties = query.properties;
    VulkanDevice {
        name: properties.device_name_as_c_str().ok().map(|name| name.to_string_lossy().into()),
        uuid: Some(uuid_text(identity.device_uuid)),
        software: properties.device_type == vk::PhysicalDeviceType::CPU,
    }
}

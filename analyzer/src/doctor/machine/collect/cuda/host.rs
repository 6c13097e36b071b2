//! Measures the sustained rate of copies between the host and one GPU.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::Result;
use nvml_wrapper::Nvml;

use super::context::{BUFFER_BYTES, Context, rate};
use crate::doctor::machine::collect::nvml;
use crate::doctor::machine::facts::{Gpu, HostCopies, Link};

const PINNED_ROUNDS: usize = 20;
const PAGEABLE_ROUNDS: usize = 3;
const LOAD_ROUNDS: usize = 8;
/// A round copies each part of the host's buffer, which is too large to stay in a CPU's cache.
const PARTS: usize = 4;
const HOST_BYTES: usize = PARTS * BUFFER_BYTES;

/// `HOST_BYTES` of memory. It is never freed after an error, when a copy may still be using it.
#[derive(Clone, Copy)]
struct HostBuffer(*mut c_void);

pub fn measure(gpu: &mut Gpu, context: &Context) -> Result<()> {
    let mut pinned = HostBuffer(null_mut());
    // SAFETY: it writes one pointer.
    unsafe { call!(cuMemHostAlloc(&mut pinned.0, HOST_BYTES, 0)) }?;
    gpu.pinned = both_directions(context, pinned, PINNED_ROUNDS)?;
    gpu.loaded_link = link_under_load(gpu, context, pinned)?;
    // SAFETY: its copies have finished.
    unsafe { call!(cuMemFreeHost(pinned.0)) }?;

    let pageable = Box::into_raw(vec![0u8; HOST_BYTES].into_boxed_slice());
    gpu.pageable = both_directions(context, HostBuffer(pageable.cast()), PAGEABLE_ROUNDS)?;
    // SAFETY: it came from a box, and its copies have finished.
    drop(unsafe { Box::from_raw(pageable) });
    Ok(())
}

fn both_directions(context: &Context, host: HostBuffer, rounds: usize) -> Result<HostCopies> {
    let measure = |queue: fn(HostBuffer, &Context) -> Result<()>| {
        let times = context.time(rounds, || queue(host, context));
        times.map(|seconds| Some(rate(rounds * PARTS, seconds.iter().sum())))
    };
    // First, since memory that was never written is all one page of zeros.
    let to_host_gbs = measure(HostBuffer::download)?;
    Ok(HostCopies { to_gpu_gbs: measure(HostBuffer::upload)?, to_host_gbs })
}

impl HostBuffer {
    fn parts(self) -> impl Iterator<Item = *mut c_void> {
        (0..PARTS).map(move |part| self.0.wrapping_byte_add(part * BUFFER_BYTES))
    }

    fn upload(self, to: &Context) -> Result<()> {
        // SAFETY: a part and the GPU's buffer both have that length.
        self.parts().try_for_each(|part| unsafe {
            call!(cuMemcpyHtoDAsync_v2(to.incoming, part, BUFFER_BYTES, to.stream))
        })
    }

    fn download(self, from: &Context) -> Result<()> {
        // SAFETY: a part and the GPU's buffer both have that length.
        self.parts().try_for_each(|part| unsafe {
            call!(cuMemcpyDtoHAsync_v2(part, from.outgoing, BUFFER_BYTES, from.stream))
        })
    }
}

/// An idle GPU trains its link down, so only a reading taken during copies can be judged.
fn link_under_load(gpu: &Gpu, context: &Context, host: HostBuffer) -> Result<Link> {
    // Where NVML gave no link before, it is missing or broken, and could take this process down.
    let library = gpu.link.speed().and_then(|_| Nvml::init().ok());
    let device = library
        .as_ref()
        .zip(gpu.address)
        .and_then(|(library, address)| library.device_by_pci_bus_id(address.to_string()).ok());
    let Some(device) = device else { return Ok(Link::default()) };
    (0..LOAD_ROUNDS).try_for_each(|_| host.upload(context))?;
    let link = nvml::link(&device);
    context.finish()?;
    Ok(link)
}

//! Measures copies between the host and one GPU.

use std::ffi::c_void;
use std::ptr::null_mut;

use anyhow::Result;
use nvml_wrapper::Nvml;

use super::context::{BUFFER_BYTES, Context, rate};
use crate::doctor::machine::collect::nvml;
use crate::doctor::machine::facts::{Gpu, HostCopies, Link};

const ROUNDS: usize = 8;
const COPIES: usize = 4;

pub fn measure(gpu: &mut Gpu, context: &Context) -> Result<()> {
    let mut pinned = null_mut();
    // SAFETY: the buffer is used between its allocation and its release, and with its own length.
    unsafe {
        call!(cuMemHostAlloc(&mut pinned, BUFFER_BYTES, 0))?;
        pinned.write_bytes(1, BUFFER_BYTES);
        gpu.pinned = both_directions(context, pinned)?;
        gpu.loaded_link = link_under_load(gpu, context, pinned)?;
        call!(cuMemFreeHost(pinned))?;
    }
    // Leaked unless all goes well: after an error, a copy may still be using it.
    let pageable = Box::into_raw(vec![1u8; BUFFER_BYTES].into_boxed_slice());
    // SAFETY: it has that length, and the copies have finished when it is freed.
    unsafe {
        gpu.pageable = both_directions(context, pageable.cast())?;
        drop(Box::from_raw(pageable));
    }
    Ok(())
}

/// # Safety
/// Here and below, `host` is a buffer of `BUFFER_BYTES` that outlives the copies.
unsafe fn both_directions(context: &Context, host: *mut c_void) -> Result<HostCopies> {
    let measure = |copy: &dyn Fn() -> Result<()>| {
        let seconds = context.best_seconds(ROUNDS, || (0..COPIES).try_for_each(|_| copy()));
        seconds.map(|seconds| Some(rate(COPIES, seconds)))
    };
    let (source, stream) = (context.incoming, context.stream);
    // SAFETY: both buffers have that length.
    let to_gpu_gbs = measure(&|| unsafe { upload(context, host) })?;
    let to_host_gbs =
        // SAFETY: likewise.
        measure(&|| unsafe { call!(cuMemcpyDtoHAsync_v2(host, source, BUFFER_BYTES, stream)) })?;
    Ok(HostCopies { to_gpu_gbs, to_host_gbs })
}

unsafe fn upload(context: &Context, host: *mut c_void) -> Result<()> {
    // SAFETY: both buffers have that length.
    unsafe { call!(cuMemcpyHtoDAsync_v2(context.incoming, host, BUFFER_BYTES, context.stream)) }
}

/// An idle GPU trains its link down, so only a reading taken during copies can be judged.
unsafe fn link_under_load(gpu: &Gpu, context: &Context, host: *mut c_void) -> Result<Link> {
    // Where NVML gave no link before, it is missing or broken, and could take this process down.
    let library = gpu.link.speed().and_then(|_| Nvml::init().ok());
    let device = library
        .as_ref()
        .zip(gpu.address)
        .and_then(|(library, address)| library.device_by_pci_bus_id(address.to_string()).ok());
    let Some(device) = device else { return Ok(Link::default()) };
    // SAFETY: the caller vouches for `host`.
    let load = || (0..ROUNDS * COPIES).try_for_each(|_| unsafe { upload(context, host) });
    load()?;
    context.finish()?;
    load()?;
    let link = nvml::link(&device);
    context.finish()?;
    Ok(link)
}

//! Pinned and device memory, by the driver calls that the runtime makes for them.

use std::ffi::c_void;

use anyhow::{Result, anyhow, ensure};
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys;

/// Smaller blocks share their pages, and keep them while a neighbour lives.
const BLOCK_BYTES: usize = 4 << 20;

/// Reports an error by its code, since the driver call that describes it may be missing.
fn failed(call: &'static str) -> impl Fn(DriverError) -> anyhow::Error {
    move |error| anyhow!("{call} gave {:?}", error.0)
}

/// Makes the first GPU's context current.
pub fn start() -> Result<()> {
    // SAFETY: loads the driver, as any CUDA program does.
    ensure!(unsafe { sys::is_culib_present() }, "rank 0 has no CUDA driver");
    result::init().map_err(failed("cuInit"))?;
    let device = result::device::get(0).map_err(failed("cuDeviceGet"))?;
    // SAFETY: the device is the driver's own, and its context is never released.
    unsafe { result::primary_ctx::retain(device).and_then(|it| result::ctx::set_current(it)) }
        .map_err(failed("cuDevicePrimaryCtxRetain"))
}

pub fn allocate() -> Result<*mut c_void> {
    // SAFETY: the memory is only ever used as bytes.
    unsafe { result::malloc_host(BLOCK_BYTES, 0) }.map_err(failed("cuMemHostAlloc"))
}

/// # Safety
/// `block` must come from [`allocate`], and is not to be used again.
pub unsafe fn free(block: *mut c_void) -> Result<()> {
    // SAFETY: passed on to the caller.
    unsafe { result::free_host(block) }.map_err(failed("cuMemFreeHost"))
}

/// It is as large as a pinned one.
pub struct DeviceBlock(pub u64);

impl DeviceBlock {
    pub fn allocate() -> Result<Self> {
        // SAFETY: the memory is only ever used as bytes.
        unsafe { result::malloc_sync(BLOCK_BYTES) }.map(Self).map_err(failed("cuMemAlloc"))
    }

    pub fn fill(&self, byte: u8) -> Result<()> {
        // SAFETY: the block has that many bytes.
        let filled = unsafe { result::memset_d8_sync(self.0, byte, BLOCK_BYTES) };
        filled.and_then(|()| result::ctx::synchronize()).map_err(failed("cuMemsetD8"))
    }

    /// Reads from its start.
    pub fn read(&self, into: &mut [u8]) -> Result<()> {
        // SAFETY: the driver checks the block's bounds.
        unsafe { result::memcpy_dtoh_sync(into, self.0) }.map_err(failed("cuMemcpyDtoH"))
    }

    pub fn free(self) -> Result<()> {
        // SAFETY: the block is this value's own.
        unsafe { result::free_sync(self.0) }.map_err(failed("cuMemFree"))
    }
}

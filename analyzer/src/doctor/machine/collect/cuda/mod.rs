//! GPUs, peer access and measured transfers, from the CUDA driver.
//!
//! This runs in a child that then ends, so nothing is freed.

/// Calls a function of the driver, and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::doctor::machine::collect::cuda::check(
            stringify!($function),
            cudarc::driver::sys::$function($($argument),*) as u32,
        )
    };
}

mod context;
mod host;
mod peers;

use std::ffi::{CStr, c_char};
use std::ptr;

use anyhow::{Result, bail, ensure};
use cudarc::driver::sys::{self, CUdevice, CUuuid};

use self::context::Context;
use super::child::{step, without_panic};
use super::{number_of, uuid_text};
use crate::doctor::machine::Measure;
use crate::doctor::machine::facts::{Gpu, Machine};
use crate::report::words::counted;

pub fn add(machine: &mut Machine, measure: Measure) -> Result<()> {
    let devices = list(machine)?;
    step(machine, "asking about peer access");
    for &(from, source) in &devices {
        for &(to, target) in devices.iter().filter(|(to, _)| *to != from) {
            let mut granted = 0;
            // SAFETY: the driver listed both devices, and writes one integer.
            if unsafe { call!(cuDeviceCanAccessPeer(&mut granted, source, target)) }.is_ok() {
                machine.peer_access.set(from, to, granted != 0);
            }
        }
    }

    let mut contexts = Vec::new();
    for (number, device) in devices {
        step(machine, format!("copying between the host and GPU {number}"));
        let gpu = &mut machine.gpus[number];
        let measured = without_panic(|| {
            check_wanted(gpu, measure)?;
            let context = Context::open(number, device)?;
            host::measure(gpu, &context)?;
            Ok(context)
        });
        match measured {
            Ok(context) => contexts.push(context),
            Err(error) => gpu.unmeasured = Some(format!("{error:#}")),
        }
    }
    peers::measure(machine, &contexts)
}

/// A context takes hundreds of MiB, which a running job may be about to need.
fn check_wanted(gpu: &Gpu, measure: Measure) -> Result<()> {
    match (measure, gpu.processes) {
        (Measure::None, _) => bail!("--measure none was given"),
        (Measure::Idle, Some(count @ 1..)) => {
            bail!("in use by {}; --measure all overrides this", counted(count.into(), "process"))
        }
        _ => Ok(()),
    }
}

/// Each device that CUDA shows, after its number among the machine's GPUs.
fn list(machine: &mut Machine) -> Result<Vec<(usize, CUdevice)>> {
    let mut count = 0;
    // SAFETY: loading runs the driver's initializers, in a child process that may crash. The
    // count is one integer.
    unsafe {
        ensure!(sys::is_culib_present(), "libcuda.so.1 cannot be loaded");
        call!(cuInit(0))?;
        call!(cuDeviceGetCount(&mut count))?;
    }
    let describe = |index| {
        step(machine, format!("describing device {index}"));
        let mut device = 0;
        // SAFETY: it writes one handle.
        unsafe { call!(cuDeviceGet(&mut device, index)) }?;
        let number = number_of(machine, &identify(device), |gpu| gpu.cuda_index.is_some());
        machine.gpus[number].cuda_index = Some(index);
        Ok((number, device))
    };
    (0..count).map(describe).collect()
}

fn identify(device: CUdevice) -> Gpu {
    // SAFETY: `text` gives a buffer with that much room.
    let name = text(|buffer, room| unsafe { call!(cuDeviceGetName(buffer, room, device)) });
    // SAFETY: likewise.
    let address = text(|buffer, room| unsafe { call!(cuDeviceGetPCIBusId(buffer, room, device)) });
    let mut uuid = CUuuid { bytes: [0; 16] };
    // SAFETY: it writes one UUID.
    let identified = without_panic(|| unsafe { call!(cuDeviceGetUuid(&mut uuid, device)) });
    Gpu {
        name,
        address: address.and_then(|address| address.parse().ok()),
        uuid: identified.ok().map(|()| uuid_text(uuid.bytes.map(|byte| byte as u8))),
        ..Gpu::default()
    }
}

fn text(fill: impl FnOnce(*mut c_char, i32) -> Result<()>) -> Option<String> {
    let mut buffer = [0u8; 256];
    without_panic(|| fill(buffer.as_mut_ptr().cast(), buffer.len() as i32)).ok()?;
    Some(CStr::from_bytes_until_nul(&buffer).ok()?.to_string_lossy().into())
}

/// The code is a plain number, since a newer driver has errors that cudarc's enum lacks.
fn check(function: &str, code: u32) -> Result<()> {
    type GetErrorName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    if code == 0 {
        return Ok(());
    }
    let mut name = ptr::null();
    // SAFETY: the library is loaded, that is the function's type, and its strings are static.
    unsafe {
        if let Ok(get_name) = sys::culib().get::<GetErrorName>(b"cuGetErrorName") {
            get_name(code, &mut name);
        }
        ensure!(name.is_null(), "{function} gave {}", CStr::from_ptr(name).to_string_lossy());
    }
    bail!("{function} gave error {code}")
}

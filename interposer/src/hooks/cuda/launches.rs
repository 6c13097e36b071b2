//! Kernel launches.

use super::{before, caller, driver_hooks, stream};
use crate::hook::{Call, Import, invoke};
use crate::recorder::Parameters;
use crate::{session, sys};

const ERROR_INVALID_VALUE: i32 = 1;
/// No kernel has more: its arguments take at most 32 KiB.
const MAX_PARAMETERS: usize = 1 << 15;

/// A launch takes either sort of handle. Both functions came with CUDA 12.4.
static OF_FUNCTION: Import = Import::new("cuFuncGetParamInfo");
static OF_KERNEL: Import = Import::new("cuKernelGetParamInfo");
pub static IMPORTS: &[&Import] = &[&OF_FUNCTION, &OF_KERNEL];

driver_hooks! {
    "cuLaunchKernel" ["", "_ptsz"] => |call| launch(call, 0, 9, || call.word(8)),
    "cuLaunchCooperativeKernel" ["", "_ptsz"] => |call| launch(call, 0, 9, || call.word(8)),
    "cuLaunchKernelEx" ["", "_ptsz"] => launch_configured,
    "cuModuleUnload" [""] => unload,
    "cuLibraryUnload" [""] => unload,
}

/// The start of `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration {
    dimensions: [u32; 6],
    shared_bytes: u32,
    stream: u64,
}

#[inline]
fn launch(call: &Call, kernel: usize, arguments: usize, handle: impl FnOnce() -> u64) -> usize {
    let result = call.forward();
    if result as i32 != 0 || !session::begin() {
        return result;
    }
    let (stream, kernel) = (stream(call, handle()), call.word(kernel));
    let record = || {
        // SAFETY: the launch has just succeeded with these arguments.
        session::record(|recorder| unsafe {
            recorder.kernel_launched(caller(call), stream, kernel, call.word(arguments))
        })
    };
    if record() == Some(false) {
        let parameters = describe(kernel);
        session::record(|recorder| recorder.kernel_described(kernel, parameters));
        record();
    }
    result
}

fn launch_configured(call: &mut Call) -> usize {
    // SAFETY: the launch has just read its configuration.
    launch(call, 1, 2, || unsafe { call.pointee::<Configuration>(0) }.map_or(0, |it| it.stream))
}

#[cold]
fn describe(kernel: u64) -> Parameters {
    match sizes(&OF_FUNCTION, kernel) {
        Some(sizes) if !sizes.is_empty() => Some(sizes),
        none_or_empty => sizes(&OF_KERNEL, kernel).or(none_or_empty),
    }
}

fn sizes(query: &Import, kernel: u64) -> Parameters {
    let (function, mut sizes) = (query.address()?, Vec::new());
    for index in 0..MAX_PARAMETERS {
        let (mut offset, mut size) = (0usize, 0usize);
        let answers = [&mut offset, &mut size].map(sys::address_of_mut);
        // SAFETY: the function takes a handle, an index and pointers to two sizes.
        match unsafe { invoke(function, [kernel as usize, index, answers[0], answers[1]]) } as i32 {
            0 => sizes.push(size as u32),
            ERROR_INVALID_VALUE => return Some(sizes.into()),
            _ => break,
        }
    }
    None
}

/// Unloading waits for the device.
fn unload(call: &mut Call) -> usize {
    before(call, |recorder| {
        recorder.abandon_all_work();
        recorder.forget_kernels();
    })
}

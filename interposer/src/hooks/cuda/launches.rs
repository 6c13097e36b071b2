//! Kernel launches.

use pinwatch_trace::Span;
use pinwatch_tracker::{Cap, StreamEvent};
use rustc_hash::FxHashMap;

use super::{before, driver_hooks, stream};
use crate::dispatch::{Call, Import, invoke};
use crate::os::sys;
use crate::session::{self, Locked};

const ERROR_INVALID_VALUE: i32 = 1;
/// No kernel has more: its arguments take at most 32 KiB.
const ARGUMENT_BYTES: usize = 1 << 15;
/// Arguments lie no further above the hook's own frame than this.
const NEAR_STACK: u64 = 64 << 10;
/// Lossless, since the driver is asked again about a kernel that is forgotten.
const KNOWN_KERNELS: Cap = Cap::lossless(1 << 14, "kernels");

/// The size of each parameter; `None` if the driver does not tell.
type Parameters = Option<Box<[u32]>>;

static KERNELS: Locked<FxHashMap<u64, Parameters>> = Locked::new();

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
    let record = |described: Option<Parameters>| {
        KERNELS.with(|kernels, tracker| {
            if described.is_some() && KNOWN_KERNELS.check(kernels.len() + 1).is_err() {
                kernels.clear();
            }
            kernels.extend(described.map(|parameters| (kernel, parameters)));
            let stack = Span::new(sys::address_of(call) as u64, NEAR_STACK);
            // SAFETY: the launch has just succeeded with these arguments.
            let words = kernels
                .get(&kernel)?
                .as_deref()
                .map(|it| unsafe { words(it, call.word(arguments), stack) });
            tracker.kernel_launched(&session::call(call.name()), stream, words);
            Some(())
        })
    };
    if record(None) == Some(None) {
        session::shielded(|| record(Some(describe(kernel))));
    }
    result
}

/// The words of a launch's arguments. It reads only from the `stack`, so that even a wrong
/// description cannot crash the job, and gives `None` for what lies elsewhere.
///
/// # Safety
/// `arguments` must be null, or the array of pointers with which the kernel was just launched.
unsafe fn words(sizes: &[u32], arguments: u64, stack: Span) -> impl Iterator<Item = Option<u64>> {
    let read = move |at: u64| {
        // SAFETY: the driver has just read the array, and each argument that it points to.
        stack.contains(Span::new(at, 8)).then(|| unsafe { (at as *const u64).read_unaligned() })
    };
    (0..).zip(sizes).flat_map(move |(index, &size)| {
        let argument = read(arguments + 8 * index);
        (0..u64::from(size) / 8).map(move |word| read(argument? + 8 * word))
    })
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
    for index in 0..ARGUMENT_BYTES {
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
    forget_kernels();
    before(call, StreamEvent::UnknownWait)
}

/// For when a handle may come to name another kernel.
pub fn forget_kernels() {
    KERNELS.with(|kernels, _| kernels.clear());
}

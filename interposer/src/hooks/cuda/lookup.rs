//! `cuGetProcAddress`, through which the runtime finds every other function, this one included.

use std::ffi::CStr;

use pinwatch_trace::Affects;
use pinwatch_tracker::Gap;

use super::driver_hooks;
use crate::dispatch::{Call, Hook};
use crate::os::sys;

/// The version of CUDA whose functions the hooks are tested against.
pub const KNOWN_VERSION: i32 = 13050;
pub static NEWER_DRIVER: Gap = Gap {
    name: "newer-driver",
    affects: Affects::Detail,
    text: "the GPU driver is newer than CUDA 13.5, so it may have calls that queue work or wait, and \
           that are not seen",
};

/// Functions with a `_v2` took 32-bit sizes in versions before this one.
const WIDE_SIZES_SINCE: i32 = 3020;
const PER_THREAD_DEFAULT_STREAM: u64 = 2;

/// The variants whose hooks differ from their forerunners', each with its first version.
const CHANGED: [(&str, i32); 8] = [
    ("cuCtxCreate_v3", 11040),
    ("cuCtxCreate_v4", 12050),
    ("cuCtxSynchronize_v2", 13000),
    ("cuGraphAddNode_v2", 12030),
    ("cuGraphAddNode_v3", 13040),
    ("cuMemPrefetchAsync_v2", 12020),
    ("cuMemcpy3DBatchAsync_v2", 13000),
    ("cuMemcpyBatchAsync_v2", 13000),
];

driver_hooks! {
    "cuGetProcAddress" ["", "_v2"] => get_proc_address,
}

fn since(hook: &Hook) -> i32 {
    match CHANGED.iter().find(|(symbol, _)| hook.symbol.starts_with(symbol)) {
        Some(&(_, version)) => version,
        None if hook.symbol.contains("_v2") => WIDE_SIZES_SINCE,
        None => 0,
    }
}

fn get_proc_address(call: &mut Call) -> usize {
    let result = call.forward();
    if result as i32 != 0 {
        return result;
    }
    // SAFETY: the call has just read the name, and written the function, which may be null.
    let (name, function) = unsafe {
        (CStr::from_ptr(call.arguments[0] as _), &mut *(call.arguments[1] as *mut usize))
    };
    let variants = super::bindings().map(|binding| binding.hook());
    let variants =
        variants.filter(|it| it.name.as_bytes() == name.to_bytes() && since(it) <= call.int(2));
    let wants_per_thread = call.word(3) & PER_THREAD_DEFAULT_STREAM != 0;
    let hook =
        variants.max_by_key(|hook| (super::is_per_thread(hook) == wants_per_thread, since(hook)));
    if let Some(hook) = hook.filter(|_| *function != 0 && is_known(call, *function)) {
        *function = crate::hooks::wrap(hook, *function);
    }
    result
}

/// A function that came after [`KNOWN_VERSION`] may take other arguments than its hook reads.
fn is_known(call: &Call, function: usize) -> bool {
    let (mut known, [name, _, _, flags, ..]) = (0usize, call.arguments);
    let mut again = Call { arguments: Default::default(), ..*call };
    again.arguments[..4].copy_from_slice(&[
        name,
        sys::address_of_mut(&mut known),
        KNOWN_VERSION as usize,
        flags,
    ]);
    call.int(2) <= KNOWN_VERSION || again.forward() as i32 == 0 && known == function
}

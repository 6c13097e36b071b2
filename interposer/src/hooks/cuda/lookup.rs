//! `cuGetProcAddress`, through which the runtime finds every other function, this one included.

use std::ffi::CStr;

use super::driver_hooks;
use crate::dispatch::Call;

/// Functions with a `_v2` took 32-bit sizes in versions before this one.
const WIDE_SIZES_SINCE: i32 = 3020;
const PER_THREAD_DEFAULT_STREAM: u64 = 2;

driver_hooks! {
    "cuGetProcAddress" ["", "_v2"] => get_proc_address,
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
    let variants = super::bindings()
        .map(|binding| binding.hook())
        .filter(|hook| hook.name.as_bytes() == name.to_bytes());
    let wants_per_thread = call.word(3) & PER_THREAD_DEFAULT_STREAM != 0;
    let hook = variants.min_by_key(|hook| super::is_per_thread(hook) != wants_per_thread);
    if let Some(hook) = hook.filter(|hook| {
        *function != 0 && (call.int(2) >= WIDE_SIZES_SINCE || !hook.symbol.contains("_v2"))
    }) {
        *function = crate::hooks::wrap(hook, *function);
    }
    result
}

//! `cuGetProcAddress`, through which the runtime finds every other function, this one included.

use std::ffi::CStr;

use super::driver_hooks;
use crate::hook::{self, Call};

/// Functions with a `_v2` took 32-bit sizes in versions before this one.
const WIDE_SIZES_SINCE: i32 = 3020;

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
    let hook = super::bindings()
        .map(|binding| binding.hook())
        .find(|hook| hook.name.as_bytes() == name.to_bytes());
    if let Some(hook) = hook.filter(|hook| {
        *function != 0 && (call.int(2) >= WIDE_SIZES_SINCE || hook.symbol == hook.name)
    }) {
        *function = hook::wrap(hook, *function);
    }
    result
}

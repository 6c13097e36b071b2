//! The exports and thunks, through which a call reaches [`super::dispatch`].

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

pub(crate) use self::processor::{code, enter, large_argument, skip_surplus_argument};
use super::{Binding, Call};

const _: () = assert!(size_of::<Call>() == 128 && super::MAX_ARGUMENTS == 14);

/// Exports `$symbol`, which enters the hook of `$binding`.
macro_rules! export {
    ($symbol:expr, $binding:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn export() {
            std::arch::naked_asm!(
                $crate::dispatch::entry::code!(load_binding "{binding}"),
                $crate::dispatch::entry::code!(enter),
                binding = sym $binding,
                enter = sym $crate::dispatch::entry::enter,
            )
        }
    };
}

/// As [`export`], where a call goes straight to the real function unless the flag `$gate` is set.
macro_rules! export_gated {
    ($symbol:expr, $binding:path, $gate:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn export() {
            std::arch::naked_asm!(
                $crate::dispatch::entry::code!(load_binding "{binding}"),
                $crate::dispatch::entry::code!(skip_if_gate),
                $crate::dispatch::entry::code!(pass_on),
                "2:",
                $crate::dispatch::entry::code!(enter),
                binding = sym $binding,
                gate = sym $gate,
                enter = sym $crate::dispatch::entry::enter,
            )
        }
    };
}

/// Exports `$symbol` only as a non-default version. Calls bind to it, but `dlsym` skips it, so
/// a cache that patches "the next `munmap`" still patches libc's and still hears `free`.
///
/// With `$values`, only calls with one of them as the argument at `$position` enter the hook. The
/// others jump to the real function, since some never return or come back on another stack.
macro_rules! export_hidden {
    ($symbol:expr, $binding:path $(, $position:tt in [$($value:expr),*])?) => {
        std::arch::global_asm!(
            ".balign 4",
            concat!(".globl pinwatch_", $symbol),
            concat!(".type pinwatch_", $symbol, ", @function"),
            concat!(".symver pinwatch_", $symbol, ", ", $symbol, "@", $crate::dispatch::entry::code!(oldest_version)),
            concat!("pinwatch_", $symbol, ":"),
            $crate::dispatch::entry::code!(load_binding "{binding}"),
            $(
                $($crate::dispatch::entry::code!(skip_if_argument $position $value),)*
                $crate::dispatch::entry::code!(pass_on),
            )?
            "2:",
            $crate::dispatch::entry::code!(enter),
            $($(const $value as i32,)*)?
            binding = sym $binding,
            enter = sym $crate::dispatch::entry::enter,
        );
    };
}

/// Exports `$symbol` for a function that depends on who calls it, such as `dlsym`. `$route`
/// gets three arguments and the return address, and names the function to jump to.
macro_rules! export_routed {
    ($symbol:ident, $route:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                $crate::dispatch::entry::code!(route),
                ".cfi_endproc",
                route = sym $route,
            )
        }
    };
}

pub(crate) use {export, export_gated, export_hidden, export_routed};

const THUNK_BYTES: usize = 16;

/// One entry point for each of [`super::BOUND`].
#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    std::arch::naked_asm!(
        ".balign {bytes}",
        ".set pinwatch_thunk, 0",
        ".rept {count}",
        code!(load_binding "{bound} + pinwatch_thunk * {stride}"),
        code!(enter),
        ".balign {bytes}",
        ".set pinwatch_thunk, pinwatch_thunk + 1",
        ".endr",
        bytes = const THUNK_BYTES,
        count = const super::THUNKS,
        stride = const size_of::<Binding>(),
        bound = sym super::BOUND,
        enter = sym enter,
    )
}

pub fn thunk(index: usize) -> usize {
    (thunks as *const () as usize).next_multiple_of(THUNK_BYTES) + index * THUNK_BYTES
}

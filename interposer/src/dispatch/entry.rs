//! The x86-64 code of the exports and thunks, through which a call reaches [`super::dispatch`].

use std::arch::naked_asm;

use super::{Binding, Call};
use crate::os::arch::Interrupted;

const _: () = assert!(size_of::<Call>() == 128 && super::MAX_ARGUMENTS == 14);

/// Every hook jumps here with its [`Binding`] in r11. Gathers a [`Call`] on the stack, and
/// dispatches it. Words past the real arguments are the caller's own stack, and go unused.
#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push r11",
        "push [rbp + 8]",
        ".irp offset, 72, 64, 56, 48, 40, 32, 24, 16",
        "push [rbp + \\offset]",
        ".endr",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi",
        "push \\register",
        ".endr",
        "mov rdi, rsp",
        "call {dispatch}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        dispatch = sym super::dispatch,
    )
}

/// For a fault: if [`enter`] was reading the caller's stack, it goes on without that word. A word
/// of a pending buffer is no argument.
pub fn skip_surplus_argument(interrupted: &mut Interrupted) -> bool {
    const PUSH_FROM_FRAME: [u8; 2] = [0xff, 0x75];
    const ENTER_BYTES: u64 = 48;
    let ip = interrupted.ip();
    // SAFETY: the address lies in our own code.
    let is_there = ip.wrapping_sub(enter as *const () as u64) < ENTER_BYTES
        && unsafe { (ip as *const [u8; 2]).read() } == PUSH_FROM_FRAME;
    is_there.then(|| interrupted.skip_push(3)).is_some()
}

/// Exports `$symbol`, which enters the hook of `$binding`.
macro_rules! export {
    ($symbol:expr, $binding:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn export() {
            std::arch::naked_asm!("lea r11, [rip + {}]", "jmp {}", sym $binding, sym $crate::dispatch::entry::enter)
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
                "lea r11, [rip + {binding}]",
                "cmp byte ptr [rip + {gate}], 0",
                "jne {enter}",
                "mov r10, [r11 + 8]",
                "test r10, r10",
                "jz {enter}",
                "jmp r10",
                binding = sym $binding,
                gate = sym $gate,
                enter = sym $crate::dispatch::entry::enter,
            )
        }
    };
}

/// Exports `$symbol` only as a non-default version. Calls bind to it, but `dlsym` skips it, so
/// a cache that patches "the next `munmap`" still patches libc's and still hears `free`.
macro_rules! export_hidden {
    ($symbol:expr, $binding:path) => {
        std::arch::global_asm!(
            concat!(".globl pinwatch_", $symbol),
            concat!(".type pinwatch_", $symbol, ", @function"),
            concat!(".symver pinwatch_", $symbol, ", ", $symbol, "@GLIBC_2.2.5"),
            concat!("pinwatch_", $symbol, ":"),
            "lea r11, [rip + {}]",
            "jmp {}",
            sym $binding,
            sym $crate::dispatch::entry::enter,
        );
    };
}

/// As [`export_hidden`], where only calls with one of the `$values` in `$register` enter the hook.
/// The others jump to the real function, since some never return or come back on another stack.
macro_rules! export_filtered {
    ($symbol:expr, $binding:path, $register:literal in [$($value:expr),*]) => {
        std::arch::global_asm!(
            concat!(".globl pinwatch_", $symbol),
            concat!(".type pinwatch_", $symbol, ", @function"),
            concat!(".symver pinwatch_", $symbol, ", ", $symbol, "@GLIBC_2.2.5"),
            concat!("pinwatch_", $symbol, ":"),
            "lea r11, [rip + {binding}]",
            $(concat!("cmp ", $register, ", {} # ", stringify!($value)), "je {enter}",)*
            "mov r10, [r11 + 8]",
            "test r10, r10",
            "jz {enter}",
            "jmp r10",
            $(const $value as i32,)*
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
                "mov rcx, [rsp]",
                ".irp register, rdi, rsi, rdx",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "call {}",
                ".irp register, rdx, rsi, rdi",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp rax",
                ".cfi_endproc",
                sym $route,
            )
        }
    };
}

pub(crate) use {export, export_filtered, export_gated, export_hidden, export_routed};

const THUNK_BYTES: usize = 16;

/// One entry point for each of [`super::BOUND`].
#[unsafe(naked)]
unsafe extern "C" fn thunks() {
    naked_asm!(
        ".balign {bytes}",
        ".set pinwatch_thunk, 0",
        ".rept {count}",
        "lea r11, [rip + {bound} + pinwatch_thunk * {stride}]",
        "jmp {enter}",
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

//! x86-64. A binding travels in r11.

use std::arch::naked_asm;

use crate::dispatch::Call;
use crate::os::arch::Interrupted;

/// Every hook jumps here with its binding. Gathers a [`Call`] on the stack, and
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
        "push rbp",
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
        dispatch = sym crate::dispatch::dispatch,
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

/// The words of a call's only structure of 64 bytes. They follow those of the six registers.
///
/// # Safety
/// That argument must be such a structure.
pub unsafe fn large_argument(call: &Call, _position: usize) -> [usize; 8] {
    std::array::from_fn(|word| call.arguments[6 + word])
}

/// The pieces of the exports. One that skips goes to the label `2`, and so does `pass_on` if the
/// real function is not known yet.
macro_rules! code {
    (oldest_version) => {
        "GLIBC_2.2.5"
    };
    (load_binding $address:literal) => {
        concat!("lea r11, [rip + ", $address, "]")
    };
    (enter) => {
        "jmp {enter}"
    };
    (skip_if_gate) => {
        "cmp byte ptr [rip + {gate}], 0\njne 2f"
    };
    (skip_if_argument 0 $value:expr) => {
        concat!("cmp edi, {} # ", stringify!($value), "\nje 2f")
    };
    (skip_if_argument 1 $value:expr) => {
        concat!("cmp esi, {} # ", stringify!($value), "\nje 2f")
    };
    (pass_on) => {
        "mov r10, [r11 + 8]\ntest r10, r10\njz 2f\njmp r10"
    };
    (route) => {
        "mov rcx, [rsp]
         .irp register, rdi, rsi, rdx
         push \\register
         .cfi_adjust_cfa_offset 8
         .endr
         call {route}
         .irp register, rdx, rsi, rdi
         pop \\register
         .cfi_adjust_cfa_offset -8
         .endr
         jmp rax"
    };
}
pub(crate) use code;

//! aarch64. Each item does what its namesake in `x86_64.rs` does. A binding travels in x9.

use std::arch::naked_asm;

use crate::dispatch::Call;
use crate::os::arch::Interrupted;

#[unsafe(naked)]
pub unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "stp x29, x9, [sp, -16]!",
        "sub sp, sp, 112",
        ".irp offset, 16, 24, 32, 40, 48, 56",
        "ldr x10, [x29, \\offset]",
        "str x10, [sp, \\offset + 48]",
        ".endr",
        "stp x0, x1, [sp]",
        "stp x2, x3, [sp, 16]",
        "stp x4, x5, [sp, 32]",
        "stp x6, x7, [sp, 48]",
        "mov x0, sp",
        "bl {dispatch}",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
        dispatch = sym crate::dispatch::dispatch,
    )
}

pub fn skip_surplus_argument(interrupted: &mut Interrupted) -> bool {
    const LOADS: std::ops::Range<u64> = 16..64;
    let offset = interrupted.ip().wrapping_sub(enter as *const () as u64);
    (LOADS.contains(&offset) && offset.is_multiple_of(8)).then(|| interrupted.skip_load()).is_some()
}

/// The caller passes the address of a copy.
///
/// # Safety
/// That argument must be such a structure.
pub unsafe fn large_argument(call: &Call, position: usize) -> [usize; 8] {
    // SAFETY: passed on to the caller.
    unsafe { call.pointee(position) }.unwrap_or_default()
}

macro_rules! code {
    (oldest_version) => {
        "GLIBC_2.17"
    };
    (load_binding $address:literal) => {
        concat!("adrp x9, ", $address, "\nadd x9, x9, :lo12:", $address)
    };
    (enter) => {
        "b {enter}"
    };
    (skip_if_gate) => {
        "adrp x10, {gate}\nldrb w10, [x10, :lo12:{gate}]\ncbnz w10, 2f"
    };
    (skip_if_argument $position:tt $value:expr) => {
        concat!(
            ".set pinwatch_value, {} // ",
            stringify!($value),
            "\nmov w10, #(pinwatch_value & 0xffff)",
            "\nmovk w10, #((pinwatch_value >> 16) & 0xffff), lsl 16",
            "\ncmp w",
            $position,
            ", w10\nb.eq 2f"
        )
    };
    // A library that checks the targets of branches allows one through x16.
    (pass_on) => {
        "ldr x16, [x9, 8]\ncbz x16, 2f\nbr x16"
    };
    (route) => {
        "mov x3, x30
         stp x0, x1, [sp, -32]!
         .cfi_def_cfa_offset 32
         stp x2, x30, [sp, 16]
         .cfi_offset x30, -8
         bl {route}
         mov x16, x0
         ldp x2, x30, [sp, 16]
         ldp x0, x1, [sp], 32
         .cfi_def_cfa_offset 0
         .cfi_restore x30
         br x16"
    };
}
pub(crate) use code;

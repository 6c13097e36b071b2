//! All that is specific to x86-64: system calls, thread storage, and the code of the exports.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("pinwatch supports x86-64 Linux with glibc only");

use std::arch::{asm, global_asm, naked_asm};

use framehop::x86_64::UnwindRegsX86_64;
pub use framehop::x86_64::{CacheX86_64 as UnwindCache, UnwinderX86_64 as Unwinder};

use crate::hook::{self, Binding, Call};
use crate::thread::Thread;

pub const PAGE: u64 = 4096;
/// Far from where the kernel places mappings, so that ours never fill a hole that the program
/// expects to get back.
pub const PRIVATE_ADDRESSES: usize = 0x7e80_0000_0000;
/// The relocations that store a symbol's address: `R_X86_64_64` and `R_X86_64_GLOB_DAT`.
pub const ADDRESS_RELOCATIONS: [u32; 2] = [1, 6];

/// Returns a negated `errno` on failure.
///
/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> isize {
    let [a, b, c, d, e, f] = arguments;
    let result;
    // SAFETY: this is the kernel's calling convention; the caller vouches for the arguments.
    unsafe {
        asm!("syscall", inlateout("rax") number as isize => result,
             in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
             lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

// `thread_local!` would go through `__tls_get_addr`, which may call `malloc` and `free`.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl pinwatch_thread",
    ".hidden pinwatch_thread",
    "pinwatch_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

/// This thread's storage, zeroed when the thread starts.
#[inline]
pub fn thread_storage() -> *const Thread {
    let address;
    // SAFETY: the initial-exec sequence for the variable above; it only reads the thread pointer.
    unsafe {
        asm!("mov {0}, [rip + pinwatch_thread@gottpoff]", "add {0}, fs:0",
             out(reg) address, options(nostack, pure, nomem));
    }
    address
}

/// Where unwinding starts: the caller's instruction pointer and registers.
#[inline(always)]
pub fn registers() -> (u64, UnwindRegsX86_64) {
    let (ip, sp, bp): (u64, u64, u64);
    // SAFETY: only copies registers.
    unsafe {
        asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
             out("rax") ip, out("rcx") sp, out("rdx") bp, options(nostack, nomem, preserves_flags));
    }
    (ip, UnwindRegsX86_64::new(ip, sp, bp))
}

/// Where the return address lay that unwinding has just followed.
pub fn return_address_place(registers: &UnwindRegsX86_64) -> u64 {
    registers.sp().wrapping_sub(8)
}

const _: () = assert!(size_of::<Call>() == 128 && hook::MAX_ARGUMENTS == 14);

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
        dispatch = sym hook::dispatch,
    )
}

/// Exports `$symbol`, which enters the hook of `$binding`; or else calls `$quick` with a
/// [`hook::QuickCall`]. Its two extra words travel in vector registers, which no hooked function
/// uses, so that the stack need not move.
macro_rules! export {
    ($symbol:expr, $binding:path, $quick:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn export() {
            std::arch::naked_asm!(
                "lea r11, [rip + {}]",
                "movq xmm0, [rsp]",
                "movq xmm1, r11",
                "jmp {}",
                sym $binding,
                sym $quick,
            )
        }
    };
    ($symbol:expr, $binding:path) => {
        #[unsafe(naked)]
        #[unsafe(export_name = $symbol)]
        unsafe extern "C" fn export() {
            std::arch::naked_asm!("lea r11, [rip + {}]", "jmp {}", sym $binding, sym $crate::arch::enter)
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
            sym $crate::arch::enter,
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

/// Defines a function for [`export`] to jump to, which passes its call to `$run`.
macro_rules! quick_entry {
    ($name:ident, $run:path) => {
        #[allow(clippy::too_many_arguments)]
        pub extern "C-unwind" fn $name(
            a: usize,
            b: usize,
            c: usize,
            d: usize,
            e: usize,
            f: usize,
            g: usize,
            return_address: f64,
            binding: f64,
        ) -> usize {
            $run($crate::hook::QuickCall {
                arguments: [a, b, c, d, e, f, g],
                return_address: return_address.to_bits() as usize,
                // SAFETY: the export put the address of its static binding there.
                binding: unsafe { &*(binding.to_bits() as *const $crate::hook::Binding) },
            })
        }
    };
}

pub(crate) use {export, export_hidden, export_routed, quick_entry};

const THUNK_BYTES: usize = 16;

/// One entry point for each of [`hook::BOUND`].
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
        count = const hook::THUNKS,
        stride = const size_of::<Binding>(),
        bound = sym hook::BOUND,
        enter = sym enter,
    )
}

pub fn thunk(index: usize) -> usize {
    (thunks as *const () as usize).next_multiple_of(THUNK_BYTES) + index * THUNK_BYTES
}

/// Whether a function's entry has been overwritten in one of the ways that the caches' hooks use.
///
/// # Safety
/// `function` must be the address of one.
pub unsafe fn begins_with_jump(function: usize) -> bool {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    // SAFETY: code is readable, and no function that makes a system call is shorter.
    let code = unsafe { (function as *const [u8; 8]).read_unaligned() };
    // `jmp`, near or through memory, or a `movabs` of the target into a register.
    matches!(
        code.strip_prefix(&ENDBR64).unwrap_or(&code),
        [0xe9, ..] | [0xff, 0x25, ..] | [0x48 | 0x49, 0xb8..=0xbf, ..]
    )
}

//! aarch64. Each item does what its namesake in `x86_64.rs` does.

use std::arch::{asm, naked_asm};
use std::ffi::c_void;

use framehop::aarch64::PtrAuthMask;
pub use framehop::aarch64::{
    CacheAarch64 as UnwindCache, UnwindRegsAarch64 as Registers, UnwinderAarch64 as Unwinder,
};

use super::{Frame, THREAD_FLAGS};
use crate::os::thread::Thread;

/// `R_AARCH64_ABS64` and `R_AARCH64_GLOB_DAT`.
pub const ADDRESS_RELOCATIONS: [u32; 2] = [257, 1025];
/// A watchpoint here traps before its instruction, which would then have to be single-stepped.
pub const HAS_WATCHPOINTS: bool = false;
/// The bits above may sign a return address.
const ADDRESS: u64 = (1 << 48) - 1;

/// # Safety
/// The arguments must be valid for the call.
#[inline]
pub unsafe fn syscall(number: libc::c_long, arguments: [usize; 6]) -> isize {
    let [a, b, c, d, e, f] = arguments;
    let result;
    // SAFETY: this is the kernel's calling convention; the caller vouches for the arguments.
    unsafe {
        asm!("svc 0", in("x8") number, inlateout("x0") a as isize => result,
             in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}

#[inline]
pub fn thread_storage() -> *const Thread {
    let address;
    // SAFETY: the initial-exec sequence for that variable; it only reads the thread pointer.
    unsafe {
        asm!("adrp {0}, :gottprel:pinwatch_thread", "ldr {0}, [{0}, :gottprel_lo12:pinwatch_thread]",
             "mrs {1}, tpidr_el0", "add {0}, {0}, {1}",
             out(reg) address, out(reg) _, options(nostack, pure, nomem));
    }
    address
}

#[unsafe(naked)]
pub unsafe extern "C-unwind" fn call_on_stack(
    data: *mut c_void,
    function: unsafe extern "C-unwind" fn(*mut c_void, usize),
    top: usize,
) -> usize {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        ".irp pair, \"x19, x20\", \"x21, x22\", \"x23, x24\", \"x25, x26\", \"x27, x28\", \"d8, d9\", \"d10, d11\", \"d12, d13\", \"d14, d15\"",
        "stp \\pair, [sp, -16]!",
        ".endr",
        "cbz x2, 2f",
        "mov sp, x2",
        "2:",
        "mov x9, x1",
        "mov x1, x29",
        "blr x9",
        "mov x0, 0",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

#[unsafe(naked)]
pub unsafe extern "C" fn return_from(frame: usize, result: usize) -> ! {
    naked_asm!(
        "sub sp, x0, 144",
        "mov x0, x1",
        ".irp pair, \"d14, d15\", \"d12, d13\", \"d10, d11\", \"d8, d9\", \"x27, x28\", \"x25, x26\", \"x23, x24\", \"x21, x22\", \"x19, x20\", \"x29, x30\"",
        "ldp \\pair, [sp], 16",
        ".endr",
        "ret",
    )
}

/// `link` is the link register.
pub(super) fn registers(link: u64, sp: u64, frame_pointer: u64) -> Registers {
    Registers::new_with_ptr_auth_mask(PtrAuthMask(ADDRESS), link, sp, frame_pointer)
}

pub struct Interrupted<'a>(&'a mut libc::mcontext_t);

impl Interrupted<'_> {
    /// # Safety
    /// `context` must be the third argument of the handler that is running.
    pub unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: passed on to the caller.
        Self(unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext })
    }

    pub fn ip(&self) -> u64 {
        self.0.pc
    }

    pub fn sp(&self) -> u64 {
        self.0.sp
    }

    pub fn arguments(&self) -> [u64; 3] {
        [0, 1, 2].map(|register| self.0.regs[register])
    }

    /// The kernel puts the fault's syndrome in one of the records that follow the registers.
    pub fn is_faulting_store(&self) -> bool {
        const RECORDS_AT: usize = 288;
        const SYNDROME: u32 = 0x4553_5201;
        const IS_WRITE: u32 = 1 << 6;
        // SAFETY: the structure ends with 4 KiB of records, each after its kind and its size.
        let mut records: &[u32] =
            unsafe { &*(&raw const *self.0).byte_add(RECORDS_AT).cast::<[u32; 1024]>() };
        while let &[kind, size @ (8..), low, ..] = records {
            if kind == SYNDROME {
                return low & IS_WRITE != 0;
            }
            records = records.get(size as usize / 4..).unwrap_or_default();
        }
        false
    }

    pub fn frame(&self, is_fault: bool) -> Frame {
        let words = [self.0.regs[30], self.sp(), self.0.regs[29]];
        Frame { ip: self.ip(), after_access: self.ip() + u64::from(is_fault), words }
    }

    /// Steps over a load, which leaves anything in its register.
    pub fn skip_load(&mut self) {
        self.0.pc += 4;
    }
}

/// A function's variables lie above its return address.
pub fn end_of_frame(caller: &Registers) -> u64 {
    caller.sp()
}

/// `None` for a function that keeps no frame record.
pub fn return_address_word(
    [own, _]: [&Registers; 2],
    ip: u64,
    read: &mut impl FnMut(u64) -> Result<u64, ()>,
) -> Option<(u64, u64)> {
    let place = own.fp().wrapping_add(8);
    read(place).ok().filter(|word| word & ADDRESS == ip).map(|word| (place, word))
}

pub fn ends_by_frame_pointer(_: [&Registers; 2]) -> bool {
    true
}

pub fn frame_pointer(registers: &Registers) -> u64 {
    registers.fp()
}

pub fn frame_pointer_places([own, _]: [&Registers; 2]) -> impl Iterator<Item = u64> {
    [own.fp()].into_iter()
}

/// The caches load an address into a register, in up to five instructions, and branch through that.
///
/// # Safety
/// `function` must be the address of one.
pub unsafe fn begins_with_jump(function: usize) -> bool {
    const BRANCH: u32 = 0b101;
    const BRANCH_TO_REGISTER: u32 = 0xd61f_0000;
    // SAFETY: code is readable, and no function that makes a system call is shorter.
    let code = unsafe { (function as *const [u32; 6]).read() };
    code[0] >> 26 == BRANCH || code.iter().any(|word| word & !0x3e0 == BRANCH_TO_REGISTER)
}

/// # Safety
/// The stack must be unused, and `run` must not touch thread-local storage, which is the caller's.
pub unsafe fn spawn(top: usize, run: extern "C" fn() -> !) -> isize {
    let result;
    // SAFETY: the new thread leaves this block only by the call, on its own stack.
    unsafe {
        asm!("svc 0", "cbnz x0, 2f", "mov x29, 0", "blr x9", "2:",
             in("x8") libc::SYS_clone, inlateout("x0") THREAD_FLAGS as isize => result, in("x1") top,
             in("x9") run, options(nostack));
    }
    result
}

/// # Safety
/// `buffer` must be a `jmp_buf` of glibc's.
#[unsafe(naked)]
pub unsafe extern "C" fn jump_target(buffer: usize) -> usize {
    // glibc keeps the stack pointer in the fourteenth word, hidden by a key that a buffer of our
    // own gives away.
    naked_asm!(
        "stp x0, x30, [sp, -16]!",
        "sub sp, sp, 320",
        "mov x0, sp",
        "bl _setjmp",
        "ldr x1, [sp, 104]",
        "mov x2, sp",
        "eor x1, x1, x2",
        "add sp, sp, 320",
        "ldp x0, x30, [sp], 16",
        "ldr x0, [x0, 104]",
        "eor x0, x0, x1",
        "ret",
    )
}

#[inline]
pub fn ask_valgrind(request: u64, argument: i64) -> u64 {
    let (words, answer) = ([request, argument as u64, 0, 0, 0, 0], 0u64);
    let result;
    // SAFETY: the rotations add up to two whole turns, and valgrind only reads `words`.
    unsafe {
        asm!("ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61",
             "orr x10, x10, x10",
             in("x4") &words, inlateout("x3") answer => result, options(nostack, readonly));
    }
    result
}

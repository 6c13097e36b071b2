//! x86-64.

use std::arch::{asm, naked_asm};
use std::ffi::c_void;

pub use framehop::x86_64::{
    CacheX86_64 as UnwindCache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Unwinder,
};

use super::{Frame, THREAD_FLAGS};
use crate::os::thread::Thread;

/// The relocations that store a symbol's address: `R_X86_64_64` and `R_X86_64_GLOB_DAT`.
pub const ADDRESS_RELOCATIONS: [u32; 2] = [1, 6];
pub const HAS_WATCHPOINTS: bool = true;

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

/// This thread's storage, zeroed when the thread starts.
#[inline]
pub fn thread_storage() -> *const Thread {
    let address;
    // SAFETY: the initial-exec sequence for that variable; it only reads the thread pointer.
    unsafe {
        asm!("mov {0}, [rip + pinwatch_thread@gottpoff]", "add {0}, fs:0",
             out(reg) address, options(nostack, pure, nomem));
    }
    address
}

/// Calls `function` with `data` and the address of this call's own frame, on the stack that ends at
/// `top`, or on this one if that is zero. Returns zero, or what [`return_from`] is given.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn call_on_stack(
    data: *mut c_void,
    function: unsafe extern "C-unwind" fn(*mut c_void, usize),
    top: usize,
) -> usize {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".irp register, rbx, r12, r13, r14, r15, rax",
        "push \\register",
        ".endr",
        "test rdx, rdx",
        "cmovnz rsp, rdx",
        "mov rax, rsi",
        "mov rsi, rbp",
        "call rax",
        "xor eax, eax",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Makes the [`call_on_stack`] with that `frame` return `result` now.
#[unsafe(naked)]
pub unsafe extern "C" fn return_from(frame: usize, result: usize) -> ! {
    naked_asm!(
        "mov rax, rsi",
        "lea rsp, [rdi - 40]",
        ".irp register, r15, r14, r13, r12, rbx, rbp",
        "pop \\register",
        ".endr",
        "ret",
    )
}

pub(super) fn registers(ip: u64, sp: u64, frame_pointer: u64) -> Registers {
    Registers::new(ip, sp, frame_pointer)
}

/// The registers of the code that a signal has interrupted.
pub struct Interrupted<'a>(&'a mut [libc::greg_t; 23]);

impl Interrupted<'_> {
    /// # Safety
    /// `context` must be the third argument of the handler that is running.
    pub unsafe fn new(context: *mut c_void) -> Self {
        // SAFETY: passed on to the caller.
        Self(unsafe { &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs })
    }

    fn get(&self, register: libc::c_int) -> u64 {
        self.0[register as usize] as u64
    }

    pub fn ip(&self) -> u64 {
        self.get(libc::REG_RIP)
    }

    pub fn sp(&self) -> u64 {
        self.get(libc::REG_RSP)
    }

    /// The registers in which a function gets its first three arguments.
    pub fn arguments(&self) -> [u64; 3] {
        [libc::REG_RDI, libc::REG_RSI, libc::REG_RDX].map(|register| self.get(register))
    }

    pub fn is_faulting_store(&self) -> bool {
        self.get(libc::REG_ERR) & 2 != 0
    }

    /// A fault comes before its instruction, and a watchpoint's trap after it.
    pub fn frame(&self, is_fault: bool) -> Frame {
        let words = [self.ip(), self.sp(), self.get(libc::REG_RBP)];
        Frame { ip: self.ip(), after_access: self.ip() + u64::from(is_fault), words }
    }

    /// Steps over a `push` of `length` bytes, which leaves anything in its word.
    pub fn skip_push(&mut self, length: i64) {
        self.0[libc::REG_RIP as usize] += length;
        self.0[libc::REG_RSP as usize] -= 8;
    }
}

/// The address below which all variables lie of the function that unwinding has just left.
pub fn end_of_frame(caller: &Registers) -> u64 {
    caller.sp().wrapping_sub(8)
}

/// The address and the value of the word from which unwinding has just taken `ip`. Like the next
/// functions, it takes the registers from before and after that step.
#[inline]
pub fn return_address_word(
    [_, caller]: [&Registers; 2],
    ip: u64,
    _read: &mut impl FnMut(u64) -> Result<u64, ()>,
) -> Option<(u64, u64)> {
    Some((end_of_frame(caller), ip))
}

/// Whether the frame's size may vary, as with an array of variable size.
pub fn ends_by_frame_pointer([own, caller]: [&Registers; 2]) -> bool {
    caller.sp() == own.bp().wrapping_add(16)
}

pub fn frame_pointer(registers: &Registers) -> u64 {
    registers.bp()
}

/// Where the function may have saved its caller's frame pointer.
pub fn frame_pointer_places([_, caller]: [&Registers; 2]) -> impl Iterator<Item = u64> {
    const SAVED_REGISTERS: u64 = 6;
    (0..SAVED_REGISTERS).map(|it| caller.sp() - 16 - 8 * it)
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

/// Starts a thread that libc does not know of, on the stack that ends at `top`. Returns a negated
/// `errno` on failure.
///
/// # Safety
/// The stack must be unused, and `run` must not touch thread-local storage, which is the caller's.
pub unsafe fn spawn(top: usize, run: extern "C" fn() -> !) -> isize {
    let result;
    // SAFETY: the new thread leaves this block only by the call, on its own stack.
    unsafe {
        asm!("syscall", "test rax, rax", "jnz 2f", "xor ebp, ebp", "call r12", "2:",
             inlateout("rax") libc::SYS_clone as isize => result, in("rdi") THREAD_FLAGS as usize,
             in("rsi") top, in("r12") run, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

/// The stack pointer to which `longjmp` would return.
///
/// # Safety
/// `buffer` must be a `jmp_buf` of glibc's.
pub unsafe fn jump_target(buffer: usize) -> usize {
    let key: usize;
    // SAFETY: glibc keeps the stack pointer in the seventh word, and the key that hides it in the
    // thread's control block.
    unsafe {
        asm!("mov {}, fs:0x30", out(reg) key, options(nostack, pure, nomem));
        (buffer as *const usize).add(6).read().rotate_right(17) ^ key
    }
}

/// Makes a request of valgrind. On a real processor these instructions do nothing, and give zero.
#[inline]
pub fn ask_valgrind(request: u64, argument: i64) -> u64 {
    let (words, answer) = ([request, argument as u64, 0, 0, 0, 0], 0u64);
    let result;
    // SAFETY: the rotations add up to two whole turns, and valgrind only reads `words`.
    unsafe {
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
             in("rax") &words, inlateout("rdx") answer => result, options(nostack, readonly));
    }
    result
}

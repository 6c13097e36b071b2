//! What is specific to the processor in system calls, thread storage and stacks.

#[cfg(not(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_os = "linux",
    target_env = "gnu"
)))]
compile_error!("pinwatch supports x86-64 and aarch64 Linux with glibc only");

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

pub use self::processor::*;
use crate::os::thread::Thread;

/// Far from where the kernel places mappings, so that ours never fill a hole that the program
/// expects to get back.
pub const PRIVATE_ADDRESSES: usize = 0x7e80_0000_0000;

/// The flags of a thread that libc does not know of.
const THREAD_FLAGS: i32 =
    libc::CLONE_VM | libc::CLONE_FS | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_THREAD;

// `thread_local!` would go through `__tls_get_addr`, which may call `malloc` and `free`.
std::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl pinwatch_thread",
    ".hidden pinwatch_thread",
    "pinwatch_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

/// Where unwinding starts: the return address and the registers of the caller of a [`call_on_stack`].
/// That address lies just below its stack pointer.
///
/// # Safety
/// `frame` must be that of a call which is still running.
#[inline]
pub unsafe fn registers_at(frame: usize) -> (u64, Registers) {
    // SAFETY: the frame begins with the caller's frame pointer and the return address.
    let [frame_pointer, ip] = unsafe { *(frame as *const [u64; 2]) };
    (ip, registers(ip, frame as u64 + 16, frame_pointer))
}

/// The registers from which a stack can be unwound. All are zero if there are none.
#[derive(Clone, Copy)]
pub struct Frame {
    pub ip: u64,
    /// Just past some byte of the instruction that made the access, as a return address would be.
    pub after_access: u64,
    /// What [`registers`] takes.
    words: [u64; 3],
}

impl Frame {
    pub fn registers(self) -> (u64, Registers) {
        let [first, sp, frame_pointer] = self.words;
        (self.ip, registers(first, sp, frame_pointer))
    }
}

//! Stacks for our signal handler, for the threads whose own stacks hold protected pages.

use crate::os::sys;

#[derive(Default)]
pub struct AlternateStacks(Vec<(u32, usize)>);

impl AlternateStacks {
    /// The program's own handlers run there too.
    const BYTES: usize = 1 << 20;

    /// Returns whether this thread has one now.
    pub fn provide(&mut self) -> bool {
        let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: `stack` is writable.
        let asked =
            unsafe { sys::call(libc::SYS_sigaltstack, [0, sys::address_of_mut(&mut stack)]) };
        if asked.is_err() || stack.ss_flags & libc::SS_DISABLE == 0 {
            return asked.is_ok();
        }
        let Some(base) = self.take_unused() else { return false };
        self.0.push((sys::thread_id(), base));
        stack = libc::stack_t { ss_sp: base as _, ss_flags: 0, ss_size: Self::BYTES };
        // SAFETY: the stack stays mapped, and is this thread's for as long as it lives.
        unsafe { sys::call(libc::SYS_sigaltstack, [sys::address_of(&stack), 0]) }.is_ok()
    }

    fn take_unused(&mut self) -> Option<usize> {
        let is_unused = |&(thread, _): &(u32, usize)| {
            let arguments = [std::process::id() as usize, thread as usize, 0];
            // SAFETY: signal zero only asks whether the thread exists.
            thread == sys::thread_id() || unsafe { sys::call(libc::SYS_tgkill, arguments) }.is_err()
        };
        match self.0.iter().position(is_unused) {
            Some(place) => Some(self.0.swap_remove(place).1),
            None => super::pool::Chunk::new(Self::BYTES as u64)
                .map(|chunk| std::mem::ManuallyDrop::new(chunk).start),
        }
    }
}

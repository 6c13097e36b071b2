//! What the library knows about the calling thread.

use std::cell::Cell;

use pinwatch_trace::{Site, Span};

use crate::os::{arch, sys};

/// All zeroes is a valid value, and the initial one.
pub struct Thread {
    /// Inside the tracker. Hooks entered meanwhile, as from a signal handler, only forward.
    pub busy: Cell<bool>,
    /// Inside a verbs registration: `ibv_reg_mr` calls `ibv_reg_mr_iova2`.
    pub registering: Cell<bool>,
    /// The queue pair whose next data go to or from a peer's memory, with its key and address.
    pub remote_access: Cell<(u64, (u32, u64))>,
    /// Inside a call of NCCL's; and how many of its groups are open.
    pub is_in_nccl: Cell<bool>,
    pub nccl_groups: Cell<u32>,
    /// Inside an allocator call or a mapping wrapper, which will report its own releases.
    pub releasing: Cell<bool>,
    /// Inside a call of the guard's own.
    pub repairing: Cell<bool>,
    /// While the guard tells the caches of a release: whose hooks have heard, by [`pinwatch_trace::Hooks`].
    pub telling: Cell<bool>,
    pub reached: Cell<[bool; 2]>,
    /// Inside a call around which memory is measured.
    pub measuring: Cell<bool>,
    /// The program's MPI call that is under way.
    pub mpi_call: Cell<Option<&'static str>>,
    /// The address of what is to be done first if the program jumps out of that.
    pub cleanup: Cell<usize>,
    /// The GPU driver call under way, if its `call` is not zero.
    pub driver_call: Cell<Site>,
    /// The program has called a GPU driver here. So this is not a thread that runs host functions,
    /// where no such call may be made.
    pub may_call_driver: Cell<bool>,
    /// Inside any hooked call of a GPU driver.
    pub is_in_gpu_call: Cell<bool>,
    /// While a signal is handled: where the program stood.
    pub interrupted: Cell<arch::Frame>,
    /// Which of the signals that we share the program takes to be blocked.
    pub blocked: Cell<u64>,
    /// The latest fault that was not ours, with the number of protections that had been lifted.
    pub retried_fault: Cell<(u64, u64)>,
    /// The part of the stack that is known to be readable.
    pub readable_stack: Cell<Span>,
    /// See [`super::side_stack`]: the one that it is on, the frame from which the program's
    /// stack is unwound, and the frame to which failed work returns.
    pub side_stack: Cell<usize>,
    pub origin: Cell<usize>,
    pub way_out: Cell<usize>,
    /// The index of the one that it last took from the pool.
    pub pooled_stack: Cell<usize>,
    id: Cell<u32>,
    errno: Cell<*mut i32>,
}

impl Thread {
    #[inline]
    pub fn current() -> &'static Self {
        // SAFETY: zeroed storage is a valid `Thread`. It outlives every call on its thread, and
        // its cells keep the reference from crossing to another.
        unsafe { &*arch::thread_storage() }
    }

    #[inline]
    pub fn id(&self) -> u32 {
        if self.id.get() == 0 {
            self.id.set(sys::thread_id());
        }
        self.id.get()
    }

    #[inline(always)]
    pub fn preserving_errno<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: libc gives each thread an `errno` that lives as long as the thread.
        unsafe {
            if self.errno.get().is_null() {
                self.errno.set(libc::__errno_location());
            }
            let saved = *self.errno.get();
            let result = work();
            *self.errno.get() = saved;
            result
        }
    }

    pub fn forget_id(&self) {
        self.id.set(0);
    }

    pub fn is_in_driver(&self) -> bool {
        self.driver_call.get().call != 0
    }

    /// What MPI and the driver allocate for themselves needs no allocation site.
    pub fn is_in_library(&self) -> bool {
        self.mpi_call.get().is_some() || self.is_in_driver()
    }

    /// Whether `address` is not far above where this thread left its own stack.
    pub fn may_have_on_stack(&self, address: u64) -> bool {
        address.wrapping_sub(self.origin.get() as u64) < 1 << 30
    }

    /// Whether `address` lies on the stack of this thread, unless it is the main one. glibc keeps
    /// a thread's storage at the top of its stack.
    pub fn has_on_secondary_stack(&self, address: u64) -> bool {
        let stack = Span { start: self.origin.get() as u64, end: sys::address_of(self) as u64 };
        stack.range().contains(&address) && stack.len() < 1 << 30
    }
}

/// Sets a cell until it is dropped, also when an exception or a cancellation unwinds the call.
pub struct Scoped<'a, T: Copy> {
    cell: &'a Cell<T>,
    before: T,
}

impl<'a, T: Copy> Scoped<'a, T> {
    #[inline]
    pub fn set(cell: &'a Cell<T>, value: T) -> Self {
        Self { cell, before: cell.replace(value) }
    }
}

impl<T: Copy> Drop for Scoped<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.cell.set(self.before);
    }
}

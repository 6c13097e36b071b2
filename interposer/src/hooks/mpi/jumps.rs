//! An error handler may leave an MPI call by an exception or by `longjmp`. What the call has begun
//! must be ended then too.

use crate::dispatch::{Import, entry};
use crate::os::thread::Thread;
use crate::os::{arch, sys};

/// One link of a list that runs up the stack.
struct Cleanup<'a> {
    run: &'a dyn Fn(),
    outer: usize,
    /// Tells a link from what has overwritten one that was left by a jump that is not hooked.
    seal: u64,
}

const SEAL: u64 = 0x70c1_ea4a_b1e5_ea1d;

impl Cleanup<'_> {
    fn pop_and_run(&self) {
        Thread::current().cleanup.set(self.outer);
        (self.run)();
    }
}

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        self.pop_and_run();
    }
}

/// Runs `work`, and `cleanup` if that does not return.
#[inline(always)]
pub fn or_else<R>(cleanup: &dyn Fn(), work: impl FnOnce() -> R) -> R {
    let list = &Thread::current().cleanup;
    let link = Cleanup { run: cleanup, outer: list.get(), seal: SEAL };
    list.set(sys::address_of(&link));
    let result = work();
    list.set(link.outer);
    std::mem::forget(link);
    result
}

/// A jump further up the stack than this is taken to go to another stack.
const LONGEST_JUMP: usize = 64 << 20;

/// # Safety
/// `buffer` must be the argument of a `longjmp` that is about to be made.
unsafe fn clean_up(buffer: usize) {
    // SAFETY: passed on to the caller.
    let (list, target) = (&Thread::current().cleanup, unsafe { arch::jump_target(buffer) });
    while list.get() != 0 && (1..LONGEST_JUMP).contains(&target.wrapping_sub(list.get())) {
        // SAFETY: the link lies on the stack, in a frame that the jump has not left yet.
        let link = unsafe { &*(list.get() as *const Cleanup) };
        if link.seal != SEAL {
            return list.set(0);
        }
        link.pop_and_run();
    }
}

macro_rules! jumps {
    ($($symbol:ident),*) => {
        $(mod $symbol {
            use super::*;
            pub static REAL: Import = Import::new(stringify!($symbol));
            unsafe extern "C" fn route(buffer: usize) -> usize {
                // SAFETY: this is the argument of the program's call.
                unsafe { clean_up(buffer) };
                REAL.address().unwrap_or(0)
            }
            entry::export_routed!($symbol, route);
        })*

        /// Done early, since the first call may come from a signal handler.
        pub fn resolve() {
            $($symbol::REAL.address();)*
        }
    };
}

jumps!(longjmp, _longjmp, siglongjmp, __longjmp_chk);

//! A thread that writes out a trace file that is not mapped, once the process has fallen quiet.
//! Without it, such a file would never show the call in which a rank hangs.
//!
//! Like the monitor's readers, it is unknown to libc, has no thread-local storage and never allocates.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{LOCK, TRACKER, is_active};
use crate::os::{arch, sys};

const STACK_BYTES: usize = 64 << 10;
const PERIOD_MICROSECONDS: i64 = 250_000;

/// Set by every step.
pub static WAS_BUSY: AtomicBool = AtomicBool::new(false);
static STACK: Stack = Stack(UnsafeCell::new([0; _]));

struct Stack(UnsafeCell<[u128; STACK_BYTES / 16]>);
// SAFETY: only the one thread uses it.
unsafe impl Sync for Stack {}

/// At most once in a process.
pub fn start() {
    // SAFETY: no thread of this process has the stack, and `run` uses no thread-local storage.
    sys::with_signals_blocked(|| unsafe { arch::spawn(STACK.0.get() as usize + STACK_BYTES, run) });
}

extern "C" fn run() -> ! {
    let mut is_behind = false;
    loop {
        sys::nap(PERIOD_MICROSECONDS);
        if WAS_BUSY.swap(false, Relaxed) {
            is_behind = true;
        } else if is_behind && let Some(fd) = LOCK.0.with(|_| false, write_out) {
            is_behind = false;
            // Other hosts see the file only once it has reached the server.
            // SAFETY: takes no pointers.
            fd.map(|fd| unsafe { sys::call(libc::SYS_fdatasync, [fd as usize]) });
        }
    }
}

/// Returns the file's descriptor.
fn write_out() -> Option<i32> {
    // SAFETY: the pointer is null or a leaked box, and the lock makes this its only borrow.
    let tracker = unsafe { (*TRACKER.0.get()).as_mut() }.filter(|_| is_active())?;
    let storage = tracker.ring().memory_mut();
    storage.flush();
    storage.fd()
}

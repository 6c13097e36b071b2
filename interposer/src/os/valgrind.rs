//! Under valgrind, which replaces `free` and checks the addresses in each system call.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::arch;

const IS_RUNNING: u64 = 0x1001;
const CHANGE_ERROR_DISABLEMENT: u64 = 0x1801;

static IS_PRESENT: AtomicBool = AtomicBool::new(false);

/// Runs when the library is loaded.
pub fn detect() {
    IS_PRESENT.store(arch::ask_valgrind(IS_RUNNING, 0) != 0, Relaxed);
}

#[inline(always)]
pub fn is_present() -> bool {
    IS_PRESENT.load(Relaxed)
}

/// Our work lets the kernel try addresses that may be bad, which is no error of the program's.
#[inline(always)]
pub fn hush(is_on: bool) {
    if is_present() {
        change_disablement(if is_on { 1 } else { -1 });
    }
}

#[cold]
fn change_disablement(change: i64) {
    arch::ask_valgrind(CHANGE_ERROR_DISABLEMENT, change);
}

//! Calls by which a program takes a descriptor's number, unaware that we have it open.
//! A page witness is lost with its pipe, so ours moves to another number first.

use libc::c_int;

use crate::dispatch::{Binding, Call, exported};
use crate::os::descriptors;
use crate::session;

const FAILED: usize = usize::MAX;

static BINDINGS: [&Binding; 3] = [
    exported!("close", "close", FAILED, |call| taking(call, call.int(0))),
    exported!("dup2", "dup2", FAILED, |call| taking(call, call.int(1))),
    exported!("dup3", "dup3", FAILED, |call| taking(call, call.int(1))),
];

/// Done early, since the first call may come from a signal handler.
pub fn resolve() {
    for binding in BINDINGS {
        binding.real();
    }
}

fn taking(call: &Call, fd: c_int) -> usize {
    // A child of `vfork` shares our memory, but has descriptors of its own.
    if descriptors::may_be_ours(fd) && session::is_owner() {
        session::record(|_| descriptors::vacate(fd));
    }
    call.forward()
}

//! All that the library ever prints.

use std::sync::atomic::{AtomicBool, Ordering};

use pinwatch_trace::job::Launch;

use crate::os::descriptors::Descriptor;
use crate::os::{options, sys};

static WARNED: AtomicBool = AtomicBool::new(false);

/// Prints `problem` unless this process, or another of its job on this host, has warned before.
/// One that `is_fatal` has stopped the tracker, on which the guard depends.
pub fn warn(problem: &str, is_fatal: bool) {
    if !WARNED.swap(true, Ordering::Relaxed) && is_first_of_job("warned") {
        let guard = if is_fatal && options::guards() { ", and it is NOT GUARDED" } else { "" };
        print(&format!(
            "pinwatch: warning: {problem}. The job runs on, but its trace is incomplete{guard}.\n"
        ));
    }
}

/// For a setting that has a default, so that the trace does not suffer.
pub fn bad_setting(problem: &str) {
    if is_first_of_job("setting") {
        print(&format!("pinwatch: warning: {problem}.\n"));
    }
}

/// Needs no memory.
pub fn print(line: &str) {
    // SAFETY: `line` is readable for its length.
    let _ = sys::without_signals(|| unsafe {
        sys::call(libc::SYS_write, [2, sys::address_of(line), line.len()])
    });
}

/// Binds a name in the abstract socket namespace, which needs no disk and vanishes with the
/// process. The socket never listens and never sends.
pub fn is_first_of_job(topic: &str) -> bool {
    let Some(launch) = Launch::of_this_process() else { return true };
    let family = (libc::AF_UNIX as u16).to_ne_bytes();
    let address = [&family, format!("\0pinwatch-{topic}-{}", launch.job).as_bytes()].concat();
    let kind = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as usize;
    // SAFETY: takes no pointers.
    let socket = unsafe { sys::call(libc::SYS_socket, [libc::AF_UNIX as usize, kind, 0]) };
    let Ok(socket) = socket.and_then(|fd| Descriptor::adopt(fd as i32)) else { return true };
    // SAFETY: `address` is a `sockaddr_un` of the given length.
    let bound = unsafe {
        sys::call(
            libc::SYS_bind,
            [socket.fd() as usize, sys::address_of(&address[..]), address.len()],
        )
    };
    if bound.is_ok() {
        std::mem::forget(socket);
    }
    bound != Err(libc::EADDRINUSE)
}

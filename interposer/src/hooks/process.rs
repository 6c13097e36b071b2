//! `fork`, after which a child may share pages that the network has pinned.

use crate::hook::{Binding, Call, exported, invoke};
use crate::{elf, session, sys};

#[used]
static FORK: &Binding = exported!("fork", "fork", usize::MAX, fork);

fn fork(call: &mut Call) -> usize {
    let child = call.forward();
    if child as i32 > 0
        && session::record(|recorder| recorder.has_network_registrations()) == Some(true)
        && !sys::preserving_errno(is_protected)
    {
        session::record(|recorder| recorder.forked(child as u32));
    }
    child
}

/// Whether libibverbs keeps registered pages from a child, or the kernel copies them for it.
fn is_protected() -> bool {
    let by_verbs = match elf::next("ibv_is_fork_initialized") {
        // SAFETY: the function takes nothing, and returns zero for no protection.
        Some(is_initialized) => (unsafe { invoke(is_initialized, []) } as i32) != 0,
        None => {
            ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].iter().any(|name| std::env::var_os(name).is_some())
        }
    };
    by_verbs || kernel_version() >= (5, 9)
}

fn kernel_version() -> (u32, u32) {
    // SAFETY: `utsname` is plain data, which the kernel fills with NUL-terminated names.
    let release = unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&mut names);
        std::ffi::CStr::from_ptr(names.release.as_ptr()).to_string_lossy().into_owned()
    };
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

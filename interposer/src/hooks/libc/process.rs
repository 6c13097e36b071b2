//! `fork`, after which a child may share pages that the network has pinned.

use crate::dispatch::{Binding, Call, exported, invoke};
use crate::os::{elf, sys};
use crate::session;

#[used]
static FORK: &Binding = exported!("fork", "fork", usize::MAX, fork);

fn fork(call: &mut Call) -> usize {
    let child = call.forward();
    if child as i32 > 0
        && session::record(|tracker| tracker.has_network_registrations()) == Some(true)
        && session::shielded(|| sys::preserving_errno(is_protected)) == Some(false)
    {
        session::observe("fork", |tracker, call| tracker.forked(call, child as u32));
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
    let release = sys::text_of(&sys::system_names().release);
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

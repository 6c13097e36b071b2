//! `fork`, after which a child may share pages that the network has pinned, and the other calls after
//! which a write may copy a page.

use pinwatch_trace::Span;

use crate::dispatch::{Binding, Call, exported, invoke};
use crate::host::watch::protection;
use crate::host::witness;
use crate::os::{elf, sys};
use crate::session;

#[used]
static FORK: &Binding = exported!("fork", "fork", usize::MAX, fork);

static BINDINGS: [&Binding; 2] = [
    exported!("_Fork", "fork", usize::MAX, fork_without_handlers),
    exported!("mprotect", "mprotect", usize::MAX, protect),
];

/// Done early, since the first call may come from a signal handler or an allocator.
pub fn resolve() {
    for binding in BINDINGS {
        binding.real();
    }
}

fn fork_without_handlers(call: &mut Call) -> usize {
    // SAFETY: these are our fork handlers, each at its time.
    unsafe {
        witness::note_fork();
        let child = fork(call);
        if child as i32 == 0 {
            session::in_forked_child()
        } else {
            witness::note_fork()
        }
        child
    }
}

fn protect(call: &mut Call) -> usize {
    let result = call.forward();
    protection::forget_rights();
    if result as i32 == 0 && call.int(2) & libc::PROT_WRITE == 0 {
        session::record(|tracker| {
            let span = Span::new(call.word(0), call.word(1));
            let is_in_use = tracker.spans_in_use(span).next().is_some();
            if is_in_use && witness::is_misled_by_protection() {
                tracker.write_protected(span);
            }
        });
    }
    result
}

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
    by_verbs || sys::kernel_version() >= (5, 9)
}

//! Listens to the notifications that the caches get, to know what they heard and what they missed.
//! Subscribing installs no hook: where a cache has none, nothing is heard.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinwatch_trace::{Hooks, Span, facts};

use super::lifecycle::state;
use crate::dispatch::invoke;
use crate::os::elf;
use crate::os::thread::Thread;
use crate::session;

const UCM_VM_UNMAPPED: usize = 1 << 17;
const UCM_MEM_TYPE_FREE: usize = 1 << 21;
const UCM_NO_INSTALL: usize = 1 << 24;

pub fn subscribe() {
    if let Some(register) = elf::next("opal_mem_hooks_register_release") {
        // SAFETY: takes a callback and its data. It refuses if Open MPI has no hooks, or knows the callback.
        if unsafe { invoke(register, [open_mpi_heard as *const () as usize, 0]) } as i32 == 0 {
            state(facts::LISTENING_TO_OPEN_MPI, "");
        }
    }
    static UCX: AtomicUsize = AtomicUsize::new(0);
    if let Some(register) = elf::next("ucm_set_event_handler")
        .filter(|&register| UCX.swap(register, Relaxed) != register)
    {
        let events = UCM_VM_UNMAPPED | UCM_MEM_TYPE_FREE | UCM_NO_INSTALL;
        // SAFETY: takes the events, a priority, a callback and its data, and returns a status byte.
        if unsafe { invoke(register, [events, 0, ucx_heard as *const () as usize, 0]) } as i8 == 0 {
            state(facts::LISTENING_TO_UCX, "");
        }
    }
}

/// May run inside the allocator.
fn heard(name: &'static str, hooks: Hooks, start: u64, length: u64) {
    let thread = Thread::current();
    if thread.telling.get() {
        let mut reached = thread.reached.get();
        reached[hooks as usize] = true;
        return thread.reached.set(reached);
    }
    let (span, is_wrapped) = (Span::new(start, length), thread.releasing.get());
    session::observe(name, |tracker, call| tracker.heard(call, hooks, span, is_wrapped));
}

extern "C" fn open_mpi_heard(start: u64, length: u64) {
    heard("munmap", Hooks::OpenMpi, start, length);
}

/// Both events start with an address and a length.
extern "C" fn ucx_heard(_: u32, event: &[u64; 2]) {
    heard("munmap", Hooks::Ucx, event[0], event[1]);
}

//! Our signal handler, and the calls that would take a signal from it.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{SA_NODEFER, SA_RESETHAND, SA_RESTART, SIG_DFL, SIG_IGN, c_int, siginfo_t};

use crate::dispatch::{Binding, Call, gated};
use crate::hooks::accesses;
use crate::hooks::mpi::jumps;
use crate::host::signals::{self, ARE_TAKEN, Action, FATAL, WATCHING};
use crate::os::thread::Thread;
use crate::os::{options, sys};
use crate::session::{self, endings};

static IS_ON: AtomicBool = AtomicBool::new(false);

static BINDINGS: &[&Binding] = &[
    gated!(ARE_TAKEN, "sigaction", "sigaction", set_action),
    gated!(ARE_TAKEN, "signal", "signal", |call| set_handler(call, SA_RESTART)),
    gated!(ARE_TAKEN, "sysv_signal", "signal", |call| set_handler(call, SA_RESETHAND | SA_NODEFER)),
    gated!(ARE_TAKEN, "__sysv_signal", "signal", |call| set_handler(
        call,
        SA_RESETHAND | SA_NODEFER
    )),
    gated!(IS_ON, "sigprocmask", "sigprocmask", set_mask),
    gated!(IS_ON, "pthread_sigmask", "pthread_sigmask", set_mask),
];

/// Done early, since the first call may come from a signal handler.
pub fn resolve() {
    BINDINGS.iter().for_each(|binding| _ = binding.real());
    IS_ON.store(options::watches_accesses(), Relaxed);
    signals::prepare(on_signal);
}

unsafe extern "C-unwind" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: these are the handler's own arguments.
    unsafe {
        if options::watches_accesses() && accesses::is_access(signal, info, context) {
            return;
        }
        let handler = signals::programs(signal).handler;
        let ending = (FATAL.contains(&signal) && handler != SIG_IGN)
            .then(|| endings::note_signal(info, context, handler != SIG_DFL))
            .flatten();
        jumps::or_else(&|| endings::went_on(ending), || signals::pass_on(signal, info, context));
        // A handler that wants the process to die resets the action. `abort` does so itself.
        if ending.is_some() && signal != libc::SIGABRT && signals::is_handled(signal) {
            endings::went_on(ending);
        }
    }
}

/// A child of `vfork` shares our memory, but has handlers of its own.
fn shared_signal(call: &Call) -> Option<c_int> {
    Some(call.int(0)).filter(|&it| {
        (FATAL.contains(&it) || WATCHING.contains(&it))
            && session::is_owner()
            && signals::is_shared(it)
    })
}

fn set_action(call: &mut Call) -> usize {
    let Some(signal) = shared_signal(call) else { return call.forward() };
    let old = libc::sigaction::from(signals::programs(signal));
    // SAFETY: both arguments are null or point to an action.
    unsafe {
        call.pointee::<libc::sigaction>(1)
            .inspect(|&new| signals::set_programs(signal, new.into()));
        if let Some(place) = (call.arguments[2] as *mut libc::sigaction).as_mut() {
            *place = old;
        }
    }
    0
}

fn set_handler(call: &Call, flags: c_int) -> usize {
    let handler = call.arguments[1];
    let Some(signal) = shared_signal(call).filter(|_| handler != libc::SIG_ERR) else {
        return call.forward();
    };
    let old = signals::programs(signal).handler;
    signals::set_programs(signal, Action { handler, flags, mask: 0 });
    old
}

/// A fault would kill a thread that has blocked its signal, and a trap would go unseen. So the two
/// stay open, and only read back as blocked.
fn set_mask(call: &mut Call) -> usize {
    let (shared, blocked) =
        (WATCHING.iter().map(|it| 1u64 << (it - 1)).sum::<u64>(), &Thread::current().blocked);
    // SAFETY: the argument is null or points to a set, whose first word holds all of Linux's signals.
    let (before, wanted) = (blocked.get(), unsafe { call.pointee::<u64>(1) });
    let mut set = [0u64; size_of::<libc::sigset_t>() / 8];
    if let Some(wanted) = wanted.filter(|_| call.int(0) != libc::SIG_UNBLOCK) {
        set[0] = wanted & !shared;
        call.arguments[1] = sys::address_of(&set);
    }
    let result = call.forward();
    if result as i32 == 0 {
        blocked.set(match (wanted.map(|it| it & shared), call.int(0)) {
            (None, _) => before,
            (Some(wanted), libc::SIG_BLOCK) => before | wanted,
            (Some(wanted), libc::SIG_UNBLOCK) => before & !wanted,
            (Some(wanted), _) => wanted,
        });
        // SAFETY: as above, and the call has just filled that set.
        if let Some(old) = unsafe { (call.arguments[2] as *mut u64).as_mut() } {
            *old |= before;
        }
    }
    result
}

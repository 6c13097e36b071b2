//! Records how the process begins to end: by a signal, by `MPI_Abort` or by `exit`.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use libc::{c_int, siginfo_t};
use pinwatch_trace::{Ending, Exit, facts};
use pinwatch_tracker::UNRECORDED_SIGNALS;

use super::{is_owner, observe, record};
use crate::os::arch::Interrupted;
use crate::os::thread::{Scoped, Thread};
use crate::os::{side_stack, sys};

/// A runtime such as Java's handles faults all day long. After this many, only those are recorded
/// that no handler gets.
const ROUTINE_SIGNALS: u32 = 100;
static HANDLED_SIGNALS: AtomicU32 = AtomicU32::new(0);

/// Returns what [`went_on`] takes.
pub fn note(name: &'static str, how: Exit, number: i32) -> Option<u64> {
    observe(name, |tracker, call| tracker.ending(call, Ending { how, number, code: 0 }, 0))?
}

pub fn went_on(ending: Option<u64>) {
    ending.map(|ending| record(|tracker| tracker.went_on(ending)));
}

/// Only this handler learns the status.
pub(super) fn listen_for_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, usize), argument: usize) -> c_int;
    }
    extern "C" fn exiting(status: c_int, _: usize) {
        is_owner().then(|| note("exit", Exit::Return, status & 0xff));
    }
    // SAFETY: the handler is a function of a library that is never unloaded.
    unsafe { on_exit(exiting, 0) };
}

/// As [`note`], for a signal. `is_handled` says whether a handler of the program's will get it.
///
/// # Safety
/// `info` and `context` must be the arguments of the handler that is running.
#[inline(never)]
pub unsafe fn note_signal(
    info: *mut siginfo_t,
    context: *mut c_void,
    is_handled: bool,
) -> Option<u64> {
    let is_routine = is_handled && HANDLED_SIGNALS.load(Relaxed) > ROUTINE_SIGNALS;
    (!is_routine && is_owner()).then_some(())?;
    let handled = HANDLED_SIGNALS.fetch_add(is_handled.into(), Relaxed);
    // SAFETY: passed on to the caller.
    let (info, frame) = unsafe { (&*info, Interrupted::new(context).frame(true)) };
    // SAFETY: the kernel fills in the address for a fault.
    let address = if info.si_code > 0 { unsafe { info.si_addr() as u64 } } else { 0 };
    let _entered = side_stack::enter_hook();
    let _interrupted = Scoped::set(&Thread::current().interrupted, frame);
    let ending = Ending { how: Exit::Signal, number: info.si_signo, code: info.si_code };
    // While we are on a side stack, another handler would take the alternate stack to be unused.
    sys::with_signals_blocked(|| {
        observe(facts::INSTRUCTION, |tracker, call| {
            if is_handled && handled == ROUTINE_SIGNALS {
                tracker.report(&UNRECORDED_SIGNALS);
            }
            // Inside a GPU driver's call, the site would be that call's.
            call.site.set(None);
            tracker.ending(call, ending, address)
        })
    })?
}

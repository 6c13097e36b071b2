//! Under `--watch-access`: the signals by which the program's loads and stores are seen.

pub mod copy;
pub mod substitutions;

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{c_int, siginfo_t};
use pinwatch_trace::{Affects, Operation, Sensor, facts};
use pinwatch_tracker::Gap;

use crate::dispatch::entry;
use crate::host::Code;
use crate::host::watch::{protection, watchpoints};
use crate::os::arch::Interrupted;
use crate::os::thread::{Scoped, Thread};
use crate::os::{options, side_stack};
use crate::session::watches::{self, Step};

static STRING_FUNCTION: Gap = Gap {
    name: "watch-string-functions",
    affects: Affects::Detail,
    text: "a function such as strlen read a small pending buffer. That was not judged, since those \
           functions read past the ends of their own arguments",
};

/// The variant of `memmove` that libc has chosen. It is also its `memcpy`.
static MEMMOVE: AtomicUsize = AtomicUsize::new(0);

/// Runs when the library is loaded.
pub fn prepare() {
    if options::watches_accesses() {
        watchpoints::open();
        // SAFETY: the handler is a function of a library that is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(substitutions::reset)) };
        MEMMOVE.store(libc::memmove as *const () as usize, Relaxed);
    }
}

/// `siginfo_t`, as the kernel fills it for a fault or for the trap of a perf event.
#[repr(C)]
struct Fault {
    numbers: [c_int; 2],
    code: c_int,
    address: u64,
    mark: u64,
    event_type: u32,
    /// The signal was blocked, and the thread has moved on.
    is_late: u32,
}

/// Deals with a signal that one of our sensors has raised, and returns whether it was one.
///
/// # Safety
/// The arguments must be those of the handler that is running.
pub unsafe fn is_access(signal: c_int, info: *mut siginfo_t, context: *mut c_void) -> bool {
    const ACCESS_ERROR: c_int = 2;
    const PERF_TRAP: c_int = 6;
    // SAFETY: the kernel passes these two, and the information is larger than a `Fault`.
    let (fault, mut interrupted) = unsafe { (&*info.cast::<Fault>(), Interrupted::new(context)) };
    match (signal, fault.code) {
        (libc::SIGSEGV, ACCESS_ERROR) => on_fault(fault.address, &mut interrupted),
        (libc::SIGTRAP, PERF_TRAP) if fault.mark == watchpoints::MARK => {
            (fault.is_late == 0).then(|| on_trap(fault.address, &interrupted));
            true
        }
        _ => false,
    }
}

/// Returns whether the instruction is to run again.
fn on_fault(address: u64, interrupted: &mut Interrupted) -> bool {
    if !protection::covers(address) {
        // Another thread may have lifted the protection since the fault.
        let attempt = (address, protection::lifted());
        return Thread::current().retried_fault.replace(attempt) != attempt;
    }
    if entry::skip_surplus_argument(interrupted) {
        return true;
    }
    let operation =
        if interrupted.is_faulting_store() { Operation::Store } else { Operation::Load };
    let accessed = at_instruction(interrupted, true, |step, code| {
        let ticket = step.protecting(address)?;
        match code {
            Some(_) => step.accessed(ticket, address, operation, Sensor::Page),
            None => step.unprotect(ticket),
        }
        Some(code.map(|_| ticket))
    });
    match accessed.flatten() {
        Some(ticket) => ticket.into_iter().for_each(substitutions::open),
        None => protection::lift_at(address),
    }
    true
}

fn on_trap(address: u64, interrupted: &Interrupted) {
    let accessed = at_instruction(interrupted, false, |step, code| {
        let (ticket, start) = step.trapping(address)?;
        if code? == Code::Libc
            && !step.has_changed(address)
            && !is_meant(interrupted, start, address)
        {
            step.tracker.report(&STRING_FUNCTION);
            return None;
        }
        step.trapped(address).then_some(ticket)
    });
    accessed.into_iter().flatten().for_each(substitutions::open);
}

/// Whether a function of libc's has read the word at `address` on purpose. Only `memmove` keeps
/// within its bounds; any other must have been given the buffer that begins at `start`.
fn is_meant(interrupted: &Interrupted, start: u64, address: u64) -> bool {
    const MEMMOVE_BYTES: u64 = 0x700;
    /// How far its loops run ahead of, or behind, their pointer.
    const STRIDE: u64 = 512;
    let [first, second, count] = interrupted.arguments();
    let is_memmove = interrupted.ip().wrapping_sub(MEMMOVE.load(Relaxed) as u64) < MEMMOVE_BYTES;
    first == start
        || second == start
        || is_memmove && second.abs_diff(address) <= count.saturating_add(STRIDE)
}

/// Runs `work` as a call that the interrupted instruction made. It is told whose code that is,
/// unless a library or pinwatch was at work.
fn at_instruction<R>(
    interrupted: &Interrupted,
    is_fault: bool,
    work: impl FnOnce(&mut Step, Option<Code>) -> R,
) -> Option<R> {
    let thread = Thread::current();
    let is_in_hook = thread.is_in_library()
        || thread.is_in_gpu_call.get()
        || crate::os::side_stack::holds(interrupted.sp() as usize);
    let _entered = side_stack::enter_hook();
    let _interrupted = Scoped::set(&thread.interrupted, interrupted.frame(is_fault));
    watches::step(facts::INSTRUCTION, |step| {
        let code = step.tracker.host().stacks.code_at(interrupted.ip());
        work(
            step,
            Some(code).filter(|it| !is_in_hook && !matches!(it, Code::Ours | Code::Communication)),
        )
    })
}

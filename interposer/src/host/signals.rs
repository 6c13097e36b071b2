//! Shares the signals of a crash, and those of `--watch-access`, with their other owners. Our handler
//! stands in front, with the mask and flags that the program asked for, and the program sets and
//! reads back only its own.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use libc::{SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, c_int, siginfo_t};

use crate::dispatch::Import;
use crate::os::{options, sys, valgrind};

pub type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);

pub const FATAL: [c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];
/// Under `--watch-access`, these also come in a correct program.
pub const WATCHING: [c_int; 2] = [libc::SIGSEGV, libc::SIGTRAP];

/// Whether our handler is in front. Until then, the program's calls go straight to libc.
pub static ARE_TAKEN: AtomicBool = AtomicBool::new(false);
static OURS: AtomicUsize = AtomicUsize::new(0);
static SIGACTION: Import = Import::new("sigaction");
/// By signal.
static PROGRAMS: [Stored; libc::SIGSEGV as usize + 1] = [const {
    Stored { handler: AtomicUsize::new(0), flags: AtomicI32::new(0), mask: AtomicU64::new(0) }
}; _];

#[derive(Clone, Copy)]
pub struct Action {
    pub handler: usize,
    pub flags: c_int,
    pub mask: u64,
}

struct Stored {
    handler: AtomicUsize,
    flags: AtomicI32,
    mask: AtomicU64,
}

impl From<libc::sigaction> for Action {
    fn from(action: libc::sigaction) -> Self {
        // SAFETY: a set begins with the word that holds all of Linux's signals.
        let mask = unsafe { (&raw const action.sa_mask).cast::<u64>().read() };
        Self { handler: action.sa_sigaction, flags: action.sa_flags, mask }
    }
}

impl From<Action> for libc::sigaction {
    fn from(Action { handler, flags, mask }: Action) -> Self {
        // SAFETY: the structure is plain data, and its set begins with that word.
        unsafe {
            let mut action = Self { sa_sigaction: handler, sa_flags: flags, ..std::mem::zeroed() };
            (&raw mut action.sa_mask).cast::<u64>().write(mask);
            action
        }
    }
}

fn stored(signal: c_int) -> &'static Stored {
    &PROGRAMS[signal as usize]
}

/// Sets the real action if one is given, and returns the one before.
fn exchange(signal: c_int, action: Option<Action>) -> Option<Action> {
    let new = action.map(libc::sigaction::from);
    let mut old = libc::sigaction::from(Action { handler: 0, flags: 0, mask: 0 });
    let arguments =
        [signal as usize, new.as_ref().map_or(0, sys::address_of), sys::address_of_mut(&mut old)];
    // SAFETY: these are the arguments of `sigaction`.
    sys::preserving_errno(|| unsafe { SIGACTION.succeeds(arguments) }).then(|| old.into())
}

/// Runs when the library is loaded. It installs nothing yet.
pub fn prepare(handler: Handler) {
    OURS.store(handler as usize, Relaxed);
    SIGACTION.address();
}

fn is_watching(signal: c_int) -> bool {
    options::watches_accesses() && WATCHING.contains(&signal)
}

fn is_ours(action: Action) -> bool {
    action.handler == OURS.load(Relaxed)
}

fn is_in_front(signal: c_int) -> bool {
    exchange(signal, None).is_some_and(is_ours)
}

/// Puts our handler in front, also of one that was installed past the hooks. Returns whether it is.
pub fn take(signal: c_int) -> bool {
    ARE_TAKEN.store(true, Relaxed);
    exchange(signal, None).is_some_and(|action| {
        is_ours(action) || {
            set_programs(signal, action);
            is_in_front(signal)
        }
    })
}

/// Valgrind reports a crash itself, and would show our handler in it.
pub fn take_fatal() {
    if OURS.load(Relaxed) != 0 && !valgrind::is_present() {
        FATAL.into_iter().for_each(|signal| _ = take(signal));
    }
}

/// Whether the program's action for this signal is the one that we keep for it. A handler that was
/// installed past the hooks may call ours, so we step in front of it only if we must.
pub fn is_shared(signal: c_int) -> bool {
    match is_watching(signal) {
        true => take(signal),
        false => FATAL.contains(&signal) && is_in_front(signal),
    }
}

/// What the program would read back without us.
pub fn programs(signal: c_int) -> Action {
    let Stored { handler, flags, mask } = stored(signal);
    Action { handler: handler.load(Relaxed), flags: flags.load(Relaxed), mask: mask.load(Relaxed) }
}

pub fn set_programs(signal: c_int, action: Action) {
    let Stored { handler, flags, mask } = stored(signal);
    flags.store(action.flags, Relaxed);
    mask.store(action.mask, Relaxed);
    handler.store(action.handler, Relaxed);
    // A protected page may be part of the stack itself, and so may a fault that ends the process.
    let stack = if is_watching(signal) || action.handler == SIG_DFL { SA_ONSTACK } else { 0 };
    let flags = action.flags & !SA_RESETHAND | SA_SIGINFO | stack;
    let ours = Action { handler: OURS.load(Relaxed), flags, ..action };
    // An ignored signal stays ignored across `exec`, which a handled one does not.
    let is_left_alone = action.handler == SIG_IGN && !is_watching(signal);
    exchange(signal, Some(if is_left_alone { action } else { ours }));
}

/// For a forked child.
pub fn give_back_all() {
    if ARE_TAKEN.swap(false, Relaxed) {
        FATAL.into_iter().chain(WATCHING).for_each(give_back);
    }
}

/// Until [`take_fatal`]. UCX installs its handler past the hooks when it is loaded, and must not
/// take ours for the one before.
pub fn give_back_fatal() {
    FATAL.into_iter().filter(|&signal| !is_watching(signal)).for_each(give_back);
}

fn give_back(signal: c_int) {
    is_in_front(signal).then(|| exchange(signal, Some(programs(signal))));
}

/// Whether a handler of the program's would get the signal now.
pub fn is_handled(signal: c_int) -> bool {
    let real = exchange(signal, None).map(|it| if is_ours(it) { programs(signal) } else { it });
    real.is_some_and(|action| ![SIG_DFL, SIG_IGN].contains(&action.handler))
}

/// Does what the kernel would have done with a signal that is not ours.
///
/// # Safety
/// The arguments must be those of our handler.
pub unsafe fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: passed on to the caller.
    let (action, code) = (programs(signal), unsafe { (*info).si_code });
    match action.handler {
        SIG_IGN if code <= 0 => {}
        SIG_DFL | SIG_IGN => {
            exchange(signal, Some(Action { handler: SIG_DFL, ..action }));
            // An instruction that has faulted runs again. Anything else is sent again.
            if signal != libc::SIGSEGV || code <= 0 || code == libc::SI_KERNEL {
                let (process, thread) = (std::process::id() as usize, sys::thread_id() as usize);
                let arguments = [process, thread, signal as usize, info as usize];
                // SAFETY: a thread may send itself any signal's information.
                let _ = unsafe { sys::call(libc::SYS_rt_tgsigqueueinfo, arguments) };
            }
        }
        handler => {
            if action.flags & SA_RESETHAND != 0 {
                set_programs(signal, Action { handler: SIG_DFL, ..action });
            }
            // SAFETY: the program installed this function, which may ignore the last two arguments.
            unsafe { std::mem::transmute::<usize, Handler>(handler)(signal, info, context) }
        }
    }
}

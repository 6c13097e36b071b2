//! Shares SIGSEGV and SIGTRAP with their other owners. Our handler stands in front, with the mask
//! and flags that the program asked for, and the program sets and reads back only its own.

use std::ffi::c_void;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use libc::{SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, c_int, siginfo_t};

use crate::dispatch::Import;
use crate::os::sys;

pub type Handler = unsafe extern "C-unwind" fn(c_int, *mut siginfo_t, *mut c_void);

pub const SHARED: [c_int; 2] = [libc::SIGSEGV, libc::SIGTRAP];

/// Whether our handler is in front. Until then, the program's calls go straight to libc.
pub static ARE_TAKEN: AtomicBool = AtomicBool::new(false);
static OURS: AtomicUsize = AtomicUsize::new(0);
static SIGACTION: Import = Import::new("sigaction");
static PROGRAMS: [Stored; 2] = [const {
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
    &PROGRAMS[usize::from(signal == libc::SIGTRAP)]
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

/// Puts our handler in front, also of one that was installed past the hooks. Returns whether it is.
pub fn take(signal: c_int) -> bool {
    let is_ours = |action: Action| action.handler == OURS.load(Relaxed);
    ARE_TAKEN.store(true, Relaxed);
    exchange(signal, None).is_some_and(|action| {
        is_ours(action) || {
            set_programs(signal, action);
            exchange(signal, None).is_some_and(is_ours)
        }
    })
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
    // The protected page may be part of the stack itself.
    let flags = action.flags & !SA_RESETHAND | SA_SIGINFO | SA_ONSTACK;
    exchange(signal, Some(Action { handler: OURS.load(Relaxed), flags, ..action }));
}

/// For a forked child.
pub fn give_back() {
    if ARE_TAKEN.swap(false, Relaxed) {
        for signal in SHARED {
            let is_ours = exchange(signal, None).is_some_and(|it| it.handler == OURS.load(Relaxed));
            is_ours.then(|| exchange(signal, Some(programs(signal))));
        }
    }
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

/// Stacks for our handler, for the threads whose own stacks hold protected pages.
#[derive(Default)]
pub struct AlternateStacks(Vec<(u32, usize)>);

impl AlternateStacks {
    /// The program's own handlers run there too.
    const BYTES: usize = 1 << 20;

    /// Returns whether this thread has one now.
    pub fn provide(&mut self) -> bool {
        let mut stack = libc::stack_t { ss_sp: std::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
        // SAFETY: `stack` is writable.
        let asked =
            unsafe { sys::call(libc::SYS_sigaltstack, [0, sys::address_of_mut(&mut stack)]) };
        if asked.is_err() || stack.ss_flags & libc::SS_DISABLE == 0 {
            return asked.is_ok();
        }
        let Some(base) = self.take_unused() else { return false };
        self.0.push((sys::thread_id(), base));
        stack = libc::stack_t { ss_sp: base as _, ss_flags: 0, ss_size: Self::BYTES };
        // SAFETY: the stack stays mapped, and is this thread's for as long as it lives.
        unsafe { sys::call(libc::SYS_sigaltstack, [sys::address_of(&stack), 0]) }.is_ok()
    }

    fn take_unused(&mut self) -> Option<usize> {
        let is_unused = |&(thread, _): &(u32, usize)| {
            let arguments = [std::process::id() as usize, thread as usize, 0];
            // SAFETY: signal zero only asks whether the thread exists.
            thread == sys::thread_id() || unsafe { sys::call(libc::SYS_tgkill, arguments) }.is_err()
        };
        match self.0.iter().position(is_unused) {
            Some(place) => Some(self.0.swap_remove(place).1),
            None => super::pool::Chunk::new(Self::BYTES as u64)
                .map(|chunk| std::mem::ManuallyDrop::new(chunk).start),
        }
    }
}

//! How a call reaches a hook and then the real function.
//!
//! Every hooked function takes only integers and pointers, so one entry path serves them all,
//! whatever the types of an MPI library's handles are.

pub mod entry;

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};

use crate::os::{elf, side_stack};

/// `MPI_Rget_accumulate` has 13.
pub const MAX_ARGUMENTS: usize = 14;
/// How many functions found at run time can be wrapped.
pub const THUNKS: usize = 1024;

pub struct Hook {
    pub symbol: &'static str,
    /// What the trace calls it.
    pub name: &'static str,
    pub run: fn(&mut Call) -> usize,
    /// What to return if no library defines the function.
    pub if_missing: usize,
}

/// A hook, and the function that it stands in front of.
#[repr(C)]
pub struct Binding {
    hook: AtomicPtr<Hook>,
    real: AtomicUsize,
}

/// The bindings of the thunks.
pub static BOUND: [Binding; THUNKS] =
    [const { Binding { hook: AtomicPtr::new(ptr::null_mut()), real: AtomicUsize::new(0) } };
        THUNKS];

impl Binding {
    /// For an export, whose real function is looked up when it is first called.
    pub const fn new(hook: &'static Hook) -> Self {
        Self { hook: AtomicPtr::new(ptr::from_ref(hook).cast_mut()), real: AtomicUsize::new(0) }
    }

    #[inline]
    pub fn hook(&self) -> &'static Hook {
        // SAFETY: a binding can be reached only after a static hook has been stored in it.
        unsafe { &*self.hook.load(Acquire) }
    }

    #[inline]
    pub fn real(&self) -> Option<usize> {
        match self.real.load(Relaxed) {
            0 => self.resolve(),
            real => Some(real),
        }
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        elf::next(self.hook().symbol).inspect(|&real| self.real.store(real, Relaxed))
    }

    /// For when the library behind an export may have been unloaded.
    pub fn forget_real(&self) {
        self.real.store(0, Relaxed);
    }
}

/// A function that runs `hook` in front of `real`; `None` once the thunks are used up.
pub fn wrap(hook: &'static Hook, real: usize) -> Option<usize> {
    let hook = ptr::from_ref(hook).cast_mut();
    if (entry::thunk(0)..entry::thunk(THUNKS)).contains(&real) {
        return Some(real);
    }
    for (index, binding) in BOUND.iter().enumerate() {
        let claimed = binding.real.compare_exchange(0, real, AcqRel, Acquire);
        if claimed.is_ok() {
            binding.hook.store(hook, Release);
        }
        if claimed.is_ok() || claimed == Err(real) && binding.hook.load(Acquire) == hook {
            return Some(entry::thunk(index));
        }
    }
    None
}

/// One call, as [`entry::enter`] lays it out.
#[repr(C)]
pub struct Call {
    pub arguments: [usize; MAX_ARGUMENTS],
    /// The address of the caller's frame pointer, which its return address follows.
    pub frame: usize,
    pub binding: &'static Binding,
}

#[inline(never)]
pub extern "C-unwind" fn dispatch(call: &mut Call) -> usize {
    let (hook, _entered) = (call.hook(), side_stack::enter_hook());
    if call.binding.real().is_some() { (hook.run)(call) } else { hook.if_missing }
}

impl Call {
    #[inline]
    pub fn hook(&self) -> &'static Hook {
        self.binding.hook()
    }

    #[inline]
    pub fn name(&self) -> &'static str {
        self.hook().name
    }

    pub fn return_address(&self) -> usize {
        // SAFETY: a `Call` does not outlive the frame that `enter` has made for it.
        unsafe { *(self.frame as *const usize).add(1) }
    }

    /// An argument of type `int`, whose upper half is garbage.
    #[inline]
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    #[inline]
    pub fn word(&self, index: usize) -> u64 {
        self.arguments[index] as u64
    }

    /// What an argument points to, or `None` if it is null.
    ///
    /// # Safety
    /// The API must declare the argument as a pointer to a `T`, which is valid at this point.
    #[inline]
    pub unsafe fn pointee<T: Copy>(&self, index: usize) -> Option<T> {
        let pointer = self.arguments[index] as *const T;
        // SAFETY: passed on to the caller.
        (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
    }

    /// Calls the real function.
    #[inline]
    pub fn forward(&self) -> usize {
        match self.binding.real() {
            // SAFETY: these are the arguments that the program meant for this very function.
            Some(real) => unsafe { invoke(real, self.arguments) },
            None => self.hook().if_missing,
        }
    }
}

/// # Safety
/// `function` must take integers and pointers only, and `arguments` must be valid for it.
/// Surplus arguments are harmless, since the caller removes them from the stack.
#[inline]
pub unsafe fn invoke<const N: usize>(function: usize, arguments: [usize; N]) -> usize {
    type W = usize;
    type Function = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W, W) -> W;
    type InRegisters = unsafe extern "C-unwind" fn(W, W, W, W, W, W) -> W;
    let mut all = [0; MAX_ARGUMENTS];
    all[..N].copy_from_slice(&arguments);
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n] = all;
    // SAFETY: passed on to the caller.
    unsafe {
        if N <= 6 {
            return std::mem::transmute::<usize, InRegisters>(function)(a, b, c, d, e, f);
        }
        std::mem::transmute::<usize, Function>(function)(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
    }
}

/// Declares a hook and exports its symbol. Evaluates to the export's binding.
macro_rules! exported {
    ($symbol:expr, $name:expr, $if_missing:expr, $run:expr) => {{
        static BINDING: $crate::dispatch::Binding =
            $crate::dispatch::Binding::new(&$crate::dispatch::Hook {
                symbol: $symbol,
                name: $name,
                run: $run,
                if_missing: $if_missing,
            });
        $crate::dispatch::entry::export!($symbol, BINDING);
        &BINDING
    }};
}

/// As [`exported`], for a function of libc's that is hooked only while the flag `$gate` is set.
macro_rules! gated {
    ($gate:path, $symbol:expr, $name:expr, $run:expr) => {{
        static BINDING: $crate::dispatch::Binding =
            $crate::dispatch::Binding::new(&$crate::dispatch::Hook {
                symbol: $symbol,
                name: $name,
                run: |call| match $gate.load(std::sync::atomic::Ordering::Relaxed) {
                    true => ($run as fn(&mut $crate::dispatch::Call) -> usize)(call),
                    false => call.forward(),
                },
                if_missing: usize::MAX,
            });
        $crate::dispatch::entry::export_gated!($symbol, BINDING, $gate);
        &BINDING
    }};
}

pub(crate) use {exported, gated};

/// A function of another library that pinwatch calls itself.
pub struct Import {
    name: &'static str,
    address: AtomicUsize,
    /// [`elf::changes`] as of the latest search that found nothing.
    absent_since: AtomicU64,
    may_come_later: bool,
}

impl Import {
    pub const fn new(name: &'static str) -> Self {
        let (address, absent_since) = (AtomicUsize::new(0), AtomicU64::new(u64::MAX));
        Self { name, address, absent_since, may_come_later: true }
    }

    /// For one that only some versions have, and that is not asked for before its library is loaded.
    pub const fn optional(name: &'static str) -> Self {
        Self { may_come_later: false, ..Self::new(name) }
    }

    #[inline]
    pub fn address(&self) -> Option<usize> {
        match self.address.load(Relaxed) {
            0 => self.resolve(),
            address => Some(address),
        }
    }

    #[cold]
    fn resolve(&self) -> Option<usize> {
        (self.may_come_later || self.absent_since.load(Relaxed) == u64::MAX).then_some(())?;
        let changes = Some(elf::changes()).filter(|&it| it != self.absent_since.load(Relaxed))?;
        let found = elf::next(self.name);
        match found {
            Some(address) => self.address.store(address, Relaxed),
            None => self.absent_since.store(changes, Relaxed),
        }
        found
    }

    pub fn forget(&self) {
        self.address.store(0, Relaxed);
        self.absent_since.store(u64::MAX, Relaxed);
    }

    /// Whether the function exists and returned zero, which is success in MPI and CUDA.
    ///
    /// # Safety
    /// As for [`invoke`].
    #[inline]
    pub unsafe fn succeeds<const N: usize>(&self, arguments: [usize; N]) -> bool {
        // SAFETY: passed on to the caller.
        self.address().is_some_and(|function| unsafe { invoke(function, arguments) } as i32 == 0)
    }

    /// The answer of a function that takes `input` and a pointer to write the answer to.
    ///
    /// # Safety
    /// The function must have that signature, and `input` must be valid for it.
    #[inline]
    pub unsafe fn ask<T: Default>(&self, input: usize) -> Option<T> {
        let mut answer = T::default();
        // SAFETY: passed on to the caller.
        unsafe { self.succeeds([input, crate::os::sys::address_of_mut(&mut answer)]) }
            .then_some(answer)
    }
}

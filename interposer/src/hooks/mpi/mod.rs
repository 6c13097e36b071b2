//! MPI, in any of its binary interfaces.
//!
//! Both `MPI_X` and `PMPI_X` are exported: Fortran bindings and tools in front of us call the
//! second. Only the outermost call of a thread is recorded, so each is recorded once.

mod abi;
mod arguments;
mod collectives;
mod completion;
mod datatypes;
mod decoding;
mod extensions;
mod io;
mod lifecycle;
mod listeners;
mod local;
mod one_sided;
mod open_mpi;
mod point_to_point;
mod queries;
mod transfer;
mod verify;

use self::abi::Abi;
use crate::dispatch::{Binding, Call};
use crate::os::sys;
use crate::os::thread::Thread;
use crate::session::measure;
use crate::{guard, session};

/// `MPI_ERR_OTHER` or its neighbour `MPI_ERR_INTERN`, depending on the interface.
const NO_SUCH_CALL: usize = 16;

/// Declares hooks as `"Name" ["suffix", ...] => hook`, where `_c` is the large-count form.
macro_rules! mpi_hooks {
    ($($name:literal [$($suffix:literal),*] => $run:expr,)*) => {
        pub static BINDINGS: &[&$crate::dispatch::Binding] = &[$($(
            $crate::hooks::mpi::mpi_hooks!(@one "MPI_", $name, $suffix, $run),
            $crate::hooks::mpi::mpi_hooks!(@one "PMPI_", $name, $suffix, $run),
        )*)*];
    };
    (@one $prefix:literal, $name:literal, $suffix:literal, $run:expr) => {
        $crate::dispatch::exported!(
            concat!($prefix, $name, $suffix),
            concat!("MPI_", $name, $suffix),
            $crate::hooks::mpi::NO_SUCH_CALL,
            |call| $crate::hooks::mpi::outermost(call, $run)
        )
    };
}
use mpi_hooks;

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    let families = [
        point_to_point::BINDINGS,
        completion::BINDINGS,
        collectives::BINDINGS,
        collectives::EXTENSIONS,
        extensions::BINDINGS,
        one_sided::BINDINGS,
        io::BINDINGS,
        local::BINDINGS,
        lifecycle::BINDINGS,
        datatypes::BINDINGS,
        verify::BINDINGS,
    ];
    families.into_iter().flatten().copied()
}

pub fn forget_addresses() {
    if Abi::forget_if_unloaded() {
        queries::IMPORTS.iter().for_each(|import| import.forget());
        datatypes::forget_predefined();
        verify::forget_addresses();
    }
}

/// A call from further down the stack than this is taken to be on another stack.
const DEEPEST_CALL: usize = 1 << 20;

/// Marks a thread as inside an MPI call, also until an exception or a cancellation unwinds it.
struct Inside(&'static Thread);

impl Inside {
    #[inline(always)]
    fn enter(thread: &'static Thread, name: &'static str, frame: usize) -> Self {
        thread.mpi_call.set(Some(name));
        thread.mpi_frame.set(frame);
        Self(thread)
    }
}

impl Drop for Inside {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.mpi_call.set(None);
    }
}

fn outermost(call: &mut Call, run: fn(&mut Call, &Abi) -> usize) -> usize {
    // The position on the stack tells a nested call from one after a `longjmp` out of MPI.
    let (thread, frame) = (Thread::current(), sys::address_of(call));
    let is_nested = thread.mpi_call.get().is_some()
        && (1..DEEPEST_CALL).contains(&thread.mpi_frame.get().wrapping_sub(frame));
    if is_nested || !session::begin() {
        return call.forward();
    }
    let _inside = Inside::enter(thread, call.name(), frame);
    guard::around_transfer();
    let result = match Abi::current() {
        Some(abi) => measure::around(call.name(), || run(call, abi)),
        None => call.forward(),
    };
    guard::around_transfer();
    result
}

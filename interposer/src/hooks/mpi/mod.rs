//! MPI, in any of its binary interfaces.
//!
//! Both `MPI_X` and `PMPI_X` are exported: Fortran bindings and tools in front of us call the
//! second. A call inside another is recorded only if a callback of the program's makes it, so each
//! is recorded once.

mod abi;
mod arguments;
mod beginning;
mod collectives;
mod completion;
mod copies;
mod datatypes;
mod decoding;
mod extensions;
mod inside;
mod io;
pub mod jumps;
mod lifecycle;
mod listeners;
mod local;
mod one_sided;
mod open_mpi;
mod point_to_point;
mod queries;
mod synchronizing;
mod transfer;
mod verify;
mod waiting;

use self::abi::Abi;
use self::inside::{Inside, Traits, outermost};
use crate::dispatch::{Binding, Call};

/// `MPI_ERR_OTHER` or its neighbour `MPI_ERR_INTERN`, depending on the interface.
const NO_SUCH_CALL: usize = 16;

/// Declares hooks as `"Name" ["suffix", ...] => hook`, where `_c` is the large-count form.
/// After `entering:`, each hook must call [`Inside::enter`] or [`Inside::enter_alone`].
macro_rules! mpi_hooks {
    ($($name:literal [$($suffix:literal),*] => $run:expr,)*) => {
        pub static BINDINGS: &[&$crate::dispatch::Binding] =
            $crate::hooks::mpi::mpi_hooks!(@all "MPI_", false, $($name [$($suffix),*] => $run,)*);
    };
    (entering: $($hooks:tt)*) => {
        pub static BINDINGS: &[&$crate::dispatch::Binding] =
            $crate::hooks::mpi::mpi_hooks!(@all "MPI_", true, $($hooks)*);
    };
    (@all $prefix:literal, $enters:literal, $($name:literal [$($suffix:literal),*] => $run:expr,)*) => {
        &[$($(
            $crate::hooks::mpi::mpi_hooks!(@one "", $prefix, $enters, $name, $suffix, $run),
            $crate::hooks::mpi::mpi_hooks!(@one "P", $prefix, $enters, $name, $suffix, $run),
        )*)*]
    };
    (@one $p:literal, $prefix:literal, $enters:literal, $name:literal, $suffix:literal, $run:expr) => {
        $crate::dispatch::exported!(
            concat!($p, $prefix, $name, $suffix),
            concat!($prefix, $name, $suffix),
            $crate::hooks::mpi::NO_SUCH_CALL,
            |call| $crate::hooks::mpi::outermost(call, &const { $crate::hooks::mpi::Traits::of($name, $enters, $run) })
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
        synchronizing::BINDINGS,
        synchronizing::EXTENSIONS,
        lifecycle::BINDINGS,
        datatypes::BINDINGS,
        verify::BINDINGS,
        waiting::BINDINGS,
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

#[inline]
fn is_profiled(call: &Call) -> bool {
    call.hook().symbol.starts_with('P')
}

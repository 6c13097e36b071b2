//! Libraries that were loaded locally may each have an `MPI_Init` of their own: serial builds of
//! solvers such as MUMPS carry a dummy. Our exports would send all their callers to the first one,
//! so each caller is bound to the one among the libraries that it needs.

use crate::hooks;
use crate::os::elf::{self, Object};

/// How many libraries may lie between a caller and its MPI.
const DEPTH: usize = 2;

/// `global_init` looks up the `MPI_Init` that is behind ours in the global scope.
pub fn keep_apart(global_init: impl FnOnce() -> usize) {
    let first = elf::next("MPI_Init");
    let other = elf::find_after_ours(|it| it.symbol("MPI_Init").filter(|&at| Some(at) != first));
    if other.is_none() || first == Some(global_init()) {
        return;
    }
    hooks::mpi::forget_addresses();
    let traced = elf::next("PMPI_Type_size");
    elf::for_each(|caller| {
        if !caller.is_ours() {
            with_own_mpi(caller, DEPTH, &|library| rebind(caller, library, traced));
        }
    });
}

fn with_own_mpi(object: &Object, depth: usize, visit: &dyn Fn(&Object)) -> Option<()> {
    if object.symbol("MPI_Init").is_some() {
        visit(object);
        return Some(());
    }
    let needed = |other: &Object| object.needs(other);
    elf::find(|other| (needed(other) && other.symbol("MPI_Init").is_some()).then(|| visit(other)))
        .or_else(|| {
            let depth = depth.checked_sub(1)?;
            elf::find(|other| needed(other).then(|| with_own_mpi(other, depth, visit))?)
        })
}

/// The hooks know the handles of one library only: the one that has `traced`.
fn rebind(caller: &Object, library: &Object, traced: Option<usize>) {
    let is_traced = traced.is_some_and(|function| library.contains(function));
    for reference in caller.address_references().chain(caller.call_references()) {
        let Some(binding) = hooks::optional_named(reference.name()) else { continue };
        let Some(own) = library.symbol(binding.hook().symbol) else { continue };
        if is_traced && binding.real() == Some(own) {
            continue;
        }
        let target = if is_traced { hooks::wrap(binding.hook(), own) } else { own };
        // An object that another thread is loading has no addresses yet, and must not get any.
        let is_relocated = elf::with_object_at(reference.target(), |_| ()).is_some();
        if is_relocated && reference.target() != target {
            // SAFETY: it leads to the function that the loader would have chosen without us.
            unsafe { reference.bind(target) };
        }
    }
}

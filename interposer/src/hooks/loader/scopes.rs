//! Libraries that were loaded locally may each have an `MPI_Init` of their own: serial builds of
//! solvers such as MUMPS carry a dummy. Python packages may each bring an NCCL. Our exports would
//! send all their callers to the first one, so each is bound to the one among the libraries it needs.

use std::ffi::CStr;

use crate::hooks;
use crate::os::elf::{self, Object};

/// How many libraries may lie between a caller and the one that it calls.
const DEPTH: usize = 2;

/// `global` looks up the function that is behind ours in the global scope.
pub fn keep_apart(global: impl Fn(&CStr) -> usize) {
    if let Some(mark) = has_local_copies(c"MPI_Init", &global) {
        hooks::mpi::forget_addresses();
        // The hooks know the handles of one MPI only.
        let traced = elf::next("PMPI_Type_size");
        rebind_all(mark, &|library| traced.is_some_and(|function| library.contains(function)));
    }
    if let Some(mark) = has_local_copies(c"ncclCommInitRank", &global) {
        rebind_all(mark, &|_| true);
    }
}

fn has_local_copies(name: &CStr, global: impl Fn(&CStr) -> usize) -> Option<&str> {
    let mark = name.to_str().ok()?;
    let first = elf::next(mark);
    elf::find_after_ours(|it| it.symbol(mark).filter(|&at| Some(at) != first))?;
    (first != Some(global(name))).then_some(mark)
}

fn rebind_all(mark: &str, is_traced: &dyn Fn(&Object) -> bool) {
    elf::for_each(|caller| {
        if !caller.is_ours() {
            with_own(mark, caller, DEPTH, &|library| rebind(caller, library, is_traced(library)));
        }
    });
}

/// Visits the nearest library that `object` needs and that defines `mark`.
fn with_own(mark: &str, object: &Object, depth: usize, visit: &dyn Fn(&Object)) -> Option<()> {
    if object.symbol(mark).is_some() {
        visit(object);
        return Some(());
    }
    let needed = |other: &Object| object.needs(other);
    elf::find(|other| (needed(other) && other.symbol(mark).is_some()).then(|| visit(other)))
        .or_else(|| {
            let depth = depth.checked_sub(1)?;
            elf::find(|other| needed(other).then(|| with_own(mark, other, depth, visit))?)
        })
}

fn rebind(caller: &Object, library: &Object, is_traced: bool) {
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

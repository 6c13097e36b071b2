//! The hooked functions, a file for each family.

mod cuda;
mod files;
mod heap;
mod loader;
mod mapping;
pub mod mpi;
mod process;
mod scopes;
mod verbs;
mod weak;

use crate::hook::Binding;

/// Runs when the library is loaded. Hooks may have been called before.
pub fn prepare() {
    mapping::resolve();
    files::resolve();
    weak::unbind_missing();
}

/// The hooks of libraries that a process may lack, or load and unload at any time.
fn optional() -> impl Iterator<Item = &'static Binding> {
    mpi::bindings().chain(cuda::bindings()).chain(verbs::BINDINGS.iter().copied())
}

fn optional_named(symbol: &[u8]) -> Option<&'static Binding> {
    let is_candidate =
        [&b"MPI"[..], b"PMPI", b"cu", b"ibv_"].iter().any(|prefix| symbol.starts_with(prefix));
    is_candidate.then(|| optional().find(|binding| binding.hook().symbol.as_bytes() == symbol))?
}

/// After a library was unloaded: it may come back at another address.
fn forget_addresses() {
    optional().for_each(Binding::forget_real);
    mpi::forget_addresses();
    cuda::forget_addresses();
    crate::guard::forget_addresses();
}

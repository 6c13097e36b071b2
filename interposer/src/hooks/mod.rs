//! The hooked functions, a file for each family.

mod accesses;
mod cuda;
mod libc;
mod loader;
mod mpi;
mod network;
mod slingshot;
mod verbs;

use pinwatch_trace::Affects;
use pinwatch_tracker::Gap;

use crate::dispatch::{self, Binding, Hook};
use crate::session;

static UNWRAPPED: Gap = Gap {
    name: "thunks",
    affects: Affects::Verdicts,
    text: "the program looked up too many functions at run time to wrap them all, so some calls were not seen",
};

/// Runs when the library is loaded. Hooks may have been called before.
pub fn prepare() {
    libc::mapping::resolve();
    libc::files::resolve();
    libc::descriptors::resolve();
    libc::process::resolve();
    libc::system::resolve();
    libc::signals::resolve();
    libc::io::resolve();
    accesses::prepare();
    mpi::jumps::resolve();
    loader::weak::unbind_missing();
}

/// The hooks of libraries that a process may lack, or load and unload at any time.
fn optional() -> impl Iterator<Item = &'static Binding> {
    let networks = verbs::bindings().chain(slingshot::BINDINGS.iter().copied());
    mpi::bindings().chain(cuda::bindings()).chain(cuda::nccl::bindings()).chain(networks)
}

fn optional_named(symbol: &[u8]) -> Option<&'static Binding> {
    let prefixes = ["MPI", "PMPI", "cu", "nccl", "ibv_", "mlx5dv_reg", "cxil_"];
    let is_candidate = prefixes.iter().any(|prefix| symbol.starts_with(prefix.as_bytes()));
    is_candidate.then(|| optional().find(|binding| binding.hook().symbol.as_bytes() == symbol))?
}

/// After a library was unloaded: it may come back at another address.
fn forget_addresses() {
    optional().for_each(Binding::forget_real);
    mpi::forget_addresses();
    cuda::forget_addresses();
    crate::guard::forget_addresses();
}

/// A function that runs `hook` in front of `real`, or else `real` itself.
fn wrap(hook: &'static Hook, real: usize) -> usize {
    dispatch::wrap(hook, real).unwrap_or_else(|| {
        session::record(|tracker| tracker.report(&UNWRAPPED));
        real
    })
}

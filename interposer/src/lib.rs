//! `libpinwatch.so`: records the life of pinned memory, and its use, in an unmodified process.
//!
//! The host comes first. Code in this library
//! - calls the real function exactly once, and keeps its arguments, its result and `errno`;
//! - never uses the host's heap or libc's mapping calls, which a cache's hooks would hear;
//! - never calls MPI, CUDA or the loader while it holds the tracker's lock;
//! - never aborts: on any failure it stops recording and says so in the trace.
//!
//! Only `--guard` departs from the first two; see [`guard`]. `--watch-access` departs from the first;
//! see `docs/watch-access.md`. `--on-hazard` may stop or abort. The signals of a crash pass through
//! our handler on their way to the program's. Events of our own, and under `--verify` checksum
//! kernels, go into the program's GPU streams.
//!
//! Hooks only translate calls for the crate `pinwatch-tracker`, which does the detecting.
//! The library stays dormant, with no file and no memory, until the process calls MPI or CUDA, or
//! registers memory.

mod dispatch;
mod guard;
mod hooks;
mod host;
mod os;
mod session;

#[global_allocator]
static ALLOCATOR: os::arena::Arena = os::arena::Arena;

extern "C" fn on_load() {
    os::options::read_extras();
    os::valgrind::detect();
    os::sys::preserving_errno(hooks::prepare);
}

extern "C" fn on_exit() {
    session::note_exit();
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = on_exit;

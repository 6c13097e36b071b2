//! `libpinwatch.so`: records the life of pinned memory, and its use, in an unmodified process.
//!
//! The host comes first. Code in this library
//! - calls the real function exactly once, and keeps its arguments, its result and `errno`;
//! - never uses the host's heap or libc's mapping calls, which a cache's hooks would hear;
//! - never calls MPI, CUDA or the loader while it holds the recorder's lock;
//! - never aborts: on any failure it stops recording and says so in the trace.
//!
//! Only `--guard` departs from the first two; see [`guard`].
//!
//! It stays dormant, with no file and no memory, until the process calls MPI or CUDA.

mod arch;
mod arena;
mod checksum;
mod descriptors;
mod early;
mod elf;
mod guard;
mod hook;
mod hooks;
mod lock;
mod mappings;
mod measure;
mod modules;
mod options;
mod recorder;
mod session;
mod stacks;
mod storage;
mod sys;
mod thread;
mod warning;
mod witness;

#[global_allocator]
static ALLOCATOR: arena::Arena = arena::Arena;

extern "C" fn on_load() {
    options::read_extras();
    session::prepare();
    sys::preserving_errno(hooks::prepare);
}

extern "C" fn on_exit() {
    session::record(|recorder| {
        recorder.measure_at_exit();
        recorder.log.note_exit();
    });
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = on_exit;

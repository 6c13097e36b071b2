//! The ways to release a buffer that are tried.

use pinwatch_trace::Route::{self, Detach, Discard, File, Heap, Overlay, Remap, Unmap, Unseen};

/// The route that releases nothing. If it fails, the others mean nothing.
pub const CONTROL: &str = "pool";
pub const CUDA: &str = "cudaFreeHost";
/// Large enough for every stack to move it in place.
pub const MESSAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Pool,
    Munmap,
    Free,
    Trim,
    Fixed,
    Madvise,
    Mremap,
    Shmdt,
    Deepbind,
    SyscallMunmap,
    RawMunmap,
    RawFixed,
    RawMadvise,
    RawTrim,
    Punch,
    Ftruncate,
    CudaFreeHost,
}

pub struct ReleaseRoute {
    pub name: &'static str,
    pub way: Way,
    /// The route that a trace records for such a release, if it is always the same.
    pub traced_as: Option<Route>,
    pub meaning: &'static str,
}

const fn route(
    name: &'static str,
    way: Way,
    traced_as: Option<Route>,
    meaning: &'static str,
) -> ReleaseRoute {
    ReleaseRoute { name, way, traced_as, meaning }
}

/// CUDA comes last, so that its threads and mappings disturb no other route.
pub static ROUTES: [ReleaseRoute; 17] = [
    route(CONTROL, Way::Pool, None, "no release, as a control"),
    route("munmap", Way::Munmap, Some(Unmap), "munmap"),
    route("free", Way::Free, Some(Heap), "free of a block with its own mapping"),
    route("trim", Way::Trim, Some(Heap), "free that shrinks the heap"),
    route("fixed", Way::Fixed, Some(Overlay), "mmap with MAP_FIXED over the buffer"),
    route("madvise", Way::Madvise, Some(Discard), "madvise with MADV_DONTNEED"),
    route("mremap", Way::Mremap, Some(Remap), "mremap that moves the pages"),
    route("shmdt", Way::Shmdt, Some(Detach), "shmdt"),
    route("deepbind", Way::Deepbind, None, "libc's own munmap, as under RTLD_DEEPBIND"),
    route("syscall-munmap", Way::SyscallMunmap, Some(Unseen), "munmap through libc's syscall()"),
    route("raw-munmap", Way::RawMunmap, Some(Unseen), "munmap that bypasses libc"),
    route("raw-fixed", Way::RawFixed, Some(Unseen), "MAP_FIXED that bypasses libc"),
    route("raw-madvise", Way::RawMadvise, Some(Unseen), "madvise that bypasses libc"),
    route("raw-trim", Way::RawTrim, Some(Unseen), "brk that bypasses libc"),
    route("punch", Way::Punch, Some(File), "a hole punched in a mapped file"),
    route("ftruncate", Way::Ftruncate, Some(File), "a mapped file truncated"),
    route(CUDA, Way::CudaFreeHost, None, "the CUDA driver frees pinned memory"),
];

pub fn named(name: &str) -> Option<&'static ReleaseRoute> {
    ROUTES.iter().find(|route| route.name == name)
}

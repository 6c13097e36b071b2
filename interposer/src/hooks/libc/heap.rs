//! The allocator: where large blocks come from, and when a free gives pages back. glibc does
//! that by internal calls, which no wrapper of `munmap` or `brk` sees.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pinwatch_trace::{MemoryKind, Route, Span};
use pinwatch_tracker::{NewBlock, Space, SpaceEvent};

use super::mapping::releasing;
use crate::dispatch::{Import, invoke};
use crate::host::{HINTS, heap_blocks, monitor};
use crate::os::thread::Thread;
use crate::os::{elf, options, sys};
use crate::session::{cutoff, early, measure};
use crate::{guard, session};

/// Smaller blocks get no allocation site: a stack would cost more than the allocation.
const LARGE: usize = 64 << 10;

type Pointer = *mut c_void;

/// The next definition of an allocator function, with its type.
macro_rules! next {
    ($name:ident($($argument:ty),*) -> $result:ty) => {{
        static NEXT: Import = Import::new(stringify!($name));
        // SAFETY: libc defines all of these, with these signatures, and is loaded after us.
        unsafe { transmute::<usize, extern "C" fn($($argument),*) -> $result>(NEXT.address().unwrap_unchecked()) }
    }};
}

#[inline]
fn allocate(name: &'static str, size: usize, real: impl FnOnce() -> Pointer) -> Pointer {
    note_allocated(name, real(), size)
}

/// Has [`heap_blocks`] take the first `size` bytes of a live block as its bounds.
#[inline(always)]
fn set_bounds(block: Pointer, size: usize) {
    if !block.is_null() && sizer() == GLIBC {
        // SAFETY: the block is live, and glibc's.
        heap_blocks::add(unsafe { Chunk::of_glibc(block) }.span, size as u64);
    }
}

/// Returns how much of the block was usable.
///
/// # Safety
/// `block` must be null or live.
#[inline(always)]
unsafe fn forget_bounds(block: Pointer) -> usize {
    if block.is_null() || SIZER.load(Relaxed) != GLIBC {
        return 0;
    }
    // SAFETY: passed on to the caller.
    let span = unsafe { Chunk::of_glibc(block) }.span;
    heap_blocks::remove(span);
    span.len() as usize
}

#[inline(always)]
fn note_allocated(name: &'static str, block: Pointer, size: usize) -> Pointer {
    // SAFETY: the block has just been allocated, by glibc.
    let small = || unsafe { heap_blocks::small(block as u64) };
    match (SIZER.load(Relaxed) == GLIBC && !block.is_null()).then(small).flatten() {
        Some(usable) => heap_blocks::add(usable, size as u64),
        None => note_other(name, block, size),
    }
    block
}

#[inline(never)]
fn note_other(name: &'static str, block: Pointer, size: usize) {
    set_bounds(block, size);
    if size >= LARGE {
        note_large(name, block, size);
    }
}

#[inline(never)]
fn note_large(name: &'static str, block: Pointer, size: usize) {
    if block.is_null() || !is_followed() {
        return;
    }
    let (span, is_programs) =
        (Span::new(block as u64, size as u64), !Thread::current().is_in_library());
    // SAFETY: it has just been allocated.
    let space = unsafe { Chunk::of(block) }.space();
    if early::is_listing() {
        early::reserved(name, space, span);
    } else if is_programs || options::measures() {
        session::observe(name, |tracker, call| {
            tracker.space(call, SpaceEvent::Reserved(space, span));
            if is_programs {
                tracker.allocated(call, NewBlock::private(MemoryKind::Heap, span));
            }
        });
    }
}

#[inline]
fn is_followed() -> bool {
    session::is_active() || early::is_listing()
}

#[unsafe(no_mangle)]
extern "C" fn malloc(size: usize) -> Pointer {
    allocate("malloc", size, || next!(malloc(usize) -> Pointer)(size))
}

#[unsafe(no_mangle)]
extern "C" fn calloc(count: usize, size: usize) -> Pointer {
    allocate("calloc", count.wrapping_mul(size), || {
        next!(calloc(usize, usize) -> Pointer)(count, size)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aligned_alloc(alignment: usize, size: usize) -> Pointer {
    allocate("aligned_alloc", size, || {
        next!(aligned_alloc(usize, usize) -> Pointer)(alignment, size)
    })
}

#[unsafe(no_mangle)]
extern "C" fn memalign(alignment: usize, size: usize) -> Pointer {
    allocate("memalign", size, || next!(memalign(usize, usize) -> Pointer)(alignment, size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(block: *mut Pointer, alignment: usize, size: usize) -> c_int {
    let error = next!(posix_memalign(*mut Pointer, usize, usize) -> c_int)(block, alignment, size);
    if error == 0 {
        // SAFETY: the call has just written there.
        note_allocated("posix_memalign", unsafe { *block }, size);
    }
    error
}

/// The next `free`, once it is known to be glibc's.
static GLIBC_FREE: AtomicUsize = AtomicUsize::new(0);

/// Kept to a few loads, a store and a jump for a small block that nothing depends on.
#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: Pointer) {
    let real = GLIBC_FREE.load(Relaxed);
    // SAFETY: the program promises null or a live block, and with glibc's `free` it is glibc's.
    unsafe {
        if real != 0
            && !block.is_null()
            && !HINTS.may_be_gpu_block(block as u64)
            && match heap_blocks::small(block as u64) {
                Some(span) => forget_if_idle(span),
                None => forget_if_idle(Chunk::of_glibc(block).span),
            }
        {
            transmute::<usize, extern "C" fn(Pointer)>(real)(block)
        } else {
            free_slowly(block)
        }
    }
}

/// Returns whether nothing depends on the block.
#[inline(always)]
fn forget_if_idle(usable: Span) -> bool {
    (!HINTS.may_matter(usable)).then(|| heap_blocks::remove(usable)).is_some()
}

/// # Safety
/// `block` must be null or live.
#[inline(never)]
unsafe extern "C" fn free_slowly(block: Pointer) {
    let real = next!(free(Pointer) -> ());
    check_for_gpu_block("free", block);
    if SIZER.load(Relaxed) == GLIBC && GLIBC_FREE.load(Relaxed) == 0 {
        GLIBC_FREE.store(real as usize, Relaxed);
    }
    // SAFETY: passed on to the caller.
    let tracked = unsafe { Chunk::if_tracked(block) };
    // SAFETY: as above.
    unsafe { forget_bounds(block) };
    match tracked {
        None => real(block),
        Some(chunk) => free_tracked(chunk, || real(block)),
    }
}

#[inline(never)]
fn free_tracked(chunk: Chunk, real: impl FnOnce()) {
    // Announced first: once the call is under way, another thread may get the address.
    measure::before_release("free", chunk.span);
    let cutoff = cutoff();
    chunk.note_freed("free", chunk.span, cutoff);
    releasing(|| {
        let _announced = monitor::announce(chunk.own_pages());
        watching_break("free", cutoff, real)
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: Pointer, size: usize) -> Pointer {
    let real = || {
        // SAFETY: the program promises null or a live block.
        let usable = unsafe { forget_bounds(block) };
        let new = next!(realloc(Pointer, usize) -> Pointer)(block, size);
        if new.is_null() && size != 0 {
            set_bounds(block, usable);
        }
        new
    };
    check_for_gpu_block("realloc", block);
    // SAFETY: the program promises a live block.
    let Some(old) = (unsafe { Chunk::if_tracked(block) }) else {
        return allocate("realloc", size, real);
    };
    measure::before_release("realloc", old.span);
    let cutoff = cutoff();
    let announced = monitor::announce(old.own_pages());
    let new = releasing(|| watching_break("realloc", cutoff, real));
    if new == block {
        // SAFETY: the block is still live.
        let end = unsafe { Chunk::of(new) }.span.end;
        old.note_freed("realloc", Span { start: end, ..old.span }, cutoff);
    } else if !new.is_null() || size == 0 {
        old.note_freed("realloc", old.span, cutoff);
    }
    drop(announced);
    guard::after_release();
    note_allocated("realloc", new, size)
}

/// A program that asks may use all of the block from then on.
#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: Pointer) -> usize {
    let size = next!(malloc_usable_size(Pointer) -> usize)(block);
    set_bounds(block, size);
    size
}

#[unsafe(no_mangle)]
extern "C" fn malloc_trim(padding: usize) -> c_int {
    watching_break("malloc_trim", cutoff(), || next!(malloc_trim(usize) -> c_int)(padding))
}

/// Runs `real`, and records the pages that the heap lost at its top meanwhile.
pub fn watching_break<R>(name: &'static str, cutoff: u64, real: impl FnOnce() -> R) -> R {
    let before = sys::heap_end();
    let result = real();
    let after = sys::heap_end();
    if after < before {
        let lost = Span { start: after, end: before.next_multiple_of(sys::page()) }
            .inner_pages(sys::page());
        session::observe(name, |tracker, call| tracker.released(call, Route::Heap, lost, cutoff));
    }
    result
}

/// Comes before any look at the block's header. Another allocator may really own such a block.
#[inline]
fn check_for_gpu_block(name: &'static str, block: Pointer) {
    if HINTS.may_be_gpu_block(block as u64) && sizer() == GLIBC {
        session::observe(name, |tracker, call| tracker.release_rejected(call, block as u64, 0));
    }
}

/// A live heap block.
#[derive(Clone, Copy)]
struct Chunk {
    span: Span,
    /// glibc gave it a mapping of its own, which goes when the block does.
    has_own_pages: bool,
    /// The end that the program asked for, if [`Chunk::if_tracked`] found it.
    asked_end: Option<u64>,
}

/// How to learn a block's size: one of the values below, or the allocator's `malloc_usable_size`.
static SIZER: AtomicUsize = AtomicUsize::new(UNDECIDED);
const UNDECIDED: usize = 0;
const GLIBC: usize = 1;
/// The next `free` belongs to another tool, and who serves that is not known.
const OPAQUE: usize = 2;

#[inline(always)]
fn sizer() -> usize {
    Some(SIZER.load(Relaxed)).filter(|&sizer| sizer != UNDECIDED).unwrap_or_else(choose_sizer)
}

#[cold]
fn choose_sizer() -> usize {
    let sizer = elf::find_after_ours(|object| {
        object.symbol("free")?;
        let glibc = object.symbol("gnu_get_libc_version").map(|_| GLIBC);
        glibc.or_else(|| object.symbol("malloc_usable_size")).or(Some(OPAQUE))
    });
    if sizer.is_some_and(|sizer| sizer != GLIBC) {
        heap_blocks::note_other_allocator();
    }
    *sizer.inspect(|&sizer| SIZER.store(sizer, Relaxed)).get_or_insert(OPAQUE)
}

impl Chunk {
    /// # Safety
    /// `block` must be null or live.
    #[inline]
    unsafe fn if_tracked(block: Pointer) -> Option<Self> {
        // SAFETY: passed on to the caller.
        let chunk = (is_followed() && !block.is_null()).then(|| unsafe { Self::of(block) })?;
        // The bounds are those of glibc's blocks only, so no other block is found among them.
        chunk.may_matter().then(|| Self { asked_end: heap_blocks::asked_end(chunk.span), ..chunk })
    }

    #[inline(always)]
    fn may_matter(self) -> bool {
        HINTS.may_matter(self.span)
    }

    /// # Safety
    /// `block` must be live.
    #[inline]
    unsafe fn of(block: Pointer) -> Self {
        // SAFETY: passed on to the caller.
        unsafe {
            if SIZER.load(Relaxed) == GLIBC {
                Self::of_glibc(block)
            } else {
                Self::of_other_allocator(block)
            }
        }
    }

    /// # Safety
    /// `block` must be live, and glibc's.
    #[inline(always)]
    unsafe fn of_glibc(block: Pointer) -> Self {
        // SAFETY: passed on to the caller.
        let (span, has_own_pages) = unsafe { heap_blocks::usable(block as u64) };
        Self { span, has_own_pages, asked_end: None }
    }

    /// # Safety
    /// `block` must be live.
    #[inline(never)]
    unsafe fn of_other_allocator(block: Pointer) -> Self {
        let start = block as u64;
        let span = match sizer() {
            // SAFETY: passed on to the caller.
            GLIBC => return unsafe { Self::of(block) },
            OPAQUE => known_part_of(start).unwrap_or_default(),
            usable_size => {
                // SAFETY: this is the `malloc_usable_size` of the allocator that owns the block.
                Span::new(start, unsafe { invoke(usable_size, [block as usize]) } as u64)
            }
        };
        Self { span, has_own_pages: false, asked_end: None }
    }

    fn own_pages(self) -> Span {
        if self.has_own_pages { self.span.outer_pages(sys::page()) } else { Span::default() }
    }

    fn space(self) -> Space {
        if self.has_own_pages { Space::Fresh } else { Space::InHeap }
    }

    fn note_freed(self, name: &'static str, part: Span, cutoff: u64) {
        if early::is_listing() {
            early::released(part);
        }
        let is_large = self.span.len() >= LARGE as u64;
        if !is_large && !self.has_own_pages && !HINTS.was_ever_used(self.span) {
            return;
        }
        session::observe(name, |tracker, call| {
            if is_large {
                tracker.space(call, SpaceEvent::Released(self.space(), part));
            }
            if self.has_own_pages && !part.is_empty() {
                tracker.released(call, Route::Heap, part.outer_pages(sys::page()), cutoff);
            }
            let end = self.asked_end.filter(|&end| end > part.start).unwrap_or(part.end);
            tracker.freed(call, MemoryKind::Heap, Span { end, ..part }, cutoff);
        });
    }
}

/// For an allocator that cannot be asked: as much of the block at `start` as is known.
fn known_part_of(start: u64) -> Option<Span> {
    session::record(|tracker| {
        let used = tracker.spans_in_use(Span::new(start, 1)).filter(|span| span.start == start);
        tracker.block_at(start, |kind| kind == MemoryKind::Heap).map(|it| it.span).or(used.max())
    })?
}

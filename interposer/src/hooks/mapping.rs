//! libc's mapping calls, exported under hidden versions; see [`crate::arch::export_hidden`].
//! Each forwards to the next definition, never to the kernel, so that the caches hear it too.

use pinwatch_trace::{MemoryKind, Route, Span};

use crate::arch::PAGE;
use crate::hook::{Binding, Call, Hook};
use crate::recorder::{NewBlock, Recorder, Space, cutoff};
use crate::thread::{Scoped, Thread};
use crate::{early, guard, mappings, measure, session, sys};

const FAILED: usize = usize::MAX;
const MADV_DONTNEED_LOCKED: i32 = 24;

macro_rules! hidden {
    ($($symbol:ident => $run:path,)*) => {
        $(mod $symbol {
            use super::*;
            pub static BINDING: Binding = Binding::new(&Hook {
                symbol: stringify!($symbol),
                name: stringify!($symbol),
                run: |call| watched(call, $run),
                if_missing: FAILED,
            });
            crate::arch::export_hidden!(stringify!($symbol), BINDING);
        })*
        static BINDINGS: &[&Binding] = &[$(&$symbol::BINDING),*];
    };
}

hidden! {
    mmap => map,
    mmap64 => map,
    munmap => unmap,
    mremap => remap,
    madvise => advise,
    shmat => attach,
    shmdt => detach,
    brk => move_break,
    sbrk => move_break,
}

/// Done early, since the first call may come from an allocator that holds its lock.
pub fn resolve() {
    for binding in BINDINGS {
        binding.real();
    }
}

fn watched(call: &Call, run: fn(&Call, u64) -> usize) -> usize {
    if !session::is_active() && !early::is_listing() {
        return call.forward();
    }
    releasing(|| run(call, cutoff()))
}

/// Runs a call that reports its own releases, and then lets the guard see to them.
#[inline]
pub fn releasing<R>(call: impl FnOnce() -> R) -> R {
    let scope = Scoped::set(&Thread::current().releasing, true);
    let result = call();
    drop(scope);
    guard::after_release();
    result
}

fn pages(start: usize, length: usize) -> Span {
    Span::new(start as u64, length as u64).outer_pages(PAGE)
}

fn note_gone(recorder: &mut Recorder, call: &Call, route: Route, span: Span, cutoff: u64) {
    recorder.released(call.name(), route, span, cutoff);
    recorder.unmapped(span, cutoff);
    // What is laid over a reservation is a part of that.
    if !matches!(route, Route::Overlay | Route::Remap | Route::RemapOver) {
        recorder.space_released(Space::Fresh, span);
    }
}

fn note_mapped(
    recorder: &mut Recorder,
    call: &Call,
    space: Space,
    kind: MemoryKind,
    span: Span,
    shared: bool,
) {
    let site = recorder.log.here_or_in_driver(call.name());
    recorder.space_reserved(site, space, span);
    if !Thread::current().is_in_library() {
        recorder.allocated(site, NewBlock { kind, span, context: 0, shared });
    }
}

fn map(call: &Call, cutoff: u64) -> usize {
    let flags = call.int(3);
    if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0 {
        guard::before_mapping_at(pages(call.arguments[0], call.arguments[1]));
    }
    let address = call.forward();
    if address != FAILED {
        let span = pages(address, call.arguments[1]);
        let space = if call.int(2) == libc::PROT_NONE { Space::Inaccessible } else { Space::Fresh };
        if early::is_listing() {
            early::reserved(call.name(), space, span);
        }
        session::record(|recorder| {
            if flags & libc::MAP_FIXED != 0 && flags & libc::MAP_FIXED_NOREPLACE == 0 {
                note_gone(recorder, call, Route::Overlay, span, cutoff);
            }
            let kind = if flags & libc::MAP_ANONYMOUS != 0 {
                MemoryKind::Anonymous
            } else {
                MemoryKind::File
            };
            note_mapped(recorder, call, space, kind, span, flags & libc::MAP_SHARED != 0);
        });
    }
    address
}

fn unmap(call: &Call, cutoff: u64) -> usize {
    let span = pages(call.arguments[0], call.arguments[1]);
    measure::before_release(call.name(), span);
    let result = call.forward();
    if result as i32 == 0 {
        if early::is_listing() {
            early::released(span);
        }
        session::record(|recorder| note_gone(recorder, call, Route::Unmap, span, cutoff));
    }
    result
}

fn remap(call: &Call, cutoff: u64) -> usize {
    if call.int(3) & libc::MREMAP_FIXED != 0 {
        guard::before_mapping_at(pages(call.arguments[4], call.arguments[2]));
    }
    let address = call.forward();
    let (old, new) =
        (pages(call.arguments[0], call.arguments[1]), pages(address, call.arguments[2]));
    if address != FAILED {
        session::record(|recorder| {
            let site = recorder.log.here_or_in_driver(call.name());
            recorder.space_moved(site, old, new);
            let moved = new.start != old.start;
            note_gone(
                recorder,
                call,
                Route::Remap,
                if moved { old } else { Span { start: new.end, ..old } },
                cutoff,
            );
            if call.int(3) & libc::MREMAP_FIXED != 0 {
                note_gone(recorder, call, Route::RemapOver, new, cutoff);
            }
        });
    }
    address
}

/// `MADV_FREE` is no release: the kernel does not take a page that is pinned.
fn advise(call: &Call, cutoff: u64) -> usize {
    let route = match call.int(2) {
        libc::MADV_DONTNEED | libc::MADV_REMOVE => Route::Discard,
        MADV_DONTNEED_LOCKED => Route::DiscardLocked,
        _ => return call.forward(),
    };
    let span = pages(call.arguments[0], call.arguments[1]);
    measure::before_release(call.name(), span);
    let result = call.forward();
    if result as i32 == 0 {
        session::record(|recorder| {
            // Shared memory keeps its pages, and finds them again at the next touch.
            if recorder.depended_on_parts(span).iter().any(|part| !sys::is_resident(part.start)) {
                recorder.released(call.name(), route, span, cutoff);
            }
        });
    }
    result
}

fn segment_at(address: usize) -> Option<Span> {
    mappings::of_files()
        .into_iter()
        .map(|mapping| mapping.span)
        .find(|span| span.start == address as u64)
}

fn attach(call: &Call, cutoff: u64) -> usize {
    if call.arguments[1] != 0 {
        guard::before_mapping_at(pages(call.arguments[1], 1));
    }
    let address = call.forward();
    if address != FAILED {
        session::record(|recorder| {
            let span = segment_at(address)?;
            if call.int(2) & libc::SHM_REMAP != 0 {
                note_gone(recorder, call, Route::Overlay, span, cutoff);
            }
            note_mapped(recorder, call, Space::Fresh, MemoryKind::File, span, true);
            Some(())
        });
    }
    address
}

fn detach(call: &Call, cutoff: u64) -> usize {
    let segment = session::record(|_| segment_at(call.arguments[0])).flatten();
    let result = call.forward();
    if let Some(span) = segment.filter(|_| result as i32 == 0) {
        session::record(|recorder| note_gone(recorder, call, Route::Detach, span, cutoff));
    }
    result
}

fn move_break(call: &Call, cutoff: u64) -> usize {
    super::heap::watching_break(call.name(), cutoff, || call.forward())
}

//! libc's mapping calls, exported under hidden versions; see [`crate::dispatch::entry::export_hidden`].
//! Each forwards to the next definition, never to the kernel, so that the caches hear it too.

use pinwatch_trace::{MemoryKind, Route, Span};
use pinwatch_tracker::{Call as Seen, NewBlock, Space, SpaceEvent};

use crate::dispatch::{Binding, Call, Hook};
use crate::os::thread::{Scoped, Thread};
use crate::os::{mappings, sys};
use crate::session::{Tracker, cutoff, early, measure};
use crate::{guard, session};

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
            crate::dispatch::entry::export_hidden!(stringify!($symbol), BINDING);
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
    Span::new(start as u64, length as u64).outer_pages(sys::page())
}

fn note_gone(tracker: &mut Tracker, seen: &Seen, route: Route, span: Span, cutoff: u64) {
    tracker.released(seen, route, span, cutoff);
    tracker.unmapped(span, cutoff);
    // What is laid over a reservation is a part of that.
    if !matches!(route, Route::Overlay | Route::Remap | Route::RemapOver) {
        tracker.space(seen, SpaceEvent::Released(Space::Fresh, span));
    }
}

fn note_mapped(
    tracker: &mut Tracker,
    seen: &Seen,
    space: Space,
    kind: MemoryKind,
    span: Span,
    is_shared: bool,
) {
    tracker.space(seen, SpaceEvent::Reserved(space, span));
    if !Thread::current().is_in_library() {
        tracker.allocated(seen, NewBlock { is_shared, ..NewBlock::private(kind, span) });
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
        session::observe(call.name(), |tracker, seen| {
            if flags & libc::MAP_FIXED != 0 && flags & libc::MAP_FIXED_NOREPLACE == 0 {
                note_gone(tracker, seen, Route::Overlay, span, cutoff);
            }
            let kind = if flags & libc::MAP_ANONYMOUS != 0 {
                MemoryKind::Anonymous
            } else {
                MemoryKind::File
            };
            note_mapped(tracker, seen, space, kind, span, flags & libc::MAP_SHARED != 0);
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
        session::observe(call.name(), |tracker, seen| {
            note_gone(tracker, seen, Route::Unmap, span, cutoff)
        });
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
        session::observe(call.name(), |tracker, seen| {
            tracker.space(seen, SpaceEvent::Moved { old, new });
            let moved = new.start != old.start;
            note_gone(
                tracker,
                seen,
                Route::Remap,
                if moved { old } else { Span { start: new.end, ..old } },
                cutoff,
            );
            if call.int(3) & libc::MREMAP_FIXED != 0 {
                note_gone(tracker, seen, Route::RemapOver, new, cutoff);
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
        session::observe(call.name(), |tracker, seen| {
            // Shared memory keeps its pages, and finds them again at the next touch.
            let is_gone = |part: Span| {
                !sys::is_resident(part.outer_pages(sys::page()).intersection(span).start)
            };
            if tracker.spans_in_use(span).any(is_gone) {
                tracker.released(seen, route, span, cutoff);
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
        session::observe(call.name(), |tracker, seen| {
            let span = segment_at(address)?;
            if call.int(2) & libc::SHM_REMAP != 0 {
                note_gone(tracker, seen, Route::Overlay, span, cutoff);
            }
            note_mapped(tracker, seen, Space::Fresh, MemoryKind::File, span, true);
            Some(())
        });
    }
    address
}

fn detach(call: &Call, cutoff: u64) -> usize {
    let segment = session::record(|_| segment_at(call.arguments[0])).flatten();
    let result = call.forward();
    if let Some(span) = segment.filter(|_| result as i32 == 0) {
        session::observe(call.name(), |tracker, seen| {
            note_gone(tracker, seen, Route::Detach, span, cutoff)
        });
    }
    result
}

fn move_break(call: &Call, cutoff: u64) -> usize {
    super::heap::watching_break(call.name(), cutoff, || call.forward())
}

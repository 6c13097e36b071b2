//! libc's mapping calls, exported under hidden versions; see [`crate::dispatch::entry::export_hidden`].
//! Each forwards to the next definition, never to the kernel, so that the caches hear it too.

use pinwatch_trace::{MemoryKind, Route, Span};
use pinwatch_tracker::{Call as Seen, NewBlock, Space, SpaceEvent};

use crate::dispatch::{Binding, Call, Hook};
use crate::host::monitor::{self, announce};
use crate::os::thread::{Scoped, Thread};
use crate::os::{mappings, sys};
use crate::session::{Tracker, cutoff, early, measure};
use crate::{guard, session};

const FAILED: usize = usize::MAX;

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

/// A mapping call, made through libc's function for it or through `syscall`.
pub struct MappingCall<'a> {
    call: &'a Call,
    pub arguments: &'a [usize],
    /// Whether it came through `syscall`, where no cache's hooks hear it.
    is_raw: bool,
}

impl MappingCall<'_> {
    fn name(&self) -> &'static str {
        self.call.name()
    }

    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    pub fn forward(&self) -> usize {
        self.call.forward()
    }

    fn route(&self, route: Route) -> Route {
        if self.is_raw { Route::Unseen } else { route }
    }
}

type Run = fn(&MappingCall, u64) -> usize;

fn watched(call: &Call, run: Run) -> usize {
    run_watched(&MappingCall { call, arguments: &call.arguments, is_raw: false }, run)
}

/// For a call of `syscall`.
pub fn raw(call: &Call) -> usize {
    let run: Run = match call.arguments[0] as libc::c_long {
        libc::SYS_mmap => map,
        libc::SYS_munmap => unmap,
        libc::SYS_mremap => remap,
        libc::SYS_madvise => advise,
        libc::SYS_shmat => attach,
        libc::SYS_shmdt => detach,
        libc::SYS_brk => set_break,
        _ => return call.forward(),
    };
    run_watched(&MappingCall { call, arguments: &call.arguments[1..], is_raw: true }, run)
}

fn run_watched(call: &MappingCall, run: Run) -> usize {
    if !session::is_active() && !early::is_listing() && !monitor::has_started() {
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

fn note_gone(
    tracker: &mut Tracker,
    (call, seen): (&MappingCall, &Seen),
    route: Route,
    span: Span,
    cutoff: u64,
) {
    tracker.released(seen, call.route(route), span, cutoff);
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

fn map(call: &MappingCall, cutoff: u64) -> usize {
    let (flags, wanted) = (call.int(3), pages(call.arguments[0], call.arguments[1]));
    if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0 {
        guard::before_mapping_at(wanted);
    }
    let _announced = (flags & libc::MAP_FIXED != 0).then(|| announce(wanted));
    let address = call.forward();
    if address != FAILED {
        let span = pages(address, call.arguments[1]);
        let space = if call.int(2) == libc::PROT_NONE { Space::Inaccessible } else { Space::Fresh };
        if early::is_listing() {
            early::reserved(call.name(), space, span);
        }
        session::observe(call.name(), |tracker, seen| {
            if flags & libc::MAP_FIXED != 0 && flags & libc::MAP_FIXED_NOREPLACE == 0 {
                note_gone(tracker, (call, seen), Route::Overlay, span, cutoff);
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

fn unmap(call: &MappingCall, cutoff: u64) -> usize {
    let span = pages(call.arguments[0], call.arguments[1]);
    measure::before_release(call.name(), span);
    let _announced = announce(span);
    let result = call.forward();
    if result as i32 == 0 {
        if early::is_listing() {
            early::released(span);
        }
        session::observe(call.name(), |tracker, seen| {
            note_gone(tracker, (call, seen), Route::Unmap, span, cutoff)
        });
    }
    result
}

fn remap(call: &MappingCall, cutoff: u64) -> usize {
    let (old, wanted) =
        (pages(call.arguments[0], call.arguments[1]), pages(call.arguments[4], call.arguments[2]));
    let target = (call.int(3) & libc::MREMAP_FIXED != 0).then_some(wanted);
    target.inspect(|&target| guard::before_mapping_at(target));
    let _announced = (announce(old), target.map(announce));
    let address = super::remapping::across_watched_mappings(call, old);
    let new = pages(address, call.arguments[2]);
    if address != FAILED {
        session::observe(call.name(), |tracker, seen| {
            tracker.space(seen, SpaceEvent::Moved { old, new });
            let moved = new.start != old.start;
            note_gone(
                tracker,
                (call, seen),
                Route::Remap,
                if moved { old } else { Span { start: new.end, ..old } },
                cutoff,
            );
            if call.int(3) & libc::MREMAP_FIXED != 0 {
                note_gone(tracker, (call, seen), Route::RemapOver, new, cutoff);
            }
        });
    }
    address
}

fn advise(call: &MappingCall, cutoff: u64) -> usize {
    let span = pages(call.arguments[0], call.arguments[1]);
    let _announced = announce(span);
    let Some(route) = monitor::route_of_advice(call.int(2)) else { return call.forward() };
    measure::before_release(call.name(), span);
    let result = call.forward();
    if result as i32 == 0 {
        session::observe(call.name(), |tracker, seen| {
            // Shared memory keeps its pages, and finds them again at the next touch.
            let is_gone = |part: Span| {
                !sys::is_resident(part.outer_pages(sys::page()).intersection(span).start)
            };
            if tracker.spans_in_use(span).any(is_gone) {
                tracker.released(seen, call.route(route), span, cutoff);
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

fn attach(call: &MappingCall, cutoff: u64) -> usize {
    if call.arguments[1] != 0 {
        guard::before_mapping_at(pages(call.arguments[1], 1));
    }
    let address = call.forward();
    if address != FAILED {
        session::observe(call.name(), |tracker, seen| {
            let span = segment_at(address)?;
            if call.int(2) & libc::SHM_REMAP != 0 {
                note_gone(tracker, (call, seen), Route::Overlay, span, cutoff);
            }
            note_mapped(tracker, seen, Space::Fresh, MemoryKind::File, span, true);
            Some(())
        });
    }
    address
}

fn detach(call: &MappingCall, cutoff: u64) -> usize {
    let segment = session::record(|_| segment_at(call.arguments[0])).flatten();
    let result = call.forward();
    if let Some(span) = segment.filter(|_| result as i32 == 0) {
        session::observe(call.name(), |tracker, seen| {
            note_gone(tracker, (call, seen), Route::Detach, span, cutoff)
        });
    }
    result
}

fn move_break(call: &MappingCall, cutoff: u64) -> usize {
    let (end, argument) = (sys::heap_end(), call.arguments[0] as u64);
    let wanted = if call.name() == "sbrk" { end.wrapping_add(argument) } else { argument };
    let _announced = announce(Span { start: wanted, end }.outer_pages(sys::page()));
    super::heap::watching_break(call.name(), cutoff, || call.forward())
}

/// The system call returns the end of the heap, and libc does not learn of it.
fn set_break(call: &MappingCall, cutoff: u64) -> usize {
    // SAFETY: with no address, the call only asks.
    let end = unsafe { sys::call(libc::SYS_brk, [0]) }.unwrap_or(0) as u64;
    let lost = Span { start: call.arguments[0] as u64, end: end.next_multiple_of(sys::page()) };
    let lost = lost.inner_pages(sys::page());
    let _announced = announce(lost);
    let result = call.forward();
    if result == call.arguments[0] {
        session::observe(call.name(), |tracker, seen| {
            tracker.released(seen, Route::Unseen, lost, cutoff)
        });
    }
    result
}

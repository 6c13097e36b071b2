//! Protects the whole pages of pending buffers. The list takes no lock, so a signal handler can
//! lift a protection whatever it has interrupted.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use libc::{PROT_READ, PROT_WRITE, c_int};
use pinwatch_trace::Span;
use rangemap::RangeMap;

use crate::os::{mappings, sys};

/// Each can split a mapping in three, and Linux allows a process 65,530 mappings.
const RANGES: usize = 8192;

/// It is free while its `end` is zero.
struct Range {
    start: AtomicU64,
    end: AtomicU64,
    rights: AtomicI32,
}

static LIST: [Range; RANGES] = [const {
    Range { start: AtomicU64::new(0), end: AtomicU64::new(0), rights: AtomicI32::new(0) }
}; _];
/// How much of the list has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
/// Rises with each protection that is lifted.
static LIFTED: AtomicU64 = AtomicU64::new(0);
/// Rises whenever the rights of a mapping may have changed.
static RIGHTS_CHANGED: AtomicU64 = AtomicU64::new(0);

impl Range {
    fn span(&self) -> Span {
        let end = self.end.load(SeqCst);
        Span { start: self.start.load(SeqCst), end }
    }

    /// Returns whether it was still in force.
    fn lift(&self) -> bool {
        let span = self.span();
        if !span.is_empty() {
            set(span, self.rights.load(SeqCst));
            LIFTED.fetch_add(1, SeqCst);
        }
        self.end.swap(0, SeqCst) != 0
    }
}

fn set(span: Span, rights: c_int) -> bool {
    let arguments = [span.start as usize, span.len() as usize, rights as usize];
    // SAFETY: the pages are those of a pending buffer, and a fault on them is handled.
    unsafe { sys::call(libc::SYS_mprotect, arguments) }.is_ok()
}

pub struct Protection {
    pub span: Span,
    range: &'static Range,
}

impl Protection {
    /// Leaves the pages readable if `may_load`. Only one thread at a time may call this.
    pub fn new(span: Span, rights: c_int, may_load: bool) -> Option<Self> {
        let place = LIST.iter().position(|range| range.end.load(Relaxed) == 0)?;
        let range = &LIST[place];
        USED.fetch_max(place + 1, SeqCst);
        range.rights.store(rights, SeqCst);
        range.start.store(span.start, SeqCst);
        range.end.store(span.end, SeqCst);
        let protection = Self { span, range };
        if set(span, if may_load { rights & !PROT_WRITE } else { libc::PROT_NONE }) {
            return Some(protection);
        }
        protection.lift();
        None
    }

    /// Returns false if [`lift_at`] has come first, so that accesses may have gone unseen.
    pub fn lift(self) -> bool {
        self.range.span() == self.span && self.range.lift()
    }
}

fn at(address: u64) -> Option<&'static Range> {
    LIST[..USED.load(SeqCst)].iter().find(|range| range.span().range().contains(&address))
}

pub fn covers(address: u64) -> bool {
    at(address).is_some()
}

pub fn lift_at(address: u64) {
    at(address).map(Range::lift);
}

pub fn lift_all() {
    LIST[..USED.load(SeqCst)].iter().for_each(|range| _ = range.lift());
}

/// While this stays the same, an address that is not covered has not been.
pub fn lifted() -> u64 {
    LIFTED.load(SeqCst)
}

pub fn forget_rights() {
    RIGHTS_CHANGED.fetch_add(1, Relaxed);
}

/// The rights that pages must get back. They are remembered, since `/proc` is slow to read.
#[derive(Default)]
pub struct Rights {
    known: RangeMap<u64, c_int>,
    changes: u64,
}

impl Rights {
    /// `None` unless all of the pages can be read, and have the same rights.
    pub fn of(&mut self, pages: Span) -> Option<c_int> {
        let changes = RIGHTS_CHANGED.load(Relaxed);
        if std::mem::replace(&mut self.changes, changes) != changes {
            self.known.clear();
        }
        // Another mapping may have taken the place of the one that is remembered.
        let is_current = |rights: &c_int| {
            [pages.start, pages.end - sys::page()].into_iter().all(|page| {
                if rights & PROT_WRITE != 0 {
                    sys::is_writable(page)
                } else {
                    !sys::is_writable(page)
                }
            })
        };
        let rights = self.remembered(pages).filter(is_current).or_else(|| {
            self.known.remove(pages.range());
            for mapping in mappings::over(pages) {
                self.known.insert(mapping.span.range(), mapping.protection);
            }
            self.remembered(pages)
        });
        rights.filter(|rights| rights & PROT_READ != 0)
    }

    fn remembered(&self, pages: Span) -> Option<c_int> {
        let (range, &rights) = self.known.get_key_value(&pages.start)?;
        (pages.end <= range.end && rights != libc::PROT_NONE).then_some(rights)
    }
}

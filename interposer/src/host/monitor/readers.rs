//! The two threads that read the kernel's events, and the queues that they fill.
//!
//! A releasing thread sleeps until its event is read. So the second reader stands by, and takes
//! over if the first is stopped.
//!
//! libc does not know of these threads, since it would take their stacks and storage from the
//! program's heap and mappings. They have no thread-local storage and never allocate. They keep the
//! userfaultfd in a descriptor table of their own, where the program cannot close it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, AtomicUsize};

use libc::c_int;

use super::announced;
use super::sleepers::{self, Sleeper};
use crate::host::HINTS;
use crate::os::userfault::{self, Event};
use crate::os::{arch, sys};

/// Past this many unread events, the next one is reported as a loss.
const QUEUED: usize = 8192;
const STACK_BYTES: usize = 64 << 10;
/// In naps of 50 µs: how long another thread waits for a reader.
const PATIENCE: u32 = 40_000;

#[derive(Clone, Copy)]
pub struct Heard {
    pub event: Event,
    pub cutoff: u64,
    /// Whether a wrapper is reporting it.
    pub is_announced: bool,
    pub sleeper: Option<Sleeper>,
}

struct Reader {
    /// From before it lets a releasing thread go on, until the event is queued.
    is_busy: AtomicBool,
    written: AtomicUsize,
    taken: AtomicUsize,
    queue: [UnsafeCell<MaybeUninit<Heard>>; QUEUED],
    stack: UnsafeCell<[u128; STACK_BYTES / 16]>,
}

// SAFETY: only its thread uses the stack. It writes a place in the queue before `written` covers
// that, and not again until `taken` has passed it.
unsafe impl Sync for Reader {}

static READERS: [Reader; 2] = [const {
    Reader {
        is_busy: AtomicBool::new(false),
        written: AtomicUsize::new(0),
        taken: AtomicUsize::new(0),
        queue: [const { UnsafeCell::new(MaybeUninit::uninit()) }; _],
        stack: UnsafeCell::new([0; _]),
    }
}; 2];
pub static HAS_NEWS: AtomicBool = AtomicBool::new(false);
pub static HAS_LOST: AtomicBool = AtomicBool::new(false);
static FD: AtomicI32 = AtomicI32::new(0);
/// The `errno` of the first reader's start, or -1 until that is known.
static OUTCOME: AtomicI32 = AtomicI32::new(-1);
static RUNNING: AtomicU8 = AtomicU8::new(0);
static SHOULD_END: AtomicBool = AtomicBool::new(false);

pub fn start(fd: c_int) -> sys::Result<()> {
    FD.store(fd, SeqCst);
    sys::with_signals_blocked(|| READERS[0].spawn(read_first))?;
    wait_until(|| OUTCOME.load(SeqCst) >= 0);
    match OUTCOME.load(SeqCst) {
        0 => Ok(()),
        error => Err(if error < 0 { libc::ETIMEDOUT } else { error }),
    }
}

/// Takes up to two seconds. Once they are gone, so is their hold on the userfaultfd.
pub fn end() {
    SHOULD_END.store(true, SeqCst);
    wait_until(|| RUNNING.load(SeqCst) == 0);
}

/// Returns false if patience ran out first.
pub fn wait_until(is_done: impl Fn() -> bool) -> bool {
    (0..PATIENCE).any(|_| {
        is_done() || {
            sys::nap(50);
            false
        }
    })
}

/// The caller must hold the tracker's lock.
pub fn next() -> Option<Heard> {
    if HAS_NEWS.swap(false, SeqCst) {
        for reader in READERS.iter().filter(|it| !wait_until(|| !it.is_busy.load(SeqCst))) {
            reader.is_busy.store(false, SeqCst);
            HAS_LOST.store(true, SeqCst);
        }
    }
    READERS.iter().find_map(Reader::take)
}

/// For a forked child, which has no readers.
pub fn reset() {
    for reader in &READERS {
        reader.is_busy.store(false, Relaxed);
        reader.taken.store(reader.written.load(Relaxed), Relaxed);
    }
    [&HAS_NEWS, &HAS_LOST, &SHOULD_END].iter().for_each(|flag| flag.store(false, Relaxed));
    OUTCOME.store(-1, Relaxed);
    RUNNING.store(0, Relaxed);
}

extern "C" fn read_first() -> ! {
    let fd = FD.load(SeqCst) as usize;
    // SAFETY: takes no pointers, and the first call gives this thread its own descriptor table.
    let close = |first, last| unsafe {
        sys::call(libc::SYS_close_range, [first, last, libc::CLOSE_RANGE_UNSHARE as usize])
    };
    // SAFETY: the name ends in a NUL.
    let _ = unsafe {
        sys::call(libc::SYS_prctl, [libc::PR_SET_NAME as usize, sys::address_of(c"pinwatch")])
    };
    let started = close(fd + 1, u32::MAX as usize)
        .and_then(|_| close(0, fd - 1))
        .and_then(|_| READERS[1].spawn(stand_by));
    OUTCOME.store(started.err().unwrap_or(0), SeqCst);
    if started.is_ok() {
        READERS[0].read_on();
    }
    exit()
}

extern "C" fn stand_by() -> ! {
    let is_unread = |microseconds| {
        sys::nap(microseconds);
        userfault::poll(FD.load(Relaxed), 0)
    };
    while !SHOULD_END.load(SeqCst) {
        let written = READERS[0].written.load(SeqCst);
        if is_unread(999_999) && is_unread(100_000) && written == READERS[0].written.load(SeqCst) {
            READERS[1].read_on();
        }
    }
    exit()
}

fn exit() -> ! {
    RUNNING.fetch_sub(1, SeqCst);
    loop {
        // SAFETY: ends only this thread, which owns nothing.
        let _ = unsafe { sys::call(libc::SYS_exit, []) };
    }
}

impl Reader {
    fn spawn(&self, run: extern "C" fn() -> !) -> sys::Result<()> {
        RUNNING.fetch_add(1, SeqCst);
        // SAFETY: each reader is started once in a process, and uses no thread-local storage.
        match unsafe { arch::spawn(self.stack.get() as usize + STACK_BYTES, run) } {
            error @ ..0 => {
                RUNNING.fetch_sub(1, SeqCst);
                Err(-error as c_int)
            }
            _ => Ok(()),
        }
    }

    fn read_on(&self) {
        let fd = FD.load(Relaxed);
        while !SHOULD_END.load(SeqCst) {
            if userfault::poll(fd, 1) {
                self.read_one(fd);
            }
        }
    }

    fn read_one(&self, fd: c_int) {
        // Both must be seen while the releasing thread still sleeps. The search costs more than
        // the release, so it is left out when a wrapper is likely to be the cause.
        let announced = announced::all();
        let sleepers = announced.iter().all(|it| it.is_empty()).then(sleepers::find);
        let cutoff = HINTS.cutoff();
        self.is_busy.store(true, SeqCst);
        HAS_NEWS.store(true, SeqCst);
        if let Some(event) = userfault::read(fd) {
            let is_cause = |it: &&Sleeper| it.spans.iter().any(|it| it.overlaps(event.span));
            let sleeper = sleepers.iter().flatten().find(is_cause).copied();
            let is_announced = announced.iter().any(|it| it.contains(event.span));
            self.add(Heard { event, cutoff, is_announced, sleeper });
        }
        self.is_busy.store(false, SeqCst);
    }

    fn add(&self, heard: Heard) {
        let written = self.written.load(Relaxed);
        if written - self.taken.load(SeqCst) == QUEUED {
            return HAS_LOST.store(true, SeqCst);
        }
        // SAFETY: the place is free, as `taken` has passed it.
        unsafe { *self.queue[written % QUEUED].get() = MaybeUninit::new(heard) };
        self.written.store(written + 1, SeqCst);
    }

    fn take(&self) -> Option<Heard> {
        let taken = Some(self.taken.load(Relaxed)).filter(|&it| it != self.written.load(SeqCst))?;
        // SAFETY: `written` covers the place.
        let heard = unsafe { (*self.queue[taken % QUEUED].get()).assume_init() };
        self.taken.store(taken + 1, SeqCst);
        Some(heard)
    }
}

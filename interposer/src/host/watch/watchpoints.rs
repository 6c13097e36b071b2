//! The processor's watchpoints, each of which raises SIGTRAP after an access to one aligned word.

use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, Ordering::Relaxed};

use libc::c_int;
use pinwatch_trace::Span;

use crate::os::descriptors::{self, Descriptor};
use crate::os::{arch, sys, valgrind};

pub const COUNT: usize = 4;

/// Tells our traps from those of the program's own events.
pub const MARK: u64 = u64::from_le_bytes(*b"pinwatch");

const DISABLE: usize = 0x2401;
const MODIFY: usize = 0x4008_240b;

/// The place of each one's descriptor, plus one.
static PLACES: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; _];
static OPENED_BY: AtomicU32 = AtomicU32::new(0);
static ERROR: AtomicI32 = AtomicI32::new(0);

/// `struct perf_event_attr`, as of Linux 5.13.
fn attributes(word: Span, sees_loads: bool, is_armed: bool) -> [u64; 16] {
    const BREAKPOINT: u64 = 5;
    const SAMPLE_ADDRESS: u64 = 8;
    // inherit, exclude_kernel, exclude_hv, inherit_thread, remove_on_exec and sigtrap.
    const FLAGS: u64 = 1 << 1 | 1 << 5 | 1 << 6 | 1 << 35 | 1 << 36 | 1 << 37;
    let accesses = if sees_loads { 3 } else { 2 };
    let mut words = [0; 16];
    words[0] = BREAKPOINT | 128 << 32;
    (words[2], words[3], words[5]) = (1, SAMPLE_ADDRESS, FLAGS | u64::from(!is_armed));
    (words[6], words[7], words[8]) = (accesses << 32, word.start, word.len());
    words[15] = MARK;
    words
}

/// Only the threads that start later inherit them, so this runs when the library is loaded.
pub fn open() {
    if OPENED_BY.swap(std::process::id(), Relaxed) == std::process::id() {
        return;
    }
    forget();
    // Earlier kernels kill a thread that has blocked the signal.
    if !arch::HAS_WATCHPOINTS || sys::kernel_version() < (5, 18) || valgrind::is_present() {
        return ERROR.store(libc::ENOSYS, Relaxed);
    }
    for place in &PLACES {
        const CLOSE_ON_EXEC: usize = 8;
        let attributes = attributes(Span::new(sys::page(), 8), true, false);
        let arguments = [sys::address_of(&attributes), 0, usize::MAX, usize::MAX, CLOSE_ON_EXEC];
        // SAFETY: the attributes are as large as they say.
        let opened = unsafe { sys::call(libc::SYS_perf_event_open, arguments) };
        match opened.and_then(|fd| Descriptor::adopt(fd as c_int)) {
            Ok(descriptor) => place.store(descriptor.keep_for_good() + 1, Relaxed),
            Err(error) => ERROR.store(error, Relaxed),
        }
    }
}

/// Why there are none, if there are none.
pub fn obstacle() -> Option<&'static str> {
    (!(0..COUNT).any(exists)).then(|| match ERROR.load(Relaxed) {
        libc::EACCES | libc::EPERM => {
            "the kernel refused perf_event_open, which needs kernel.perf_event_paranoid at 2 or \
             less and no seccomp filter against it"
        }
        libc::ENOSYS => "they need x86-64, perf_event_open, Linux 5.18 or later, and no valgrind",
        _ => "the processor has none to spare",
    })
}

pub fn exists(index: usize) -> bool {
    PLACES[index].load(Relaxed) != 0
}

fn control(index: usize, request: usize, argument: usize) -> bool {
    let fd = PLACES[index].load(Relaxed).checked_sub(1).and_then(descriptors::still_ours);
    // SAFETY: both requests take nothing, or attributes that outlive the call.
    let ask = |fd| unsafe { sys::call(libc::SYS_ioctl, [fd as usize, request, argument]) };
    fd.is_some_and(|fd| ask(fd).is_ok())
}

/// `word` must be one of [`words_of`].
pub fn arm(index: usize, word: Span, sees_loads: bool) -> bool {
    control(index, MODIFY, sys::address_of(&attributes(word, sees_loads, true)))
}

pub fn disarm(index: usize) {
    control(index, DISABLE, 0);
}

pub fn disarm_all() {
    (0..COUNT).for_each(disarm);
}

/// For a forked child, whose descriptors would control its parent's watchpoints.
pub fn forget() {
    PLACES.iter().for_each(|place| place.store(0, Relaxed));
}

/// Divides `span` into the fewest pieces that a watchpoint can cover with no neighbour.
pub fn words_of(mut span: Span) -> impl Iterator<Item = Span> {
    std::iter::from_fn(move || {
        let length = [8, 4, 2, 1]
            .into_iter()
            .find(|&length| span.start.is_multiple_of(length) && length <= span.len())?;
        let word = Span::new(span.start, length);
        span.start = word.end;
        Some(word)
    })
}

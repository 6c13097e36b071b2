//! A userfaultfd in write-protect mode. Nothing is ever protected, so it gives events and no faults.

use libc::c_int;
use pinwatch_trace::Span;

use super::sys;

/// The request by which any user of a userfaultfd begins.
pub const API: u32 = 0xc018_aa3f;
const REGISTER: u32 = 0xc020_aa00;
const UNREGISTER: u32 = 0x8010_aa01;
const WRITE_PROTECT: u32 = 0xc018_aa06;

/// Lets a process with no privilege have one, from Linux 5.11.
const USER_MODE_ONLY: c_int = 1;
const MODE_WRITE_PROTECT: u64 = 2;
/// Write-protect mode, and the events of `mremap`, `madvise` and `munmap`.
const FEATURES: u64 = 1 | 1 << 2 | 1 << 3 | 1 << 6;
const EVENT_REMAP: u8 = 0x14;
const EVENT_REMOVE: u8 = 0x15;

/// Some pages have left their address, or are about to.
#[derive(Clone, Copy)]
pub struct Event {
    pub span: Span,
    /// Whether their mapping stays, as with `madvise`.
    pub is_advice: bool,
}

pub fn open() -> sys::Result<c_int> {
    // SAFETY: takes no pointers.
    let open = |flags| unsafe {
        sys::call(libc::SYS_userfaultfd, [(libc::O_CLOEXEC | libc::O_NONBLOCK | flags) as usize])
    };
    let fd = match open(USER_MODE_ONLY) {
        Err(libc::EINVAL) => open(0),
        opened => opened,
    }? as c_int;
    request(fd, API, [0xaa, FEATURES, 0]).inspect_err(|_| sys::close(fd)).map(|_| fd)
}

fn request<const N: usize>(fd: c_int, request: u32, mut words: [u64; N]) -> sys::Result {
    // SAFETY: each caller passes the words of its request's structure.
    unsafe {
        sys::call(libc::SYS_ioctl, [fd as usize, request as usize, sys::address_of_mut(&mut words)])
    }
}

pub fn register(fd: c_int, span: Span) -> sys::Result {
    request(fd, REGISTER, [span.start, span.len(), MODE_WRITE_PROTECT, 0])
}

pub fn unregister(fd: c_int, span: Span) -> sys::Result {
    request(fd, UNREGISTER, [span.start, span.len()])
}

/// Whether a release has begun whose event has not been read. The kernel checks for that before it
/// rejects an empty range.
pub fn is_event_due(fd: c_int) -> bool {
    request(fd, WRITE_PROTECT, [0; 3]) == Err(libc::EAGAIN)
}

/// Whether an event has come within that time.
pub fn poll(fd: c_int, seconds: i64) -> bool {
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut time = libc::timespec { tv_sec: seconds, tv_nsec: 0 };
    let arguments = [sys::address_of_mut(&mut entry), 1, sys::address_of_mut(&mut time)];
    // SAFETY: both structures are writable.
    unsafe { sys::call(libc::SYS_ppoll, arguments) == Ok(1) }
}

/// Lets the releasing thread go on.
pub fn read(fd: c_int) -> Option<Event> {
    let mut message = [0u64; 4];
    // SAFETY: a message has this size.
    unsafe { sys::call(libc::SYS_read, [fd as usize, sys::address_of_mut(&mut message), 32]) }
        .ok()?;
    let [kind, start, end, length] = message;
    let span =
        if kind as u8 == EVENT_REMAP { Span::new(start, length) } else { Span { start, end } };
    Some(Event { span, is_advice: kind as u8 == EVENT_REMOVE })
}

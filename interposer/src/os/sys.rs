//! System calls that bypass libc. No hook hears them, they leave `errno` alone, and they are
//! no cancellation points.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{c_int, c_long};
use pinwatch_trace::Span;

use super::arch;

/// The error is an `errno`.
pub type Result<T = usize> = std::result::Result<T, c_int>;

/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result {
    let mut all = [0; 6];
    all[..N].copy_from_slice(&arguments);
    // SAFETY: passed on to the caller.
    match unsafe { arch::syscall(number, all) } {
        error @ -4095..0 => Err(-error as c_int),
        result => Ok(result as usize),
    }
}

pub fn address_of<T: ?Sized>(value: &T) -> usize {
    (&raw const *value).cast::<u8>() as usize
}

pub fn address_of_mut<T: ?Sized>(value: &mut T) -> usize {
    (&raw mut *value).cast::<u8>() as usize
}

pub fn preserving_errno<R>(work: impl FnOnce() -> R) -> R {
    crate::os::thread::Thread::current().preserving_errno(work)
}

/// The size of a page.
#[inline]
pub fn page() -> u64 {
    static PAGE: AtomicU64 = AtomicU64::new(0);
    if PAGE.load(Relaxed) == 0 {
        // SAFETY: it only reads what the loader has stored.
        PAGE.store(unsafe { libc::getauxval(libc::AT_PAGESZ) }, Relaxed);
    }
    PAGE.load(Relaxed)
}

pub fn system_names() -> libc::utsname {
    // SAFETY: `utsname` is plain data, which the call fills.
    unsafe {
        let mut names: libc::utsname = std::mem::zeroed();
        libc::uname(&mut names);
        names
    }
}

/// One of the [`system_names`].
pub fn text_of(name: &[libc::c_char]) -> String {
    let bytes: Vec<u8> =
        name.iter().map(|it| it.to_ne_bytes()[0]).take_while(|&it| it != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Needs no memory.
pub fn kernel_version() -> (u32, u32) {
    let release = system_names().release.map(|it| it.to_ne_bytes()[0]);
    let number = |digits| str::from_utf8(digits).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
    let mut numbers = release.split(|it| !it.is_ascii_digit()).map(number);
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// The start of a small file, as in `/proc`.
pub fn read_text(path: &CStr) -> Option<String> {
    let (mut text, file) = (vec![0; 8192], open(path, libc::O_RDONLY).ok()?);
    let length = read(file, &mut text);
    close(file);
    Some(String::from_utf8_lossy(&text[..length.ok()?]).into_owned())
}

/// Nanoseconds since the Unix epoch.
pub fn now() -> u64 {
    time_on(libc::CLOCK_REALTIME)
}

/// As of the kernel's latest tick, which is much quicker to read.
pub fn roughly_now() -> u64 {
    time_on(libc::CLOCK_REALTIME_COARSE)
}

#[inline]
fn time_on(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn nap(microseconds: i64) {
    let time = libc::timespec { tv_sec: 0, tv_nsec: microseconds * 1000 };
    // SAFETY: `time` is readable.
    let _ = unsafe { call(libc::SYS_nanosleep, [address_of(&time), 0]) };
}

#[inline]
pub fn heap_end() -> u64 {
    unsafe extern "C" {
        /// Where glibc, and the caches' replacements of `brk`, keep it.
        safe static __curbrk: AtomicU64;
    }
    __curbrk.load(Relaxed)
}

pub fn thread_id() -> u32 {
    // SAFETY: takes no arguments.
    unsafe { call(libc::SYS_gettid, []) }.unwrap_or(0) as u32
}

/// The soft limit.
pub fn limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: `limits` has the layout of `struct rlimit`.
    let _ = unsafe { call(libc::SYS_getrlimit, [resource as usize, address_of_mut(&mut limits)]) };
    limits[0]
}

/// Maps memory at `hint` if that is free, else anywhere.
pub fn map(hint: usize, length: usize, protection: c_int, flags: c_int, fd: c_int) -> Result {
    // SAFETY: without MAP_FIXED, nothing that exists is replaced.
    unsafe {
        call(
            libc::SYS_mmap,
            [hint, length, protection as usize, (flags & !libc::MAP_FIXED) as usize, fd as usize],
        )
    }
}

/// # Safety
/// Nothing may use the range any more.
pub unsafe fn unmap(span: Span) {
    // SAFETY: passed on to the caller.
    let _ = unsafe { call(libc::SYS_munmap, [span.start as usize, span.len() as usize]) };
}

/// Whether the process could read this address now.
pub fn is_readable(address: u64) -> bool {
    // The kernel compares the word, and with no waiter to move it changes nothing.
    let operation = (libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG) as usize;
    let (word, other) = (address as usize & !3, 0u32);
    // SAFETY: the kernel checks the address.
    let probe = unsafe { call(libc::SYS_futex, [word, operation, 0, 0, address_of(&other), 0]) };
    address >= page() && probe != Err(libc::EFAULT)
}

/// Whether the process could write to the aligned word at this address now.
pub fn is_writable(address: u64) -> bool {
    // The kernel adds zero to the word atomically, and wakes no waiter of the other one.
    const ADD_ZERO: usize = 1 << 28;
    let (operation, other) = ((libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG) as usize, 0u32);
    let arguments = [address_of(&other), operation, 0, 0, address as usize, ADD_ZERO];
    // SAFETY: the kernel checks the address.
    unsafe { call(libc::SYS_futex, arguments) }.is_ok()
}

/// Whether a page is in memory, for a shared one even if this process has no entry for it.
pub fn is_resident(address: u64) -> bool {
    let mut state = 0u8;
    // SAFETY: one page needs one byte.
    let found = unsafe {
        call(libc::SYS_mincore, [address as usize, page() as usize, address_of_mut(&mut state)])
    };
    found.is_ok() && state & 1 != 0
}

/// As [`is_resident`], for all the pages that `span` touches. Counts bytes.
pub fn resident_bytes(span: Span) -> u64 {
    let (pages, mut states, mut resident) = (span.outer_pages(page()), [0u8; 2048], 0);
    for start in pages.range().step_by(states.len() * page() as usize) {
        let count = states.len().min(((pages.end - start) / page()) as usize);
        let arguments = [start as usize, count * page() as usize, address_of_mut(&mut states)];
        // SAFETY: `states` has a byte for each page.
        if unsafe { call(libc::SYS_mincore, arguments) }.is_ok() {
            resident += states[..count].iter().filter(|&state| state & 1 != 0).count() as u64;
        }
    }
    (resident * page()).min(span.len())
}

pub fn open(path: &CStr, flags: c_int) -> Result<c_int> {
    let flags = (flags | libc::O_CLOEXEC) as usize;
    // SAFETY: `path` ends in a NUL. A new file is private to its owner.
    unsafe { call(libc::SYS_openat, [libc::AT_FDCWD as usize, address_of(path), flags, 0o600]) }
        .map(|fd| fd as c_int)
}

pub fn close(fd: c_int) {
    // SAFETY: takes no pointers.
    let _ = unsafe { call(libc::SYS_close, [fd as usize]) };
}

pub fn read(fd: c_int, into: &mut [u8]) -> Result {
    // SAFETY: `into` is writable for its length.
    unsafe { call(libc::SYS_read, [fd as usize, address_of_mut(into), into.len()]) }
}

pub fn read_from_start(fd: c_int, into: &mut [u8]) -> Result {
    // SAFETY: `into` is writable for its length.
    unsafe { call(libc::SYS_pread64, [fd as usize, address_of_mut(into), into.len(), 0]) }
}

pub fn status(fd: c_int) -> Result<libc::stat> {
    // SAFETY: `stat` is plain data, which the kernel fills.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        call(libc::SYS_fstat, [fd as usize, address_of_mut(&mut status)]).map(|_| status)
    }
}

pub fn status_of(path: &CStr) -> Result<libc::stat> {
    // SAFETY: `path` ends in a NUL, and `stat` is plain data, which the kernel fills.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        let arguments = [libc::AT_FDCWD as usize, address_of(path), address_of_mut(&mut status)];
        call(libc::SYS_newfstatat, arguments).map(|_| status)
    }
}

/// Threads that `work` starts inherit the mask, so no handler ever runs in them.
pub fn with_signals_blocked<R>(work: impl FnOnce() -> R) -> R {
    let (all, mut before) = (!0u64, 0u64);
    let mask = |new: usize, old: usize| {
        // SAFETY: the sets have 8 bytes, as the kernel's do.
        unsafe { call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, new, old, 8]) }
    };
    let is_blocked = mask(address_of(&all), address_of_mut(&mut before)).is_ok();
    let result = work();
    is_blocked.then(|| mask(address_of(&before), 0));
    result
}

/// Runs a write that could raise SIGPIPE or SIGXFSZ, either of which would end the job.
pub fn without_signals(write: impl FnOnce() -> Result) -> Result {
    let bit = |signal: c_int| 1u64 << (signal - 1);
    let (fatal, mut before) = (bit(libc::SIGPIPE) | bit(libc::SIGXFSZ), 0u64);
    // SAFETY: the sets are 8 bytes, as the kernel's are, and the timeout is a zeroed `timespec`.
    unsafe {
        call(
            libc::SYS_rt_sigprocmask,
            [libc::SIG_BLOCK as usize, address_of(&fatal), address_of_mut(&mut before), 8],
        )?;
        let result = write();
        if let Err(error @ (libc::EPIPE | libc::EFBIG)) = result {
            let raised = bit(if error == libc::EPIPE { libc::SIGPIPE } else { libc::SIGXFSZ });
            let _ = call(
                libc::SYS_rt_sigtimedwait,
                [address_of(&raised), 0, address_of(&[0u64; 2]), 8],
            );
        }
        call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as usize, address_of(&before), 0, 8])?;
        result
    }
}

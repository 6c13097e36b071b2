//! File descriptors that the library keeps open inside someone else's process.

use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use libc::c_int;

use crate::os::sys;

/// The most that can be open at once.
const CAPACITY: usize = 96;

/// Kept outside the tracker, so that a forked child can close them whatever state that is in.
static NUMBERS: [AtomicI32; CAPACITY] = [const { AtomicI32::new(0) }; CAPACITY];
static FILES: [AtomicU64; CAPACITY] = [const { AtomicU64::new(0) }; CAPACITY];

/// Closed on drop, unless the program has closed it and the number is now its own.
pub struct Descriptor {
    place: usize,
}

impl Descriptor {
    /// Takes over `fd` and moves it up, so that the program's own files get their usual numbers.
    pub fn adopt(fd: c_int) -> sys::Result<Self> {
        let moved = duplicate(fd);
        sys::close(fd);
        let fd = moved?;
        let Some(place) = NUMBERS
            .iter()
            .position(|number| number.compare_exchange(0, fd, Relaxed, Relaxed).is_ok())
        else {
            sys::close(fd);
            return Err(libc::EMFILE);
        };
        FILES[place].store(identify(fd).unwrap_or(0), Relaxed);
        Ok(Self { place })
    }

    pub fn fd(&self) -> c_int {
        NUMBERS[self.place].load(Relaxed)
    }

    pub fn is_still_ours(&self) -> bool {
        is_ours(self.place, self.fd())
    }

    /// Returns the place by which [`still_ours`] finds it.
    pub fn keep_for_good(self) -> usize {
        std::mem::ManuallyDrop::new(self).place
    }
}

pub fn still_ours(place: usize) -> Option<c_int> {
    Some(NUMBERS[place].load(Relaxed)).filter(|&fd| is_ours(place, fd))
}

fn duplicate(fd: c_int) -> sys::Result<c_int> {
    let lowest = sys::limit(libc::RLIMIT_NOFILE).min(1024) as usize / 8 * 7;
    // SAFETY: takes no pointers.
    unsafe { sys::call(libc::SYS_fcntl, [fd as usize, libc::F_DUPFD_CLOEXEC as usize, lowest]) }
        .map(|fd| fd as c_int)
}

fn place_of(fd: c_int) -> Option<usize> {
    NUMBERS.iter().position(|number| fd > 0 && number.load(Relaxed) == fd)
}

pub fn may_be_ours(fd: c_int) -> bool {
    place_of(fd).is_some()
}

/// Frees the number `fd` for the program, if it is ours and another one is free.
pub fn vacate(fd: c_int) {
    if let Some(place) = place_of(fd).filter(|&place| is_ours(place, fd))
        && let Ok(moved) = duplicate(fd)
    {
        NUMBERS[place].store(moved, Relaxed);
        sys::close(fd);
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        close(self.place);
    }
}

fn is_ours(place: usize, fd: c_int) -> bool {
    identify(fd) == Ok(FILES[place].load(Relaxed))
}

/// Inode numbers alone repeat from one file system to the next.
fn identify(fd: c_int) -> sys::Result<u64> {
    sys::status(fd).map(|status| status.st_ino ^ status.st_dev.rotate_left(40))
}

fn close(place: usize) {
    let fd = NUMBERS[place].load(Relaxed);
    if fd != 0 && is_ours(place, fd) {
        sys::close(fd);
    }
    NUMBERS[place].store(0, Relaxed);
}

/// For a forked child, which abandons its parent's tracker without dropping it.
pub fn close_all() {
    (0..CAPACITY).for_each(close);
}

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
    pub fd: c_int,
}

impl Descriptor {
    /// Takes over `fd` and moves it up, so that the program's own files get their usual numbers.
    pub fn adopt(fd: c_int) -> sys::Result<Self> {
        let lowest = sys::limit(libc::RLIMIT_NOFILE).min(1024) as usize / 8 * 7;
        // SAFETY: takes no pointers.
        let moved = unsafe {
            sys::call(libc::SYS_fcntl, [fd as usize, libc::F_DUPFD_CLOEXEC as usize, lowest])
        };
        sys::close(fd);
        let fd = moved? as c_int;
        let Some(place) = NUMBERS
            .iter()
            .position(|number| number.compare_exchange(0, fd, Relaxed, Relaxed).is_ok())
        else {
            sys::close(fd);
            return Err(libc::EMFILE);
        };
        FILES[place].store(identify(fd).unwrap_or(0), Relaxed);
        Ok(Self { place, fd })
    }

    pub fn is_still_ours(&self) -> bool {
        is_ours(self.place, self.fd)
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

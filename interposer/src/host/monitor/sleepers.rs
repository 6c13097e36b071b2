//! Finds the system call behind an event. Its thread sleeps until the event is read, and meanwhile
//! `/proc` shows the call's arguments and its place. This runs in the monitor's own threads.

use std::fmt::Write;

use arrayvec::{ArrayString, ArrayVec};
use libc::c_long;
use pinwatch_trace::{Route, Span};

use crate::os::sys;

#[derive(Clone, Copy)]
pub struct Sleeper {
    /// What the call may release.
    pub spans: [Span; 2],
    /// `None` for advice that takes no page which is pinned.
    pub route: Option<Route>,
    /// Whether it takes the pages even of shared memory.
    pub is_removal: bool,
    /// Just after the instruction.
    pub place: u64,
}

/// Lossless, since the event of a further one is still a release, only with no source line.
pub type Sleepers = ArrayVec<Sleeper, 8>;

pub fn find() -> Sleepers {
    let (mut found, mut entries) = (Sleepers::new(), [0u8; 2048]);
    let Ok(tasks) = sys::open(c"/proc/self/task", libc::O_DIRECTORY) else { return found };
    let arguments = [tasks as usize, sys::address_of_mut(&mut entries), entries.len()];
    // SAFETY: `entries` is writable for its length.
    while let Ok(length @ 1..) = unsafe { sys::call(libc::SYS_getdents64, arguments) } {
        let mut rest = &entries[..length];
        // A `struct linux_dirent64` has its length at byte 16, and its name at byte 19.
        while let Some(&[low, high]) = rest.get(16..18) {
            let (entry, next) = rest.split_at(usize::from(u16::from_ne_bytes([low, high])));
            let name = entry[19..].split(|&byte| byte == 0).next().unwrap_or_default();
            in_thread(name).map(|sleeper| found.try_push(sleeper));
            rest = next;
        }
    }
    sys::close(tasks);
    found
}

fn in_thread(id: &[u8]) -> Option<Sleeper> {
    let (mut path, mut line) = (ArrayString::<64>::new(), [0; 256]);
    let id: u32 = str::from_utf8(id).ok()?.parse().ok()?;
    write!(path, "/proc/self/task/{id}/syscall\0").ok()?;
    let file =
        sys::open(std::ffi::CStr::from_bytes_with_nul(path.as_bytes()).ok()?, libc::O_RDONLY)
            .ok()?;
    let length = sys::read(file, &mut line);
    sys::close(file);
    let mut words = str::from_utf8(&line[..length.ok()?]).ok()?.split_ascii_whitespace();
    let number: c_long = words.next()?.parse().ok()?;
    let mut next = || u64::from_str_radix(words.next()?.get(2..)?, 16).ok();
    let [address, length, third, _, fifth, _, _, place] = [(); 8].map(|()| next().unwrap_or(0));
    let (own, none) = (Span::new(address, length).outer_pages(sys::page()), Span::default());
    let (spans, route) = match number {
        libc::SYS_munmap => ([own, none], Some(Route::Unmap)),
        libc::SYS_mmap => ([own, none], Some(Route::Overlay)),
        libc::SYS_mremap => ([own, Span::new(fifth, third)], Some(Route::Remap)),
        libc::SYS_brk => ([Span::new(address, 2 * sys::page()), none], Some(Route::Heap)),
        libc::SYS_madvise => ([own, none], route_of_advice(third as i32)),
        _ => return None,
    };
    Some(Sleeper { spans, route, is_removal: third as i32 == libc::MADV_REMOVE, place })
}

/// `MADV_FREE` is no release: the kernel does not take a page that is pinned.
pub fn route_of_advice(advice: i32) -> Option<Route> {
    const MADV_DONTNEED_LOCKED: i32 = 24;
    match advice {
        libc::MADV_DONTNEED | libc::MADV_REMOVE => Some(Route::Discard),
        MADV_DONTNEED_LOCKED => Some(Route::DiscardLocked),
        _ => None,
    }
}

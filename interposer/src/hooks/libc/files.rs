//! Calls that take pages out of a file, and so out of every mapping of it.

// redhook's macro names no ABI, documents no safety and takes a reference to its own cache.
#![allow(
    missing_abi,
    static_mut_refs,
    clippy::missing_safety_doc,
    clippy::undocumented_unsafe_blocks
)]

use libc::{c_int, off_t};
use pinwatch_trace::{Route, Span};
use redhook::{hook, real};

use crate::os::{mappings, sys};
use crate::session::cutoff;
use crate::{guard, session};

hook! {
    unsafe fn ftruncate(fd: c_int, length: off_t) -> c_int => on_ftruncate {
        truncating("ftruncate", fd, length, || unsafe { real!(ftruncate)(fd, length) })
    }
}

hook! {
    unsafe fn ftruncate64(fd: c_int, length: off_t) -> c_int => on_ftruncate64 {
        truncating("ftruncate", fd, length, || unsafe { real!(ftruncate64)(fd, length) })
    }
}

hook! {
    unsafe fn fallocate(fd: c_int, mode: c_int, offset: off_t, length: off_t) -> c_int => on_fallocate {
        punching(fd, mode, offset, length, || unsafe { real!(fallocate)(fd, mode, offset, length) })
    }
}

hook! {
    unsafe fn fallocate64(fd: c_int, mode: c_int, offset: off_t, length: off_t) -> c_int => on_fallocate64 {
        punching(fd, mode, offset, length, || unsafe { real!(fallocate64)(fd, mode, offset, length) })
    }
}

/// Done early, since `real!` uses `dlsym`, which would clear an error that the program awaits.
pub fn resolve() {
    let _ = (real!(ftruncate), real!(ftruncate64), real!(fallocate), real!(fallocate64));
}

fn truncating(name: &'static str, fd: c_int, length: off_t, real: impl FnOnce() -> c_int) -> c_int {
    let size =
        if session::is_active() { sys::status(fd).map_or(0, |status| status.st_size) } else { 0 };
    removing(
        name,
        fd,
        Span { start: length as u64, end: (size as u64).next_multiple_of(sys::page()) },
        real,
    )
}

fn punching(
    fd: c_int,
    mode: c_int,
    offset: off_t,
    length: off_t,
    real: impl FnOnce() -> c_int,
) -> c_int {
    let hole = if mode & libc::FALLOC_FL_PUNCH_HOLE != 0 { length as u64 } else { 0 };
    removing("fallocate", fd, Span::new(offset as u64, hole), real)
}

/// `offsets` is the part of the file that loses its pages if `real` succeeds.
fn removing(name: &'static str, fd: c_int, offsets: Span, real: impl FnOnce() -> c_int) -> c_int {
    let (cutoff, offsets) = (cutoff(), offsets.inner_pages(sys::page()));
    let result = real();
    if result == 0 && !offsets.is_empty() {
        session::observe(name, |tracker, call| {
            let file = sys::status(fd).ok().filter(|_| tracker.has_holders())?;
            let is_of_file = |mapping: &mappings::Mapping| {
                (mapping.device, mapping.inode) == (file.st_dev, file.st_ino)
            };
            for mapping in mappings::of_files().into_iter().filter(is_of_file) {
                let lost = offsets.intersection(Span::new(mapping.offset, mapping.span.len()));
                let span = Span::new(
                    mapping.span.start.wrapping_add(lost.start - mapping.offset),
                    lost.len(),
                );
                tracker.released(call, Route::File, span, cutoff);
            }
            Some(())
        });
        guard::after_release();
    }
    result
}

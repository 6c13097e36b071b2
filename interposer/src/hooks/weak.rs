//! Programs test a weak reference to learn whether their MPI library has a function, as mpi4py
//! does for MPI 4. Our exports would make every test succeed, so such references are cleared.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::Span;

use crate::arch::PAGE;
use crate::elf::{self, Object};
use crate::sys;

static CHECKED: AtomicU64 = AtomicU64::new(0);

pub fn unbind_missing() {
    let changes = elf::changes();
    if CHECKED.swap(changes, Relaxed) == changes {
        return;
    }
    let Some(ours) = elf::find(|object| object.is_ours().then(|| object.span())) else { return };
    elf::for_each(|object| {
        for (name, place) in object.weak_references() {
            // SAFETY: a relocation's place is a word of the object.
            let is_bound_to_us = ours.range().contains(&(unsafe { place.read_unaligned() } as u64));
            if is_bound_to_us
                && super::optional_named(name).is_some_and(|binding| binding.real().is_none())
            {
                clear(object, place);
            }
        }
    });
}

fn clear(object: &Object, place: *mut usize) {
    let page = place as u64 / PAGE * PAGE;
    // The loader protects the pages of this segment but for a last, partial one.
    let is_protected =
        |segment: Span| (segment.start / PAGE * PAGE..segment.end / PAGE * PAGE).contains(&page);
    let is_protected = object.segments(libc::PT_GNU_RELRO).any(is_protected);
    // SAFETY: the page is the object's relocated data, and gets its protection back. The word
    // becomes what the loader would have stored without this library.
    unsafe {
        let protect = |access: i32| {
            sys::call(libc::SYS_mprotect, [page as usize, PAGE as usize, access as usize])
        };
        if !is_protected || protect(libc::PROT_READ | libc::PROT_WRITE).is_ok() {
            place.write_unaligned(0);
        }
        if is_protected {
            let _ = protect(libc::PROT_READ);
        }
    }
}

//! Inaccessible mappings that keep an address from coming back.

use pinwatch_trace::Span;
use pinwatch_tracker::Placeholder;

use crate::os::{mappings, sys};

/// A mapping so near above the heap's end would stop it from growing.
const HEAP_ROOM: u64 = 1 << 30;

/// Returns the inode of a new placeholder at `span`, if nothing was there.
pub fn place(span: Span) -> Option<u64> {
    (!Span::new(sys::heap_end(), HEAP_ROOM).overlaps(span)).then_some(())?;
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let start =
        sys::map(span.start as usize, span.len() as usize, libc::PROT_NONE, flags, -1).ok()?;
    let placed = Span::new(start as u64, span.len());
    let mapping =
        (placed == span).then(|| mappings::of_files().into_iter().find(|it| it.span == span));
    let inode = mapping.flatten().map(|mapping| mapping.inode);
    if inode.is_none() {
        // SAFETY: it was mapped just now, and is known to no one else.
        unsafe { sys::unmap(placed) };
    }
    inode
}

pub fn remove(placeholders: &[Placeholder]) {
    for mapping in (!placeholders.is_empty()).then(mappings::of_files).into_iter().flatten() {
        if placeholders
            .iter()
            .any(|it| it.identity == mapping.inode && it.span.contains(mapping.span))
        {
            // SAFETY: it is still our placeholder, which holds nothing.
            unsafe { sys::unmap(mapping.span) };
        }
    }
}

//! Lists the objects that are loaded.
//!
//! Asking the loader from inside an allocator could deadlock against a `dlclose`, so the list
//! is read only from hooks that are safe, and the others use it as it is.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinwatch_trace::{Module, Span};

use crate::os::elf::{self, Object};
use crate::os::sys;

static ASKED: AtomicBool = AtomicBool::new(false);

pub struct Loaded {
    pub module: Module,
    pub is_ours: bool,
    /// `.eh_frame_hdr` and `.eh_frame`.
    pub unwind_tables: Option<(Span, Span)>,
}

/// For when a stack has led into code that is not on the list.
pub fn ask_for_refresh() {
    ASKED.store(true, Relaxed);
}

#[inline]
pub fn is_refresh_wanted() -> bool {
    ASKED.load(Relaxed)
}

/// The loader's list, and the value of [`elf::changes`] that goes with it, unless that is `known`.
pub fn list_unless(known: u64) -> Option<(u64, Vec<Loaded>)> {
    ASKED.store(false, Relaxed);
    let (changes, mut loaded) = (Some(elf::changes()).filter(|&it| it != known)?, Vec::new());
    sys::preserving_errno(|| elf::for_each(|object| loaded.push(describe(object))));
    Some((changes, loaded))
}

/// Says which heap calls go to another allocator without passing our hooks.
pub fn hidden_heap() -> Option<String> {
    const DELETE: &str = "_ZdlPv";
    let mut is_in_front = true;
    elf::find(|object| {
        is_in_front &= !object.is_ours();
        object.symbol("free").and(object.symbol("malloc_usable_size"))?;
        let calls = match is_in_front {
            true => "its blocks",
            false => object.symbol(DELETE).map(|_| "the blocks of C++ new and delete")?,
        };
        let name = String::from_utf8_lossy(object.file_name());
        let name = if name.is_empty() { "the program" } else { &name };
        Some(format!(
            "{name} is an allocator that pinwatch does not wrap: {calls} have no allocation \
             site, and a free is seen only if it gives pages back"
        ))
    })
}

fn describe(object: &Object) -> Loaded {
    let name = Path::new(std::ffi::OsStr::from_bytes(object.path().to_bytes()));
    let path = if name.as_os_str().is_empty() {
        std::env::current_exe()
    } else if object.file_name() == object.path().to_bytes() {
        // The kernel's own library, which is no file.
        Ok(name.into())
    } else {
        std::path::absolute(name)
    };
    let module = Module {
        span: object.span(),
        bias: object.bias(),
        build_id: object.build_id().unwrap_or_default().to_vec(),
        path: path.unwrap_or_else(|_| name.into()).into_os_string().into_vec(),
    };
    Loaded { module, is_ours: object.is_ours(), unwind_tables: unwind_tables(object) }
}

fn unwind_tables(object: &Object) -> Option<(Span, Span)> {
    const RELATIVE_32_BITS: u8 = 0x1b;
    let index = object.segments(libc::PT_GNU_EH_FRAME).next()?;
    let &[1, RELATIVE_32_BITS, _, _, a, b, c, d] = object.bytes(index)?.first_chunk()? else {
        return None;
    };
    let start = (index.start + 4).wrapping_add_signed(i32::from_ne_bytes([a, b, c, d]).into());
    // The table's length is not stored in memory, but it cannot pass the end of its segment.
    let segment =
        object.segments(libc::PT_LOAD).find(|segment| segment.range().contains(&start))?;
    Some((index, Span { start, end: segment.end }))
}

//! Keeps `mremap` working on memory that the kernel monitor watches.
//!
//! What a program maps or unprotects beside a watched mapping does not merge with that, and
//! `mremap` refuses a range that has several mappings. So they are moved one by one.

use libc::{MREMAP_FIXED, MREMAP_MAYMOVE};
use pinwatch_trace::Span;

use super::mapping::MappingCall;
use crate::host::monitor;
use crate::os::{mappings, side_stack, sys};

const FAILED: usize = usize::MAX;

/// Forwards a call of `mremap` for the pages `old`.
pub fn across_watched_mappings(call: &MappingCall, old: Span) -> usize {
    let errno = || std::io::Error::last_os_error().raw_os_error();
    let (before, address) = (errno(), call.forward());
    if address != FAILED || errno() != Some(libc::EFAULT) || !monitor::has_started() {
        return address;
    }
    // A failed call may have cut the end off already.
    let kept =
        old.intersection(Span::new(old.start, call.arguments[2] as u64).outer_pages(sys::page()));
    let moved = side_stack::run(|| parts_of(kept).map(|parts| move_parts(call, &parts)));
    let address = moved.ok().flatten().unwrap_or(FAILED);
    if address != FAILED {
        // SAFETY: libc gives each thread an `errno`.
        unsafe { *libc::__errno_location() = before.unwrap_or(0) };
    }
    address
}

/// `None` unless the mappings of `span` would have been one.
fn parts_of(span: Span) -> Option<Vec<Span>> {
    let all = mappings::over(span);
    let is_one = all.windows(2).all(|pair| {
        pair[0].protection == pair[1].protection && pair.iter().all(|it| it.device == 0)
    });
    let parts: Vec<Span> = all.iter().map(|it| it.span.intersection(span)).collect();
    (is_one && parts.len() > 1 && span.is_covered_by(parts.iter().copied())).then_some(parts)
}

/// This goes straight to the kernel. The caches' hooks have heard the call that failed, and UCX's
/// would drop the target.
fn move_parts(call: &MappingCall, parts: &[Span]) -> usize {
    let (start, length, flags) = (call.arguments[0], call.arguments[2], call.int(3));
    let remap = |part: &Span, flags: i32, target: usize| {
        let offset = part.start as usize - start;
        let new = if parts.last() == Some(part) { length - offset } else { part.len() as usize };
        let (from, old) = (part.start as usize, part.len() as usize);
        // SAFETY: this is a part of what the program asked for.
        unsafe { sys::call(libc::SYS_mremap, [from, old, new, flags as usize, target + offset]) }
            .unwrap_or(FAILED)
    };
    if flags & !MREMAP_MAYMOVE == 0 && parts.last().is_some_and(|last| remap(last, 0, 0) != FAILED)
    {
        return start;
    }
    let reserve = || {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        sys::map(0, length, libc::PROT_NONE, flags, -1).unwrap_or(FAILED)
    };
    let target = match flags {
        _ if flags & MREMAP_FIXED != 0 => call.arguments[4],
        _ if flags & MREMAP_MAYMOVE != 0 => reserve(),
        _ => FAILED,
    };
    // The last part grows, and so is the one that may fail. It goes first, while all is in place.
    let mut parts = parts.iter().rev();
    let is_moved =
        target != FAILED && parts.all(|it| remap(it, flags | MREMAP_FIXED, target) != FAILED);
    if is_moved { target } else { FAILED }
}

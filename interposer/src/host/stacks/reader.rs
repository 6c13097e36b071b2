//! Reads words of the calling thread's stack. Code without unwind tables can point anywhere, so the
//! kernel is asked about each page before its first use.

use pinwatch_trace::Span;

use crate::os::sys;
use crate::os::thread::Thread;

/// Only a run of pages without a gap is remembered. So the pages of a frame up to this size are
/// all tried once, which spares each later call the system calls for the words above it.
const LARGE_FRAME: u64 = 8 << 20;

/// Whether these words of the stack can be read, given that the first one can.
#[inline(always)]
pub fn is_known_readable(words: Span) -> bool {
    const SMALLEST_PAGE: u64 = 4096;
    (words.start ^ words.end.wrapping_sub(1)) < SMALLEST_PAGE
        || Thread::current().readable_stack.get().contains(words)
}

/// The part of the stack around `sp` that is known to be readable.
fn readable_at(sp: u64) -> Span {
    let (known, own) =
        (&Thread::current().readable_stack, Span::new(sp, 8).outer_pages(sys::page()));
    if own.end == known.get().start {
        known.set(own.envelope(known.get()));
    }
    if known.get().range().contains(&sp) { known.get() } else { own }
}

/// Reads only above `sp`, or in its page.
pub fn stack_reader(sp: u64) -> impl FnMut(u64) -> Result<u64, ()> {
    let mut readable = readable_at(sp);
    move |address| {
        let word = Span::new(address, 8);
        if !readable.contains(word) {
            if address < sp || !sys::is_readable(address) || !sys::is_readable(word.end - 1) {
                return Err(());
            }
            extend(&mut readable, word.end);
        }
        // SAFETY: the page was readable just now, or belongs to the stack that we are running on.
        Ok(unsafe { (address as *const u64).read_unaligned() })
    }
}

#[cold]
fn extend(readable: &mut Span, end: u64) {
    let known = &Thread::current().readable_stack;
    while (1..LARGE_FRAME).contains(&end.saturating_sub(readable.end)) {
        readable.end = match known.get() {
            known if known.range().contains(&readable.end) => known.end,
            _ if sys::is_readable(readable.end) => readable.end + sys::page(),
            _ => break,
        };
    }
    known.set(*readable);
}

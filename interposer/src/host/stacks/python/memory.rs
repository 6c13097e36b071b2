//! Reads the interpreter's memory, through the kernel unless it is sure to be there. Even a thread's
//! own frames can be unmapped under it: finalization frees those of a daemon thread that is still
//! inside a C call.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_tracker::HashedSlots;

use crate::os::sys;
use crate::os::thread::Thread;

/// Room for a copy of the start of a structure.
pub type Room = [MaybeUninit<u8>; 232];
pub const ROOM: Room = [MaybeUninit::uninit(); _];

const SMALLEST_PAGE: u64 = 4096;
/// The numbers of pages that were readable lately, each plus one. A damaged frame may point anywhere.
static READABLE: HashedSlots<AtomicU64, 2048> = HashedSlots([const { AtomicU64::new(0) }; _]);

#[derive(Clone, Copy)]
pub struct Reader {
    is_direct: bool,
}

/// The start of a structure, or a copy of it.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    start: *const u8,
    length: usize,
    room: PhantomData<&'a Room>,
}

impl Reader {
    pub const CAUTIOUS: Self = Self { is_direct: false };

    /// # Safety
    /// Nothing that the interpreter points to may be unmapped while this is in use, or may have
    /// been since [`forget_pages`].
    pub const unsafe fn direct() -> Self {
        Self { is_direct: true }
    }

    /// Takes the address and the length of each, and makes one system call at most.
    #[inline(always)]
    pub fn fields<'a, const N: usize>(
        self,
        parts: [(u64, usize); N],
        rooms: &'a mut [Room; N],
    ) -> Option<[Fields<'a>; N]> {
        let mut starts = parts.map(|(address, _)| address as usize);
        if self.is_direct {
            parts.iter().all(|&(address, length)| is_readable(address, length)).then_some(())?;
        } else {
            starts = std::array::from_fn(|at| sys::address_of_mut(&mut rooms[at][..parts[at].1]));
            // SAFETY: each room has that length.
            unsafe { copy(parts, starts) }?;
        }
        let fields =
            |at: usize| Fields { start: starts[at] as _, length: parts[at].1, room: PhantomData };
        Some(std::array::from_fn(fields))
    }

    #[inline]
    pub fn word(self, address: u64) -> Option<u64> {
        self.fields([(address, 8)], &mut [ROOM]).map(|[fields]| fields.word(0))
    }

    pub fn bytes(self, address: u64, length: usize) -> Option<Vec<u8>> {
        if self.is_direct && length > 0 {
            is_readable(address, length).then_some(())?;
            // SAFETY: they are readable, and the object that they belong to never changes.
            return Some(unsafe { std::slice::from_raw_parts(address as _, length) }.to_vec());
        }
        let mut bytes = vec![0; length];
        // SAFETY: the vector has that length.
        unsafe { copy([(address, length)], [sys::address_of_mut(&mut bytes[..])]) }.map(|()| bytes)
    }
}

impl Fields<'_> {
    #[inline]
    pub fn word(self, offset: usize) -> u64 {
        self.at(offset)
    }

    #[inline]
    pub fn int(self, offset: usize) -> i32 {
        self.at(offset)
    }

    #[inline]
    fn at<T>(self, offset: usize) -> T {
        assert!(offset + size_of::<T>() <= self.length);
        // SAFETY: these bytes were copied, or are readable in place. Any bytes are a valid integer.
        unsafe { self.start.add(offset).cast::<T>().read_unaligned() }
    }
}

/// # Safety
/// Each of the `targets` must have room for its part.
unsafe fn copy<const N: usize>(parts: [(u64, usize); N], targets: [usize; N]) -> Option<()> {
    let from = parts.map(|(address, length)| [address as usize, length]);
    let into: [_; N] = std::array::from_fn(|at| [targets[at], parts[at].1]);
    let thread = Thread::current().id() as usize;
    let arguments = [thread, sys::address_of(&into), N, sys::address_of(&from), N, 0];
    // SAFETY: each pair is an `iovec`. Only the targets are written, and a bad source is an error.
    let copied = unsafe { sys::call(libc::SYS_process_vm_readv, arguments) }.ok()?;
    (copied == from.iter().map(|[_, length]| length).sum()).then_some(())
}

#[inline]
fn is_readable(address: u64, length: usize) -> bool {
    let is_page_readable = |page: u64| READABLE.at(page).load(Relaxed) == page + 1 || probe(page);
    let (first, last) = (
        address / SMALLEST_PAGE,
        address.saturating_add(length as u64).wrapping_sub(1) / SMALLEST_PAGE,
    );
    length == 0
        || is_page_readable(first) && (first == last || (first + 1..=last).all(is_page_readable))
}

/// A page has a second slot. Two pages of one stack would otherwise take turns at every call.
#[cold]
fn probe(page: u64) -> bool {
    let mut slots = [READABLE.at(page), READABLE.at(page.rotate_left(24))].into_iter();
    let slot =
        slots.find(|it| [0, page + 1].contains(&it.load(Relaxed))).unwrap_or(READABLE.at(page));
    if slot.load(Relaxed) != page + 1 && sys::is_readable(page * SMALLEST_PAGE) {
        slot.store(page + 1, Relaxed);
    }
    slot.load(Relaxed) == page + 1
}

pub fn forget_pages() {
    READABLE.0.iter().for_each(|known| known.store(0, Relaxed));
}

pub fn is_allowed() -> bool {
    Reader::CAUTIOUS.word(sys::address_of(&0u64) as u64).is_some()
}

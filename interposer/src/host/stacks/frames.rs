//! Finds where each frame of the calling thread's stack lies, up to the outermost.
//!
//! A verdict rests on this, so the walk never guesses: it ends at code that has no unwind table.

use std::rc::Rc;

use framehop::{FrameAddress, Unwinder as _};
use pinwatch_trace::Span;
use pinwatch_tracker::{Cap, Frames, Link};

use super::{Code, Stacks, recent, stack_reader};
use crate::os::thread::Thread;
use crate::os::{arch, sys};

/// Lossless, since frames that are not whole report a gap for a buffer above them.
const FRAMES: Cap = Cap::lossless(1024, "located-frames");
/// A step this long may lead to another stack, as from a coroutine into what resumed it.
const LONG_STEP: u64 = 64 << 10;

impl Stacks {
    /// See [`pinwatch_tracker::Host::frames`].
    #[inline(always)]
    pub fn frames(&mut self, address: u64) -> Option<&Frames> {
        let origin = Thread::current().origin.get() as u64;
        if address > origin { Some(self.frames_from(origin)) } else { None }
    }

    #[inline(never)]
    fn frames_from(&mut self, origin: u64) -> &Frames {
        let is_latest = |it: &Frames| Rc::ptr_eq(&it.links, &self.latest_frames.links);
        match self.recent_frames.find(origin) {
            Some(frames) if is_latest(frames) => {}
            Some(frames) => self.latest_frames = frames.clone(),
            None => self.latest_frames = self.walk(origin),
        }
        &self.latest_frames
    }

    #[cold]
    fn walk(&mut self, origin: u64) -> Frames {
        // SAFETY: the tracker runs only inside work that began in that frame.
        let (mut ip, mut registers) = unsafe { arch::registers_at(origin as usize) };
        let mut read = stack_reader(origin);
        let mut links = Vec::new();
        // The words that must be the same for the frames to be. `None` if they are not all known.
        let mut telltales: Option<Vec<recent::Link>> = Some(vec![(origin + 8, ip)]);
        let mut saved_frame_pointer = Some((origin, arch::frame_pointer(&registers)));
        let is_whole = loop {
            links.push(Link { place: arch::end_of_frame(&registers), address: ip });
            let Some(at) = FrameAddress::from_return_address(ip) else { break true };
            if !self.has_unwind_entry(ip - 1) || FRAMES.check(links.len()).is_err() {
                // A fiber's first function returns to the start of one of libc's.
                break self.code_at(ip) == Code::Libc;
            }
            let before = registers;
            match self.unwinder.unwind_frame(at, &mut registers, &mut self.cache, &mut read) {
                Ok(Some(caller)) if is_same_stack(before.sp(), registers.sp()) => ip = caller,
                end => break matches!(end, Ok(None)),
            }
            let (step, frame_pointer) = ([&before, &registers], arch::frame_pointer(&registers));
            let mut add = |word: Option<_>| {
                telltales.take_if(|words| word.map(|word| words.push(word)).is_none());
            };
            if arch::ends_by_frame_pointer(step) && !self.is_ours(at) {
                add(saved_frame_pointer);
            }
            add(arch::return_address_word(step, ip, &mut read));
            if frame_pointer != arch::frame_pointer(&before) {
                let mut words =
                    arch::frame_pointer_places(step).map(|place| (place, frame_pointer));
                saved_frame_pointer = words.find(|&(place, value)| read(place) == Ok(value));
            }
        };
        let frames = Frames { links: Rc::from(links), is_whole };
        telltales.inspect(|words| self.recent_frames.add(origin, words, frames.clone()));
        frames
    }

    fn is_ours(&self, at: FrameAddress) -> bool {
        self.ours.range().contains(&at.address())
    }

    /// Without one, the unwinder follows a register that need not be a frame pointer.
    fn has_unwind_entry(&self, address: u64) -> bool {
        let index = self.unwind_indexes.get(&self.frame(address).module());
        // SAFETY: a module with a frame on a live stack is loaded, and its tables are mapped.
        index.is_some_and(|&index| unsafe { function_at(index, address) }.is_some())
    }
}

fn is_same_stack(from: u64, to: u64) -> bool {
    let pages = Span { start: from, end: to }.outer_pages(sys::page());
    let arguments = [pages.start as usize, pages.len() as usize, libc::MS_ASYNC as usize];
    // SAFETY: this request does nothing but fail if the range has a hole.
    to > from && (to - from < LONG_STEP || unsafe { sys::call(libc::SYS_msync, arguments) }.is_ok())
}

/// The function around `address`, by the sorted table in `.eh_frame_hdr`.
///
/// # Safety
/// `index` must be that section of a loaded module.
unsafe fn function_at(index: Span, address: u64) -> Option<Span> {
    // The version, and the encodings that all linkers use: everything takes 32 bits.
    const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    // SAFETY: passed on to the caller. The section is aligned to four bytes.
    let words =
        unsafe { std::slice::from_raw_parts(index.start as *const i32, index.len() as usize / 4) };
    let (&[header, _, count], table) = words.split_first_chunk()?;
    let (entries, _) = table.as_chunks::<2>();
    let entries = entries.get(..count as usize).filter(|_| header.to_ne_bytes() == HEADER)?;
    let absolute = |offset: i32| index.start.wrapping_add_signed(offset.into());
    let after = entries.partition_point(|&[start, _]| absolute(start) <= address);
    let &[start, entry] = entries[..after].last()?;
    // SAFETY: the table points to an entry, whose length and parent precede its range of code.
    let [_, _, _, length] = unsafe { (absolute(entry) as *const [u32; 4]).read_unaligned() };
    Some(Span::new(absolute(start), length.into())).filter(|it| it.range().contains(&address))
}

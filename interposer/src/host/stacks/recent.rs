//! Recognises a stack that was unwound before, at the cost of one load for each frame.
//!
//! A frame has the same size whenever it returns to the same place. So if the innermost frame and
//! its return address are the same as before, the second return address lies where it lay, and so on.
//! The stacks that begin alike form a tree, which forks where they first differ.

use pinwatch_trace::Span;
use pinwatch_tracker::{Cap, WordMap};

use super::reader;

/// The address of a word of the stack, and the return address that it held.
pub type Link = (u64, u64);

/// Lossless, since a stack that is forgotten is unwound again.
const LINKS: Cap = Cap::lossless(1 << 16, "recent-stacks");

struct Known<T> {
    /// Where the links lie that it does not share with the stack from which it forks.
    links: [u32; 2],
    /// See [`Fork::after`].
    after: u32,
    /// From its origin to the end of its last link.
    words: Span,
    found: T,
}

/// A place in the tree, and the word that the stack has there.
#[derive(Clone, Copy)]
struct Fork {
    /// One more than the position of the link that did not match, or zero for a root.
    after: u32,
    digest: u64,
}

pub struct Recent<T> {
    /// By the digest of the fork that leads to each.
    stacks: WordMap<Known<T>>,
    links: Vec<Link>,
}

/// An `origin` is the calling thread's, from [`crate::os::thread::Thread::origin`].
impl<T> Recent<T> {
    pub fn new() -> Self {
        Self { stacks: WordMap::default(), links: Vec::new() }
    }

    #[inline(always)]
    pub fn find(&self, origin: u64) -> Option<&T> {
        self.search(origin).ok()
    }

    /// For the calling thread's stack, which was not found.
    pub fn add(&mut self, origin: u64, links: &[Link], found: T) {
        // A signal's frame keeps its return address elsewhere, and so would never match.
        if cautious_difference(links, origin).is_some() {
            return;
        }
        if LINKS.check(self.links.len() + links.len()).is_err() {
            self.forget();
        }
        let Err(Fork { after, digest }) = self.search(origin) else { return };
        let words = links.iter().map(|&(at, _)| Span::new(at, 8));
        let words = words.fold(Span::new(origin, 0), Span::envelope);
        // A frame of varying size moves the words above it, so the one that differed may be no link.
        let differed = self.links.get((after as usize).wrapping_sub(1)).map(|it| it.0);
        let shared = links.iter().position(|it| Some(it.0) == differed).unwrap_or(0);
        let first = self.links.len() as u32;
        self.links.extend(&links[shared..]);
        let links = [first, self.links.len() as u32];
        self.stacks.insert(digest, Known { links, after, words, found });
    }

    /// For when the same addresses may have come to belong to other code.
    pub fn forget(&mut self) {
        self.stacks.clear();
        self.links.clear();
    }

    /// Reads a word only once those below it have matched. The error is the fork that is missing.
    #[inline(always)]
    fn search(&self, origin: u64) -> Result<&T, Fork> {
        // SAFETY: it is used only for the origin's return address, and where all the words lie in
        // the readable part of the stack.
        let read = |at| unsafe { (at as *const u64).read_unaligned() };
        let mut fork = Fork { after: 0, digest: origin.rotate_left(32) ^ read(origin + 8) };
        loop {
            // Only digests that collide could lead anywhere else.
            let is_next = |it: &&Known<T>| (it.after, it.words.start) == (fork.after, origin);
            let known = self.stacks.get(fork.digest).filter(is_next).ok_or(fork)?;
            let links = &self.links[known.links[0] as usize..known.links[1] as usize];
            let difference = match reader::is_known_readable(known.words) {
                true => first_difference(links, read),
                false => cautious_difference(links, origin),
            };
            let Some((position, word)) = difference else { return Ok(&known.found) };
            let after = known.links[0] + position as u32 + 1;
            fork = Fork { after, digest: u64::from(after).rotate_right(17) ^ word };
        }
    }
}

/// The position of the first link that does not match, with the value that it has now.
#[inline(always)]
fn first_difference(links: &[Link], mut read: impl FnMut(u64) -> u64) -> Option<(usize, u64)> {
    let position = links.iter().position(|&(at, address)| read(at) != address)?;
    Some((position, read(links[position].0)))
}

#[cold]
fn cautious_difference(links: &[Link], origin: u64) -> Option<(usize, u64)> {
    let mut read = reader::stack_reader(origin);
    first_difference(links, |at| read(at).unwrap_or(u64::MAX))
}

//! Recognises a stack that was unwound before, at the cost of one load for each frame.
//!
//! A frame has the same size whenever it returns to the same place. So if the innermost frame and
//! its return address are the same as before, the second return address lies where it lay, and so on.
//! The stacks that begin alike form a tree, which forks where they first differ.

use pinwatch_trace::Span;
use pinwatch_tracker::{Cap, WordMap, hash};

use super::reader;

/// The address of a word of the stack, and the return address that it held.
pub type Link = (u64, u64);

/// Lossless, since a stack that is forgotten is unwound again.
const LINKS: Cap = Cap::lossless(1 << 16, "recent-stacks");

struct Known<T> {
    links: Box<[Link]>,
    /// From its origin to the end of its last link.
    words: Span,
    found: T,
}

pub struct Recent<T> {
    stacks: Vec<Known<T>>,
    /// The index of the stack that each fork leads to. A fork is a digest of a known stack, one of its
    /// links, and another value of that word. A root is one of an origin and its return address.
    forks: WordMap<u32>,
    links: usize,
}

/// An `origin` is the calling thread's, from [`crate::os::thread::Thread::origin`].
impl<T> Recent<T> {
    pub fn new() -> Self {
        Self { stacks: Vec::new(), forks: WordMap::default(), links: 0 }
    }

    #[inline(always)]
    pub fn find(&self, origin: u64) -> Option<&T> {
        self.index(origin).map(|index| self.at(index))
    }

    #[inline(always)]
    pub fn index(&self, origin: u64) -> Option<usize> {
        self.search(origin).ok()
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> &T {
        &self.stacks[index].found
    }

    /// For the calling thread's stack, which was not found.
    pub fn add(&mut self, origin: u64, links: &[Link], found: T) {
        // A signal's frame keeps its return address elsewhere, and so would never match.
        if cautious_difference(links, origin).is_some() {
            return;
        }
        if LINKS.check(self.links + links.len()).is_err() {
            self.forget();
        }
        let Err(fork) = self.search(origin) else { return };
        let words = links.iter().map(|&(at, _)| Span::new(at, 8));
        let words = words.fold(Span::new(origin, 0), Span::envelope);
        self.forks.insert(fork, self.stacks.len() as u32);
        self.stacks.push(Known { links: links.into(), words, found });
        self.links += links.len();
    }

    /// For when the same addresses may have come to belong to other code.
    pub fn forget(&mut self) {
        self.stacks.clear();
        self.forks.clear();
        self.links = 0;
    }

    /// Reads a word only once those below it have matched. The error is the fork that is missing.
    #[inline(always)]
    fn search(&self, origin: u64) -> Result<usize, u64> {
        // SAFETY: it is used only for the origin's return address, and where all the words lie in
        // the readable part of the stack.
        let read = |at| unsafe { (at as *const u64).read_unaligned() };
        let (mut fork, mut lowest) = (hash((origin, read(origin + 8))), 0);
        loop {
            // Only digests that collide could lead back, or to another origin.
            let index = self.forks.get(fork).map(|&it| it as usize).filter(|&it| it >= lowest);
            let index = index.ok_or(fork)?;
            let Known { links, words, .. } = &self.stacks[index];
            let difference = match reader::readable_at(origin).contains(*words) {
                _ if words.start != origin => return Err(fork),
                true => first_difference(links, read),
                false => cautious_difference(links, origin),
            };
            let Some(link) = difference else { return Ok(index) };
            (fork, lowest) = (hash((index, link)), index + 1);
        }
    }
}

/// The first link that does not match, with the value that it has now.
#[inline(always)]
fn first_difference(links: &[Link], mut read: impl FnMut(u64) -> u64) -> Option<Link> {
    links.iter().find_map(|&(at, address)| Some((at, read(at))).filter(|now| now.1 != address))
}

#[cold]
fn cautious_difference(links: &[Link], origin: u64) -> Option<Link> {
    let mut read = reader::stack_reader(origin);
    first_difference(links, |at| read(at).unwrap_or(u64::MAX))
}

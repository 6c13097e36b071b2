//! Recognises a stack that was unwound before, at the cost of one load for each frame.
//!
//! A frame has the same size whenever it returns to the same place. So if the stack pointer and
//! the first return address are the same as before, the second lies where it lay, and so on.
//! The stacks with one stack pointer form a tree, which forks where they first differ.

use pinwatch_trace::Span;
use pinwatch_tracker::Cap;
use rustc_hash::FxHashMap;

use super::reader;

/// The address of a word of the stack, and the return address that it held.
pub type Link = (u64, u64);

/// Lossless, since a stack that is forgotten is unwound again.
const LINKS: Cap = Cap::lossless(1 << 16, "recent-stacks");

struct Known<T> {
    links: Box<[Link]>,
    /// Around the words of the links.
    words: Span,
    found: T,
}

/// The number of a stack above the position of one of its links, and another value of that word.
/// The root of a tree has zero and its stack pointer.
type Fork = (u64, u64);

pub struct Recent<T> {
    stacks: Vec<Known<T>>,
    /// The index of the stack that each one leads to.
    forks: FxHashMap<Fork, u32>,
    links: usize,
}

impl<T> Recent<T> {
    pub fn new() -> Self {
        Self { stacks: Vec::new(), forks: FxHashMap::default(), links: 0 }
    }

    #[inline]
    pub fn find(&self, stack_pointer: u64) -> Option<&T> {
        self.search(stack_pointer).ok()
    }

    /// For the calling thread's stack, which was not found.
    pub fn add(&mut self, stack_pointer: u64, links: &[Link], found: T) {
        // A signal's frame keeps its return address elsewhere, and so would never match.
        if cautious_difference(links, stack_pointer).is_some() {
            return;
        }
        if LINKS.check(self.links + links.len()).is_err() {
            self.forget();
        }
        let Err(fork) = self.search(stack_pointer) else { return };
        let words = links.iter().map(|&(at, _)| Span::new(at, 8));
        let words = words.fold(Span::new(stack_pointer, 0), Span::envelope);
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
    #[inline]
    fn search(&self, stack_pointer: u64) -> Result<&T, Fork> {
        let (mut fork, readable) = ((0, stack_pointer), reader::readable_at(stack_pointer));
        loop {
            let index = *self.forks.get(&fork).ok_or(fork)?;
            let Known { links, words, found } = &self.stacks[index as usize];
            // SAFETY: it is used only where all the words lie in the readable part of the stack.
            let read = |at| unsafe { (at as *const u64).read_unaligned() };
            let difference = match readable.contains(*words) {
                true => first_difference(links, read),
                false => cautious_difference(links, stack_pointer),
            };
            let Some((position, value)) = difference else { return Ok(found) };
            fork = (u64::from(index + 1) << 32 | position as u64, value);
        }
    }
}

#[inline]
fn first_difference(links: &[Link], mut read: impl FnMut(u64) -> u64) -> Option<(usize, u64)> {
    let position = links.iter().position(|&(at, address)| read(at) != address)?;
    Some((position, read(links[position].0)))
}

#[cold]
fn cautious_difference(links: &[Link], stack_pointer: u64) -> Option<(usize, u64)> {
    let mut read = reader::stack_reader(stack_pointer);
    first_difference(links, |at| read(at).unwrap_or(u64::MAX))
}

//! Recognises a stack that was unwound a moment ago, at the cost of one load for each frame.
//!
//! A frame has the same size whenever it returns to the same place. So if the stack pointer and
//! the first return address are the same as before, the second lies where it lay, and so on.

use pinwatch_tracker::HashedSlots;

/// The address of a word of the stack, and the return address that it held.
pub type Link = (u64, u64);

/// Calls from one function, or from functions with equal frames, share a stack pointer.
const WAYS: usize = 8;

struct Known<T> {
    stack_pointer: u64,
    links: Box<[Link]>,
    found: T,
}

pub struct Recent<T>(HashedSlots<Vec<Known<T>>, 64>);

impl<T: Clone> Recent<T> {
    pub fn new() -> Self {
        Self(HashedSlots([const { Vec::new() }; _]))
    }

    /// `read` is asked for a word only once those below it have matched.
    #[inline]
    pub fn find(
        &mut self,
        stack_pointer: u64,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<T> {
        let ways = self.0.at_mut(stack_pointer);
        let is_this = |known: &Known<T>| {
            known.stack_pointer == stack_pointer
                && known.links.iter().all(|&(at, address)| read(at) == Some(address))
        };
        let way = ways.iter().position(is_this)?;
        ways.swap(way, way / 2);
        Some(ways[way / 2].found.clone())
    }

    pub fn add(&mut self, stack_pointer: u64, links: &[Link], found: T) {
        let ways = self.0.at_mut(stack_pointer);
        ways.truncate(WAYS - 1);
        ways.insert(ways.len() / 2, Known { stack_pointer, links: links.into(), found });
    }

    /// For when the same addresses may have come to belong to other code.
    pub fn forget(&mut self) {
        self.0.0.iter_mut().for_each(Vec::clear);
    }
}

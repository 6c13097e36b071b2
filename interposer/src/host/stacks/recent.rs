//! Recognises a stack that was unwound a moment ago, at the cost of one load for each frame.
//!
//! A frame has the same size whenever it returns to the same place. So if the stack pointer and
//! the first return address are the same as before, the second lies where it lay, and so on.

use pinwatch_trace::Span;
use pinwatch_tracker::HashedSlots;

use super::reader;

/// The address of a word of the stack, and the return address that it held.
pub type Link = (u64, u64);

/// Calls from one function, or from functions with equal frames, share a stack pointer.
const WAYS: usize = 8;

struct Known<T> {
    stack_pointer: u64,
    links: Box<[Link]>,
    /// Around the words of the links.
    words: Span,
    found: T,
}

pub struct Recent<T>(HashedSlots<Vec<Known<T>>, 64>);

impl<T> Recent<T> {
    pub fn new() -> Self {
        Self(HashedSlots([const { Vec::new() }; _]))
    }

    /// Reads a word only once those below it have matched.
    #[inline]
    pub fn find(&mut self, stack_pointer: u64) -> Option<&T> {
        let (ways, readable) = (self.0.at_mut(stack_pointer), reader::readable_at(stack_pointer));
        let is_this = |known: &Known<T>| {
            let mut links = known.links.iter();
            if !readable.contains(known.words) {
                std::hint::cold_path();
                let mut read = reader::stack_reader(stack_pointer);
                return links.all(|&(at, address)| read(at) == Ok(address));
            }
            // SAFETY: all these words lie in the part of the stack that is readable.
            links.all(|&(at, address)| unsafe { (at as *const u64).read_unaligned() } == address)
        };
        let way = ways.iter().position(|it| it.stack_pointer == stack_pointer && is_this(it))?;
        // The few that a loop takes turns with stay in place.
        let place = if way < WAYS / 2 { way } else { way / 2 };
        if place != way {
            ways.swap(way, place);
        }
        Some(&ways[place].found)
    }

    pub fn add(&mut self, stack_pointer: u64, links: &[Link], found: T) {
        let ways = self.0.at_mut(stack_pointer);
        ways.truncate(WAYS - 1);
        let words = links.iter().map(|&(at, _)| Span::new(at, 8));
        let words = words.fold(Span::new(stack_pointer, 0), Span::envelope);
        ways.insert(ways.len() / 2, Known { stack_pointer, links: links.into(), words, found });
    }

    /// For when the same addresses may have come to belong to other code.
    pub fn forget(&mut self) {
        self.0.0.iter_mut().for_each(Vec::clear);
    }
}

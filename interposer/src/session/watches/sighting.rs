//! An access to a word that a GPU writes too. A watchpoint does not tell a load from a store, and
//! the host may be polling, so the verdict waits for the word's last value.

use pinwatch_trace::{Operation, Sensor, Span};
use pinwatch_tracker::{Gap, Seen, Watching};

use super::POLLED;
use super::slots::Slot;
use crate::os::sys;

pub struct Sighting {
    seen: Seen,
    word: Span,
    /// The word's value when the work was queued, and just after the access.
    at_start: Option<u64>,
    at_access: Option<u64>,
    /// The host has seen it change, or has changed it.
    is_polled: bool,
}

/// `None` if the word cannot be read.
pub fn read(word: Span) -> Option<u64> {
    // SAFETY: the word is aligned to its length, and its page was readable just now.
    sys::is_readable(word.start).then(|| unsafe {
        match word.len() {
            8 => (word.start as *const u64).read_volatile(),
            4 => (word.start as *const u32).read_volatile().into(),
            2 => (word.start as *const u16).read_volatile().into(),
            _ => (word.start as *const u8).read_volatile().into(),
        }
    })
}

/// Adds an access. Returns whether a further one could tell anything.
pub fn note(sighting: &mut Option<Sighting>, seen: Seen, slot: Slot, how: Watching) -> bool {
    let (word, at_start, at_access) = (slot.word, slot.value, read(slot.word));
    let first =
        sighting.get_or_insert(Sighting { seen, word, at_start, at_access, is_polled: false });
    first.is_polled |= word == first.word && at_access != first.at_access;
    how != Watching::Download && !first.is_polled
}

impl Sighting {
    /// To be asked when the work is over. The error says why it cannot be judged.
    pub fn verdict(self, how: Watching) -> Result<Option<Seen>, &'static Gap> {
        let Self { seen, word, at_start, at_access, is_polled } = self;
        let has_changed_since = read(word).is_some_and(|last| Some(last) != at_access);
        let found = |operation| Ok(Some(Seen { operation, ..seen }));
        match how {
            _ if is_polled => Err(&POLLED),
            Watching::Managed => {
                Ok(has_changed_since.then_some(Seen { sensor: Sensor::LaterChange, ..seen }))
            }
            _ if at_access == at_start => found(Operation::Load),
            // The download writes each byte once.
            _ if has_changed_since => found(Operation::Store),
            Watching::Flag => Err(&POLLED),
            _ => found(Operation::LoadOrStore),
        }
    }
}

//! Shares the few watchpoints among the pending buffers.

use pinwatch_trace::Span;
use pinwatch_tracker::Ticket;

use crate::host::watch::watchpoints::{self, COUNT};

#[derive(Clone, Copy)]
pub struct Slot {
    pub ticket: Ticket,
    pub word: Span,
    /// What the word held when the watchpoint was set.
    pub value: Option<u64>,
    /// It samples a larger buffer, and gives way to a buffer that it would cover.
    pub is_sample: bool,
}

#[derive(Default)]
pub struct Slots([Option<Slot>; COUNT]);

impl Slots {
    /// Returns whether one could be had.
    pub fn set(&mut self, slot @ Slot { word, is_sample, .. }: Slot, sees_loads: bool) -> bool {
        let usable = || (0..COUNT).filter(|&index| watchpoints::exists(index));
        let yields = |&index: &usize| !is_sample && self.0[index].is_some_and(|it| it.is_sample);
        let free = usable().find(|&index| self.0[index].is_none());
        let Some(index) = free.or_else(|| usable().find(yields)) else { return false };
        self.0[index] = watchpoints::arm(index, word, sees_loads).then_some(slot);
        self.0[index].is_some()
    }

    pub fn at(&self, address: u64) -> Option<Slot> {
        self.0.into_iter().flatten().find(|slot| slot.word.start == address)
    }

    pub fn release(&mut self, ticket: Ticket) {
        for (index, slot) in self.0.iter_mut().enumerate() {
            slot.take_if(|slot| slot.ticket == ticket).inspect(|_| watchpoints::disarm(index));
        }
    }
}

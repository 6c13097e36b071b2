//! Which queued work comes before which. In doubt it does, so that a wait covers more, not less.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::recorder::Ticket;

pub type Stream = u64;
/// The stream that takes turns with all blocking ones.
pub const LEGACY_STREAM: Stream = 1;

/// Past these, older work is no longer followed.
pub const MAX_ITEMS: usize = 256;
pub const MAX_QUEUES: usize = 64;

/// For some streams, the tick up to which their work is meant.
pub type Clock = Vec<(Stream, u64)>;

#[derive(Clone, Copy)]
pub enum Item {
    /// One side of a copy or memset. It `is_checked` unless the GPU itself may change its bytes.
    Transfer { ticket: Ticket, is_checked: bool },
    /// The bytes that a kernel's argument points to, with their checksum at the launch.
    Kernel { ticket: Ticket, sample: u64 },
    /// Work that may wait for the host, so that nobody knows when later work can begin.
    Gate,
    /// Stands for work that is no longer followed.
    Unfollowed,
}

#[derive(Default)]
pub struct Queue {
    pub stream: Stream,
    is_blocking: bool,
    pub items: VecDeque<(u64, Item)>,
    /// The work of other streams that it was told to wait for.
    after: Clock,
}

#[derive(Default)]
pub struct Order {
    pub queues: Vec<Queue>,
    pub non_blocking: FxHashSet<Stream>,
    /// What each event was recorded after. `None` if other processes can wait for it.
    pub events: FxHashMap<u64, Option<Clock>>,
    pub gates: usize,
    pub scratch: Clock,
    tick: u64,
    legacy_tick: u64,
}

fn join(clock: &mut Clock, (stream, tick): (Stream, u64)) {
    match clock.iter_mut().find(|known| known.0 == stream) {
        Some(known) => known.1 = known.1.max(tick),
        None => clock.push((stream, tick)),
    }
}

impl Queue {
    fn has_work_until(&self, tick: u64) -> bool {
        self.items.front().is_some_and(|&(first, _)| first <= tick)
    }
}

impl Order {
    /// Something was put into the stream.
    #[inline]
    pub fn advance(&mut self, stream: Stream) -> u64 {
        self.tick += 1;
        if stream == LEGACY_STREAM {
            self.legacy_tick = self.tick;
        }
        self.tick
    }

    #[inline]
    pub fn position(&self, stream: Stream) -> Option<usize> {
        self.queues.iter().position(|queue| queue.stream == stream)
    }

    fn is_pending(&self, (stream, tick): (Stream, u64)) -> bool {
        self.position(stream).is_some_and(|at| self.queues[at].has_work_until(tick))
    }

    /// The stream's queue; `None` if too many others are busy.
    #[inline]
    pub fn open(&mut self, stream: Stream) -> Option<usize> {
        self.position(stream).or_else(|| self.open_new(stream))
    }

    fn open_new(&mut self, stream: Stream) -> Option<usize> {
        let is_idle = |queue: &Queue| {
            queue.items.is_empty() && !queue.after.iter().any(|&it| self.is_pending(it))
        };
        let at = self.queues.iter().position(is_idle).or_else(|| {
            (self.queues.len() < MAX_QUEUES).then(|| self.queues.push(Queue::default()))?;
            Some(self.queues.len() - 1)
        })?;
        let queue = &mut self.queues[at];
        (queue.stream, queue.is_blocking) = (stream, !self.non_blocking.contains(&stream));
        queue.after.clear();
        Some(at)
    }

    /// The handle may have been another stream's.
    pub fn created(&mut self, stream: Stream, is_blocking: bool) {
        match is_blocking {
            true => self.non_blocking.remove(&stream),
            false => self.non_blocking.insert(stream),
        };
        if let Some(at) = self.position(stream) {
            self.queues[at].is_blocking = is_blocking;
        }
    }

    /// All pending work that is done once the stream has run dry.
    pub fn clock_of(&self, stream: Stream, clock: &mut Clock) {
        clock.clear();
        let is_blocking = !self.non_blocking.contains(&stream);
        for queue in &self.queues {
            let takes_turns = is_blocking && queue.is_blocking;
            let until = match queue.stream == stream || takes_turns && stream == LEGACY_STREAM {
                true => self.tick,
                false if takes_turns => self.legacy_tick,
                false => continue,
            };
            if queue.has_work_until(until) {
                join(clock, (queue.stream, until));
            }
            queue.after.iter().filter(|&&it| self.is_pending(it)).for_each(|&it| join(clock, it));
        }
    }

    /// Makes the queue at `at` wait for `clock`.
    pub fn follow(&mut self, at: usize, clock: &Clock) {
        let mut after = std::mem::take(&mut self.queues[at].after);
        clock.iter().for_each(|&entry| join(&mut after, entry));
        after.retain(|&entry| self.is_pending(entry));
        self.queues[at].after = after;
    }

    #[inline]
    pub fn push(&mut self, at: usize, item: Item) {
        let tick = self.advance(self.queues[at].stream);
        self.gates += usize::from(matches!(item, Item::Gate));
        self.queues[at].items.push_back((tick, item));
    }

    #[inline]
    pub fn pop_until(&mut self, at: usize, tick: u64) -> Option<(u64, Item)> {
        let queue = &mut self.queues[at];
        let popped = queue.has_work_until(tick).then(|| queue.items.pop_front())??;
        self.gates -= usize::from(matches!(popped.1, Item::Gate));
        Some(popped)
    }

    pub fn items_mut(&mut self) -> impl Iterator<Item = &mut Item> {
        self.queues.iter_mut().flat_map(|queue| &mut queue.items).map(|(_, item)| item)
    }
}

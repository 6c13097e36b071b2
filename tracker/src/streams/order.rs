//! Which queued work comes before which. In doubt it does, so that a wait covers more, not less.

use pinwatch_trace::Affects;
use rustc_hash::FxHashSet;

use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedQueue, Log};
use crate::transfers::{Ending, Outcome, Ticket, Transfers};

pub type Stream = u64;
/// The stream that takes turns with all blocking ones.
pub const LEGACY_STREAM: Stream = 1;

/// For one stream. Lossless, since older ones go into a summary, which reports [`SUMMARIZED`].
const ITEMS: Cap = Cap::lossless(1024, "queued-work");
static SUMMARIZED: Gap = Gap {
    name: "queued-work",
    affects: Affects::Verdicts,
    text: "a stream had too much work queued to follow each copy, and memory within the bounds of \
           the older ones was used or freed before a wait",
};
const BUSY_STREAMS: Cap = Cap::lossy(
    256,
    &Gap {
        name: "streams",
        affects: Affects::Verdicts,
        text: "too many streams had work queued at once, so that work was not followed",
    },
);

/// For some streams, the tick up to which their work is meant.
pub type Clock = Vec<(Stream, u64)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// One side of a copy or memset, or the bytes that a kernel's argument points to.
    Transfer(Ticket),
    /// Work that may wait for the host, so that nobody knows when later work can begin.
    Gate,
    /// Work that is not followed.
    Unknown,
}

/// Stands for the work at the head of a queue that is no longer followed item by item.
#[derive(Default)]
struct Older {
    tick: u64,
    has_gate: bool,
    summary: Option<Ticket>,
}

struct Queue {
    stream: Stream,
    is_blocking: bool,
    older: Option<Older>,
    items: BoundedQueue<(u64, Item)>,
    /// The work of other streams that it was told to wait for.
    after: Clock,
    /// When it was last told so, and what it had been told before the legacy work that preceded that.
    followed_at: u64,
    after_before_legacy: Clock,
}

#[derive(Default)]
pub struct Order {
    queues: Vec<Queue>,
    non_blocking: FxHashSet<Stream>,
    /// How many gates and unknown items are queued.
    gates: usize,
    unknowns: usize,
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
        let first = self.older.as_ref().map(|it| it.tick).or(self.items.front().map(|it| it.0));
        first.is_some_and(|first| first <= tick)
    }
}

impl Order {
    /// Whether no queued work may be waiting for the host.
    #[inline]
    pub fn is_followed(&self) -> bool {
        self.gates == 0
    }

    pub fn has_unknown_work(&self) -> bool {
        self.gates + self.unknowns > 0 || self.queues.iter().any(|queue| queue.older.is_some())
    }

    /// Something was put into the stream.
    #[inline]
    pub fn advance(&mut self, stream: Stream) -> u64 {
        self.tick += 1;
        if stream == LEGACY_STREAM {
            self.legacy_tick = self.tick;
        }
        self.tick
    }

    /// The handle may have been another stream's.
    pub fn created(&mut self, stream: Stream, is_blocking: bool) {
        match is_blocking {
            true => self.non_blocking.remove(&stream),
            false => self.non_blocking.insert(stream),
        };
        self.position(stream).inspect(|&at| self.queues[at].is_blocking = is_blocking);
    }

    /// Its work goes on, and the program can no longer wait for it alone.
    pub fn destroyed(&mut self, log: &Log<impl Host>, transfers: &mut Transfers, stream: Stream) {
        self.abandon(log, transfers, &[(stream, u64::MAX)]);
        self.non_blocking.remove(&stream);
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
            let after =
                if queue.followed_at <= until { &queue.after } else { &queue.after_before_legacy };
            after.iter().filter(|&&it| self.is_pending(it)).for_each(|&it| join(clock, it));
        }
    }

    pub fn clock_of_all(&self) -> Clock {
        self.queues.iter().map(|queue| (queue.stream, u64::MAX)).collect()
    }

    /// Makes the stream wait for `clock`.
    pub fn follow(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        clock: &Clock,
    ) {
        let at = self.open(log, transfers, stream);
        let mut after = std::mem::take(&mut self.queues[at].after);
        if std::mem::replace(&mut self.queues[at].followed_at, self.tick) <= self.legacy_tick {
            self.queues[at].after_before_legacy.clone_from(&after);
        }
        clock.iter().for_each(|&entry| join(&mut after, entry));
        after.retain(|&entry| self.is_pending(entry));
        self.queues[at].after = after;
    }

    #[inline]
    pub fn push(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        item: Item,
    ) {
        let (at, tick) = (self.open(log, transfers, stream), self.advance(stream));
        self.gates += usize::from(item == Item::Gate);
        self.unknowns += usize::from(item == Item::Unknown);
        if let Some(oldest) = self.queues[at].items.push(log, (tick, item)) {
            if let (_, Item::Transfer(ticket)) = oldest {
                let summary = &mut self.queues[at].older.get_or_insert_default().summary;
                transfers.in_flight.summarize(log, ticket, summary, &SUMMARIZED);
            }
            self.stop_following(transfers, at, oldest);
        }
    }

    /// A wait has covered the work of `clock`.
    pub fn complete(
        &mut self,
        log: &Log<impl Host>,
        transfers: &mut Transfers,
        clock: &[(Stream, u64)],
    ) {
        for &(stream, tick) in clock {
            let Some(at) = self.position(stream) else { continue };
            let queue = &mut self.queues[at];
            if let Some(older) = queue.older.take_if(|older| older.tick <= tick) {
                self.gates -= usize::from(older.has_gate);
                older.summary.inspect(|&summary| transfers.in_flight.remove_summary(log, summary));
            }
            while let Some((_, item)) = queue.items.pop_front_if(|item| item.0 <= tick) {
                match item {
                    Item::Transfer(it) => {
                        transfers.endings.push(Ending::Completed(it, Outcome::default()))
                    }
                    Item::Gate => self.gates -= 1,
                    Item::Unknown => self.unknowns -= 1,
                }
            }
        }
    }

    /// The program may learn of the end of that work by some way that is not followed.
    pub fn abandon(
        &mut self,
        log: &Log<impl Host>,
        transfers: &mut Transfers,
        clock: &[(Stream, u64)],
    ) {
        for &(stream, tick) in clock {
            let Some(at) = self.position(stream) else { continue };
            let older = self.queues[at].older.as_mut().filter(|older| older.tick <= tick);
            if let Some(summary) = older.and_then(|older| older.summary.take()) {
                transfers.in_flight.remove_summary(log, summary);
            }
            while let Some(item) = self.queues[at].items.pop_front_if(|item| item.0 <= tick) {
                self.stop_following(transfers, at, item);
            }
        }
    }

    fn stop_following(&mut self, transfers: &mut Transfers, at: usize, (tick, item): (u64, Item)) {
        let older = self.queues[at].older.get_or_insert_default();
        older.tick = tick;
        match item {
            Item::Transfer(ticket) => transfers.endings.push(Ending::Unseen(ticket)),
            Item::Gate => self.gates -= usize::from(std::mem::replace(&mut older.has_gate, true)),
            Item::Unknown => self.unknowns -= 1,
        }
    }

    #[inline]
    fn position(&self, stream: Stream) -> Option<usize> {
        self.queues.iter().position(|queue| queue.stream == stream)
    }

    fn is_pending(&self, (stream, tick): (Stream, u64)) -> bool {
        self.position(stream).is_some_and(|at| self.queues[at].has_work_until(tick))
    }

    #[inline]
    fn open(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
    ) -> usize {
        self.position(stream).unwrap_or_else(|| self.open_new(log, transfers, stream))
    }

    fn open_new(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
    ) -> usize {
        let is_idle = |queue: &Queue| {
            !queue.has_work_until(u64::MAX) && !queue.after.iter().any(|&it| self.is_pending(it))
        };
        let is_blocking = !self.non_blocking.contains(&stream);
        let items = BoundedQueue::new(ITEMS);
        let mut queue = Queue {
            stream,
            is_blocking,
            older: None,
            items,
            after: Clock::new(),
            followed_at: 0,
            after_before_legacy: Clock::new(),
        };
        if let Some(at) = self.queues.iter().position(is_idle) {
            self.queues[at] = queue;
            return at;
        }
        if !log.has_room(&BUSY_STREAMS, self.queues.len()) {
            // Start afresh, and go on only once this stream has been waited for.
            self.abandon(log, transfers, &self.clock_of_all());
            self.queues.clear();
            self.gates = self.gates.min(1);
            queue.older = Some(Older { tick: self.tick, has_gate: self.gates > 0, summary: None });
        }
        self.queues.push(queue);
        self.queues.len() - 1
    }
}

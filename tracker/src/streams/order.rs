//! Which queued work comes before which. In doubt it does, so that a wait covers more, not less.

use std::collections::VecDeque;
use std::ops::Range;

use pinwatch_trace::{Affects, Span};
use rustc_hash::FxHashMap;

use super::cover::Cover;
use crate::host::{Cap, Gap, Host};
use crate::log::{Id, Log, WordMap};
use crate::transfers::{Ending, Place, Stream, Ticket, Transfers};

/// For one stream. Lossless, since older ones go into a summary, which reports [`SUMMARIZED`].
const ITEMS: Cap = Cap::lossless(8192, "queued-work").with_ring_share(16);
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

/// For some streams, the place up to which their work is meant.
#[derive(Clone, Default)]
pub struct Clock(Vec<Place>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// One side of a copy or memset, or a block that a kernel was given.
    Transfer(Ticket),
    /// Work that may wait for the host.
    Gate,
    /// Work that is not followed.
    Unknown,
    Summary(Ticket),
}

#[derive(Clone, Copy)]
struct Queued {
    tick: u64,
    item: Item,
    /// What identifies its repeats.
    repeats: Option<Id>,
}

/// Aligned, so that threads with streams of their own write no cache line in common.
#[repr(align(64))]
struct Queue {
    stream: Stream,
    context: u64,
    is_blocking: bool,
    /// Oldest first. Nearly all leave near one of the ends.
    items: VecDeque<Queued>,
    ticks_of_repeats: WordMap<u64>,
    /// Of the items since it was last empty.
    cover: Cover,
    /// The work of other streams that it was told to wait for.
    after: Clock,
    /// When it was last told so, and what it had been told before the legacy work that preceded that.
    followed_at: u64,
    after_before_legacy: Clock,
}

#[derive(Default)]
pub struct Order {
    queues: Vec<Queue>,
    /// By handle: the context, and whether the stream is blocking.
    created: FxHashMap<u64, (u64, bool)>,
    tick: u64,
    /// By context: when its legacy stream last got work.
    legacy_ticks: WordMap<u64>,
}

impl Clock {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn covers(&self, place: Place) -> bool {
        self.0.iter().any(|known| known.stream == place.stream && known.tick >= place.tick)
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|&place| self.add(place));
    }

    fn add(&mut self, place: Place) {
        match self.0.iter_mut().find(|known| known.stream == place.stream) {
            Some(known) => known.tick = known.tick.max(place.tick),
            None => self.0.push(place),
        }
    }
}

fn may_be_same(context: u64, other: u64) -> bool {
    context == other || context == 0 || other == 0
}

impl Queue {
    fn has_work_until(&self, tick: u64) -> bool {
        self.items.front().is_some_and(|first| first.tick <= tick)
    }

    /// The position of the first item that is no earlier.
    #[inline]
    fn position(&self, tick: u64) -> usize {
        match self.items.front() {
            Some(first) if first.tick < tick => self.items.partition_point(|it| it.tick < tick),
            _ => 0,
        }
    }

    #[inline(always)]
    fn take(&mut self, tick: u64) -> Option<Queued> {
        match Some(self.position(tick))
            .filter(|&at| self.items.get(at).is_some_and(|it| it.tick == tick))?
        {
            0 => self.items.pop_front(),
            at => self.items.remove(at),
        }
    }

    fn remove(&mut self, tick: u64) {
        self.take(tick).and_then(|it| self.ticks_of_repeats.remove(it.repeats?));
    }

    #[inline(never)]
    fn summarize_oldest(&mut self, log: &mut Log<impl Host>, transfers: &mut Transfers) {
        let mut summary = None;
        let oldest = self.items.iter().find_map(|&Queued { tick, item, .. }| match item {
            Item::Transfer(ticket) => Some((tick, ticket)),
            Item::Summary(ticket) => summary.replace((tick, ticket)).and(None),
            Item::Gate | Item::Unknown => None,
        });
        let Some((tick, ticket)) = oldest else { return };
        self.remove(tick);
        let mut summary = summary.map(|(tick, ticket)| (self.remove(tick), ticket).1);
        transfers.in_flight.summarize(log, ticket, &mut summary, &SUMMARIZED);
        transfers.endings.push(Ending::Unseen(ticket));
        if let Some(item) = summary.map(Item::Summary) {
            self.items.insert(self.position(tick), Queued { tick, item, repeats: None });
        }
    }
}

impl Order {
    pub fn tick(&self) -> u64 {
        self.tick
    }

    /// Whether work in `stream` could ever meet that of another, as far as is known so far.
    #[inline]
    pub fn has_other_streams(&self, stream: Stream) -> bool {
        !self.created.is_empty()
            || self.queues.len() > 1
            || !matches!(stream, Stream::Legacy { .. })
    }

    /// Whether `id` identifies the repeats of anything that is queued.
    pub fn has_queued(&self, id: Id) -> bool {
        self.queues.iter().any(|queue| queue.ticks_of_repeats.get(id).is_some())
    }

    /// Something was put into the stream.
    #[inline]
    pub fn advance(&mut self, stream: Stream) -> Place {
        self.tick += 1;
        if let Stream::Legacy { context } = stream {
            self.legacy_ticks.insert(context, self.tick);
        }
        Place { stream, tick: self.tick }
    }

    /// The handle may have been another stream's, whose work then counts as this one's.
    pub fn created(&mut self, handle: u64, context: u64, is_blocking: bool) {
        self.created.insert(handle, (context, is_blocking));
        if let Some(at) = self.position(Stream::Created(handle)) {
            (self.queues[at].context, self.queues[at].is_blocking) = (context, is_blocking);
        }
    }

    /// Its work goes on.
    pub fn destroyed(&mut self, handle: u64) {
        self.created.remove(&handle);
    }

    /// All pending work that is done once the stream has run dry.
    pub fn clock_of(&self, stream: Stream, clock: &mut Clock) {
        clock.0.clear();
        let (context, is_blocking) = self.kind_of(stream);
        for queue in &self.queues {
            let takes_turns =
                is_blocking && queue.is_blocking && may_be_same(context, queue.context);
            let is_legacy = matches!(stream, Stream::Legacy { .. });
            let until = match queue.stream == stream || takes_turns && is_legacy {
                true => self.tick,
                false if takes_turns => self.legacy_tick(queue.context),
                false => continue,
            };
            self.add_work(queue, until, clock);
        }
    }

    /// The same for all streams of a context, or with zero of every context.
    pub fn clock_of_context(&self, context: u64) -> Clock {
        self.clock_until(context, self.tick)
    }

    pub fn clock_until(&self, context: u64, tick: u64) -> Clock {
        let mut clock = Clock::default();
        for queue in self.queues.iter().filter(|queue| may_be_same(context, queue.context)) {
            self.add_work(queue, tick, &mut clock);
        }
        clock
    }

    /// Whether queued work over `span` may not come before the stream's next. If so, `clock` has
    /// what does.
    #[inline(always)]
    pub fn has_unordered_work(&self, stream: Stream, span: Span, clock: &mut Clock) -> bool {
        self.queues.iter().any(|it| it.stream != stream) && self.has_other_work(stream, span, clock)
    }

    #[inline(never)]
    fn has_other_work(&self, stream: Stream, span: Span, clock: &mut Clock) -> bool {
        let lasts = || {
            let others =
                self.queues.iter().filter(|it| it.stream != stream && it.cover.overlaps(span));
            others.filter_map(|it| Some(Place { stream: it.stream, tick: it.items.back()?.tick }))
        };
        lasts().next().is_some() && {
            self.clock_of(stream, clock);
            lasts().any(|last| !clock.covers(last))
        }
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
        let legacy_tick = self.legacy_tick(self.queues[at].context);
        let mut after = std::mem::take(&mut self.queues[at].after);
        if std::mem::replace(&mut self.queues[at].followed_at, self.tick) <= legacy_tick {
            self.queues[at].after_before_legacy.clone_from(&after);
        }
        after.join(clock);
        self.keep_pending(&mut after);
        self.queues[at].after = after;
    }

    /// Returns its place, and the item that it `repeats`, which leaves the queue: whatever is
    /// unordered with that one is so with this one too.
    #[inline(always)]
    pub fn push(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        (item, span): (Item, Span),
        repeats: Option<Id>,
    ) -> (Place, Option<(Place, Item)>) {
        let (at, place) = (self.open(log, transfers, stream), self.advance(stream));
        // Nothing is gained from the cover of a program's only stream.
        let span = if self.queues.len() == 1 { Span::new(0, u64::MAX) } else { span };
        let queue = &mut self.queues[at];
        if queue.items.is_empty() {
            queue.cover.clear();
        }
        if !span.is_empty() {
            queue.cover.add(span);
        }
        let earlier = repeats.and_then(|id| queue.ticks_of_repeats.insert(id, place.tick));
        let repeated =
            earlier.and_then(|tick| Some((Place { stream, tick }, queue.take(tick)?.item)));
        if !log.has_room(&ITEMS, queue.items.len()) {
            queue.summarize_oldest(log, transfers);
        }
        queue.items.push_back(Queued { tick: place.tick, item, repeats });
        (place, repeated)
    }

    /// Takes out the work of `clock`, and hands each of its transfers to `end`.
    pub fn complete(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        clock: &Clock,
        end: impl Fn(Place, Ticket) -> Ending,
    ) {
        for &Place { stream, tick } in &clock.0 {
            self.take_out(log, transfers, stream, 0..tick + 1, &end);
        }
    }

    pub fn take_out(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        ticks: Range<u64>,
        end: impl Fn(Place, Ticket) -> Ending,
    ) {
        let Some(at) = self.position(stream) else { return };
        let queue = &mut self.queues[at];
        let positions = queue.position(ticks.start)..queue.position(ticks.end.max(ticks.start));
        for Queued { tick, item, repeats } in queue.items.drain(positions) {
            repeats.map(|id| queue.ticks_of_repeats.remove(id));
            match item {
                Item::Transfer(ticket) => {
                    transfers.endings.push(end(Place { stream, tick }, ticket))
                }
                Item::Summary(summary) => transfers.in_flight.remove(log, summary),
                Item::Gate | Item::Unknown => {}
            }
        }
    }

    pub fn remove_gate(&mut self, gate: Place) {
        if let Some(at) = self.position(gate.stream) {
            self.queues[at].remove(gate.tick)
        }
    }

    /// Whether any work is queued up to that place.
    pub fn is_pending(&self, Place { stream, tick }: Place) -> bool {
        self.position(stream).is_some_and(|at| self.queues[at].has_work_until(tick))
    }

    pub fn keep_pending(&self, clock: &mut Clock) {
        clock.0.retain(|&place| self.is_pending(place));
    }

    fn add_work(&self, queue: &Queue, until: u64, clock: &mut Clock) {
        if queue.has_work_until(until) {
            clock.add(Place { stream: queue.stream, tick: until });
        }
        let after =
            if queue.followed_at <= until { &queue.after } else { &queue.after_before_legacy };
        after.0.iter().filter(|&&it| self.is_pending(it)).for_each(|&it| clock.add(it));
    }

    /// Its context, and whether it is blocking.
    fn kind_of(&self, stream: Stream) -> (u64, bool) {
        match stream {
            Stream::Legacy { context } | Stream::PerThread { context, .. } => (context, true),
            Stream::Created(handle) => self.created.get(&handle).copied().unwrap_or((0, true)),
        }
    }

    fn legacy_tick(&self, context: u64) -> u64 {
        let ticks = self.legacy_ticks.iter().filter(|&(other, _)| may_be_same(context, other));
        ticks.map(|(_, &tick)| tick).max().unwrap_or(0)
    }

    #[inline]
    fn position(&self, stream: Stream) -> Option<usize> {
        self.queues.iter().position(|queue| queue.stream == stream)
    }

    #[inline(always)]
    fn open(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
    ) -> usize {
        self.position(stream).unwrap_or_else(|| self.open_new(log, transfers, stream))
    }

    #[inline(never)]
    fn open_new(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
    ) -> usize {
        let is_idle = |queue: &Queue| {
            queue.items.is_empty() && !queue.after.0.iter().any(|&it| self.is_pending(it))
        };
        let (context, is_blocking) = self.kind_of(stream);
        let (items, ticks_of_repeats, cover, after, after_before_legacy) = Default::default();
        let queue = Queue {
            stream,
            context,
            is_blocking,
            items,
            ticks_of_repeats,
            cover,
            after,
            followed_at: 0,
            after_before_legacy,
        };
        if let Some(at) = self.queues.iter().position(is_idle) {
            self.queues[at] = queue;
            return at;
        }
        if !log.has_room(&BUSY_STREAMS, self.queues.len()) {
            self.complete(log, transfers, &self.clock_of_context(0), |_, it| Ending::Unseen(it));
            self.queues.clear();
        }
        self.queues.push(queue);
        self.queues.len() - 1
    }
}

//! Ends queued work: when a wait covers it, or when the program could learn of its end unseen.

use pinwatch_trace::{Channel, Resource, Span};

use super::order::{Clock, Item, LEGACY_STREAM, MAX_ITEMS, Stream};
use crate::recorder::{Outcome, Recorder};

/// A wait for an event beyond these ends all that is known of the order.
const MAX_EVENTS: usize = 1 << 16;

impl Recorder {
    pub fn stream_created(&mut self, name: &'static str, stream: Stream, is_blocking: bool) {
        self.gpu.order.created(stream, is_blocking);
        self.object_created(name, Resource::Queue, stream);
    }

    pub fn stream_destroyed(&mut self, stream: Stream) {
        if let Some(at) = self.gpu.order.position(stream) {
            self.abandon_until(at, u64::MAX);
        }
        self.gpu.order.non_blocking.remove(&stream);
        self.object_destroyed(Resource::Queue, stream);
    }

    pub fn event_created(&mut self, name: &'static str, event: u64, is_shared: bool) {
        if self.gpu.order.events.len() < MAX_EVENTS {
            self.gpu.order.events.insert(event, (!is_shared).then(Clock::new));
        }
        self.object_created(name, Resource::Event, event);
    }

    pub fn event_destroyed(&mut self, event: u64) {
        self.gpu.order.events.remove(&event);
        self.object_destroyed(Resource::Event, event);
    }

    /// `is_external`: under capture, the graph will record it each time that it runs.
    pub fn event_recorded(&mut self, event: u64, stream: Stream, is_external: bool) {
        if self.gpu.graphs.capture_record(event, stream, is_external) {
            if is_external {
                self.gpu.order.events.remove(&event);
            }
            return;
        }
        let order = &mut self.gpu.order;
        order.advance(stream);
        let Some(mut clock) = order.events.get_mut(&event).and_then(Option::take) else {
            return self.signalled(stream);
        };
        order.clock_of(stream, &mut clock);
        order.events.insert(event, Some(clock));
    }

    pub fn stream_follows(&mut self, stream: Stream, event: u64) {
        if self.gpu.graphs.capture_wait(event, stream) {
            return;
        }
        self.gpu.order.advance(stream);
        let is_known = self.with_event(event, |recorder, clock| {
            if !clock.is_empty() {
                let at = recorder.queue_of(stream);
                recorder.gpu.order.follow(at, clock);
            }
        });
        if !is_known {
            self.abandon_all_work();
            self.gated(stream);
        }
    }

    pub fn event_waited(&mut self, name: &'static str, event: u64) {
        if !self.with_event(event, |recorder, clock| recorder.complete(name, clock)) {
            self.abandon_all_work();
        }
    }

    pub fn stream_waited(&mut self, name: &'static str, stream: Stream) {
        self.with_stream(stream, |recorder, clock| recorder.complete(name, clock));
    }

    pub fn device_waited(&mut self, name: &'static str) {
        self.count_wait();
        self.complete_all_work(name);
    }

    /// For a call that waits in passing, as a free does.
    pub fn complete_all_work(&mut self, name: &'static str) {
        (0..self.gpu.order.queues.len()).for_each(|at| self.complete_until(name, at, u64::MAX));
    }

    /// The stream will tell the host, or another process, that it has come this far.
    pub fn signalled(&mut self, stream: Stream) {
        if self.gpu.graphs.spoil(stream) {
            return;
        }
        self.gpu.order.advance(stream);
        self.with_stream(stream, |recorder, clock| {
            for &(stream, tick) in clock {
                recorder.gpu.order.position(stream).inspect(|&at| recorder.abandon_until(at, tick));
            }
        });
    }

    /// As [`Self::signalled`], and the stream may then wait for the host too.
    pub fn gated(&mut self, stream: Stream) {
        if !self.gpu.graphs.spoil(stream) {
            self.signalled(stream);
            self.enqueue(stream, Item::Gate);
        }
    }

    /// Work of an unknown kind went into a stream that is not known either.
    pub fn unknown_work(&mut self) {
        self.abandon_all_work();
        self.gpu.graphs.spoil_all();
        self.enqueue(LEGACY_STREAM, Item::Unfollowed);
    }

    /// Something may have waited, and it is not known for what.
    pub fn abandon_all_work(&mut self) {
        (0..self.gpu.order.queues.len()).for_each(|at| self.abandon_until(at, u64::MAX));
    }

    /// A driver frees a block only after the work that is queued on it.
    pub(in crate::recorder) fn abandon_work_over(&mut self, span: Span) {
        if !self.flight.over(span).any(|id| self.folds[id].buffer.channel == Channel::Gpu) {
            return;
        }
        let mut tickets = Vec::new();
        for item in self.gpu.order.items_mut() {
            if let Item::Transfer { ticket, .. } | Item::Kernel { ticket, .. } = *item
                && self.folds[ticket.fold].buffer.span.overlaps(span)
            {
                tickets.push(ticket);
                *item = Item::Unfollowed;
            }
        }
        self.abandon_transfers(&tickets);
    }

    #[inline]
    pub(super) fn enqueue(&mut self, stream: Stream, item: Item) {
        let at = self.queue_of(stream);
        if let Some(&(tick, _)) = self.gpu.order.queues[at].items.get(MAX_ITEMS) {
            self.abandon_until(at, tick);
        }
        self.gpu.order.push(at, item);
    }

    #[inline]
    fn queue_of(&mut self, stream: Stream) -> usize {
        self.gpu.order.open(stream).unwrap_or_else(|| {
            // Start afresh, and go on only once this stream has been waited for.
            self.abandon_all_work();
            let order = &mut self.gpu.order;
            order.queues.clear();
            let was_gated = std::mem::take(&mut order.gates) > 0;
            let at = order.open(stream).expect("there is room now");
            order.push(at, if was_gated { Item::Gate } else { Item::Unfollowed });
            at
        })
    }

    fn with_stream(&mut self, stream: Stream, step: impl FnOnce(&mut Self, &Clock)) {
        let mut clock = std::mem::take(&mut self.gpu.order.scratch);
        self.gpu.order.clock_of(stream, &mut clock);
        step(self, &clock);
        self.gpu.order.scratch = clock;
    }

    /// Returns whether it is known what the event was recorded after.
    fn with_event(&mut self, event: u64, step: impl FnOnce(&mut Self, &Clock)) -> bool {
        let Some(clock) = self.gpu.order.events.get_mut(&event).and_then(Option::take) else {
            return false;
        };
        step(self, &clock);
        self.gpu.order.events.insert(event, Some(clock));
        true
    }

    fn complete(&mut self, name: &'static str, clock: &Clock) {
        self.count_wait();
        for &(stream, tick) in clock {
            self.gpu.order.position(stream).inspect(|&at| self.complete_until(name, at, tick));
        }
    }

    fn complete_until(&mut self, name: &'static str, at: usize, tick: u64) {
        self.gpu.waiter = name;
        while let Some((_, item)) = self.gpu.order.pop_until(at, tick) {
            match item {
                Item::Transfer { ticket, is_checked: true } => {
                    self.finish_transfers(&[ticket], Outcome::default())
                }
                Item::Transfer { ticket, .. } => self.abandon_transfers(&[ticket]),
                Item::Kernel { ticket, sample } => self.kernel_completed(ticket, sample),
                Item::Gate | Item::Unfollowed => {}
            }
        }
    }

    /// Leaves one item to stand for all that it takes.
    fn abandon_until(&mut self, at: usize, tick: u64) {
        let (mut last, mut stand_in) = (None, Item::Unfollowed);
        while let Some((tick, item)) = self.gpu.order.pop_until(at, tick) {
            last = Some(tick);
            match item {
                Item::Transfer { ticket, .. } | Item::Kernel { ticket, .. } => {
                    self.abandon_transfers(&[ticket])
                }
                Item::Gate => stand_in = Item::Gate,
                Item::Unfollowed => {}
            }
        }
        if let Some(tick) = last {
            self.gpu.order.gates += usize::from(matches!(stand_in, Item::Gate));
            self.gpu.order.queues[at].items.push_front((tick, stand_in));
        }
    }
}

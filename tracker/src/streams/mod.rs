//! Work that is queued on a GPU. It stays in flight until a wait covers it.

mod cover;
mod doubts;
mod graphs;
mod launch;
mod order;
mod work;

use std::ops::Range;

use pinwatch_trace::{Affects, Chance, Hold, Span};

use self::doubts::Doubts;
pub use self::doubts::{DOUBTED, Question, Standing};
pub use self::graphs::{Graph, GraphEvent, Graphs, Step};
pub use self::launch::{Argument, Changes, Launch, Writer, Written, pieces_of};
use self::order::{Clock, Item, Order};
pub use self::work::{Extent, FLAG_BYTES, Operation, Residence, Settings, Side, Wait, Work};
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedMap, Id, Log};
use crate::transfers::{
    Among, Buffer, Ending, Flying, InFlight, Outcome, Place, Stream, Ticket, Transfers,
};

const EVENTS: Cap = Cap::lossy(
    1 << 16,
    &Gap {
        name: "events",
        affects: Affects::Verdicts,
        text: "too many GPU events were alive to follow the work that each one orders",
    },
);

const RIVALS: Cap = Cap::lossy(
    4096,
    &Gap {
        name: "rivals",
        affects: Affects::Verdicts,
        text: "a transfer lay within the bounds of too many others in flight to compare it with all",
    },
);

/// Identifies the repeats of work that is not followed. No record has this number.
const UNKNOWN_WORK: Id = 0;

/// A context of zero is one that is not known, and so may be any.
#[derive(Clone, Copy)]
pub enum StreamEvent {
    Created {
        handle: u64,
        context: u64,
        is_blocking: bool,
    },
    Destroyed {
        handle: u64,
    },
    /// `is_shared`: other processes can wait for it.
    EventCreated {
        event: u64,
        is_shared: bool,
    },
    EventDestroyed {
        event: u64,
    },
    /// `is_external`: under capture, the graph will record it each time that it runs.
    EventRecorded {
        event: u64,
        stream: Stream,
        is_external: bool,
    },
    Follows {
        stream: Stream,
        event: u64,
    },
    /// The stream has got work that changes no byte, such as a prefetch.
    Advanced {
        stream: Stream,
    },
    WaitedForEvent {
        event: u64,
    },
    WaitedForStream {
        stream: Stream,
    },
    WaitedForContext {
        context: u64,
    },
    /// A call has waited for a context in passing, as a free does.
    Drained {
        context: u64,
    },
    /// Work of an unknown kind went into a stream that is not known either.
    UnknownWork,
    /// Something may have waited, and it is not known for what.
    UnknownWait,
}

/// A transfer in flight whose span overlaps that of a new one, and which is not known to precede it.
#[derive(Clone, Copy)]
pub struct Rival {
    pub ticket: Ticket,
    pub standing: Standing,
}

pub struct Streams {
    pub order: Order,
    pub graphs: Graphs,
    pub settings: Settings,
    doubts: Doubts,
    /// What each event was recorded after. Those that other processes can wait for are left out.
    events: BoundedMap<u64, Clock>,
    scratch: Clock,
}

impl Default for Streams {
    fn default() -> Self {
        let (order, graphs, settings, doubts, scratch) = Default::default();
        Self { order, graphs, settings, doubts, events: BoundedMap::new(EVENTS), scratch }
    }
}

/// What changes the streams.
impl Streams {
    #[inline]
    pub fn apply(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        event: StreamEvent,
    ) {
        match event {
            StreamEvent::Created { handle, context, is_blocking } => {
                self.order.created(handle, context, is_blocking)
            }
            StreamEvent::Destroyed { handle } => self.order.destroyed(handle),
            StreamEvent::EventCreated { event, is_shared: false } => {
                _ = self.events.insert(log, event, Clock::default())
            }
            StreamEvent::EventCreated { event, .. } | StreamEvent::EventDestroyed { event } => {
                _ = self.events.remove(&event)
            }
            StreamEvent::EventRecorded { event, stream, is_external } => {
                self.record_event(log, event, stream, is_external)
            }
            StreamEvent::Follows { stream, event } => self.follow(log, transfers, stream, event),
            StreamEvent::Advanced { stream } => _ = self.order.advance(stream),
            StreamEvent::WaitedForEvent { event } => match self.events.get(&event) {
                Some(clock) => {
                    self.scratch.clone_from(clock);
                    self.complete_scratch(log, transfers)
                }
                None => self.doubt_all(),
            },
            StreamEvent::WaitedForStream { stream } => {
                self.order.clock_of(stream, &mut self.scratch);
                self.complete_scratch(log, transfers);
            }
            StreamEvent::WaitedForContext { context } | StreamEvent::Drained { context } => {
                self.scratch = self.order.clock_of_context(context);
                self.complete_scratch(log, transfers);
            }
            StreamEvent::UnknownWork => {
                self.doubt_all();
                self.graphs.capture_unknown_anywhere();
                self.enqueue_unknown(log, transfers, Stream::Created(0));
            }
            StreamEvent::UnknownWait => self.doubt_all(),
        }
    }

    /// `replaces_repeat`: an earlier transfer with the same record need not be followed any longer.
    #[inline(always)]
    pub fn enqueue(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        (stream, ticket): (Stream, Ticket),
        replaces_repeat: bool,
    ) -> Place {
        let Flying { buffer, record, .. } = &transfers.in_flight[ticket];
        let (repeats, span) = (replaces_repeat.then_some(record.seq), buffer.span);
        let (place, repeated) =
            self.order.push(log, transfers, stream, (Item::Transfer(ticket), span), repeats);
        transfers.in_flight[ticket].place = Some(place);
        if let Some((earlier, Item::Transfer(repeated))) = repeated {
            transfers.endings.push(ending(&self.doubts, earlier, repeated));
        }
        place
    }

    /// Work that may write anything.
    pub fn enqueue_unknown(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
    ) {
        self.order.push(
            log,
            transfers,
            stream,
            (Item::Unknown, Span::default()),
            Some(UNKNOWN_WORK),
        );
    }

    /// The stream's work with these ticks was refused, and will never run.
    pub fn withdraw(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        ticks: Range<u64>,
    ) {
        self.order.take_out(log, transfers, stream, ticks, |_, ticket| Ending::Unseen(ticket));
    }

    /// Returns the marker to put before the signal, if one is `wanted` and could tell anything.
    /// The work at `except` is not among what the signal tells of.
    pub fn signal(
        &mut self,
        log: &mut Log<impl Host>,
        stream: Stream,
        is_wanted: bool,
        except: Option<Place>,
    ) -> Option<u64> {
        let (Place { tick, .. }, mut clock) = (self.order.advance(stream), Clock::default());
        self.order.clock_of(stream, &mut clock);
        (!clock.is_empty()).then_some(())?;
        self.doubts.add_signal(log, (tick, is_wanted), clock, except.map(|it| it.tick));
        is_wanted.then_some(tick)
    }

    /// Returns the marker to put after the gate, if one is wanted.
    pub fn gate(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        is_wanted: bool,
    ) -> Option<u64> {
        let (place, _) =
            self.order.push(log, transfers, stream, (Item::Gate, Span::default()), None);
        self.doubts.add_gate(log, &mut self.order, place, is_wanted);
        is_wanted.then_some(place.tick)
    }

    pub fn waited_by_chance(&mut self, stream: Stream, chance: Chance) {
        self.order.clock_of(stream, &mut self.scratch);
        self.doubts.waited_by_chance(chance, &self.scratch);
    }

    pub fn answer(&mut self, log: &Log<impl Host>, marker: u64, is_past: bool) {
        self.doubts.answer(log, &mut self.order, marker, is_past);
    }

    /// For the end of each call that may have got an [`answer`](Self::answer).
    #[inline]
    pub fn forget_answers(&mut self, log: &Log<impl Host>) {
        self.doubts.forget_answers(log);
    }

    pub fn knows_event(&self, event: u64) -> bool {
        self.events.contains_key(&event)
    }

    fn complete_scratch(&mut self, log: &mut Log<impl Host>, transfers: &mut Transfers) {
        if !self.scratch.is_empty() {
            let end = |place, ticket| ending(&self.doubts, place, ticket);
            self.order.complete(log, transfers, &self.scratch, end);
            self.doubts.keep_pending(log, &self.order);
        }
    }

    fn record_event(
        &mut self,
        log: &mut Log<impl Host>,
        event: u64,
        stream: Stream,
        is_external: bool,
    ) {
        if self.graphs.capture_record(event, stream, is_external) {
            if is_external {
                self.events.remove(&event);
            }
        } else if let Some(clock) = self.events.get_mut(&event) {
            self.order.advance(stream);
            self.order.clock_of(stream, clock);
        } else {
            self.signal(log, stream, false, None);
        }
    }

    fn follow(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        event: u64,
    ) {
        if self.graphs.capture_wait(event, stream) {
            return;
        }
        self.order.advance(stream);
        match self.events.get(&event) {
            Some(clock) if clock.is_empty() => {}
            Some(clock) => self.order.follow(log, transfers, stream, clock),
            None => {
                self.doubt_all();
                self.gate(log, transfers, stream, false);
            }
        }
    }

    fn doubt_all(&mut self) {
        self.doubts.doubt(&self.order.clock_of_context(0));
    }
}

/// Nothing may be concluded from the bytes of work that the host may have known to be over.
#[inline(always)]
fn ending(doubts: &Doubts, place: Place, ticket: Ticket) -> Ending {
    match doubts.may_be_done(place, None) {
        true => Ending::Unseen(ticket),
        false => Ending::Completed(ticket, Outcome::default()),
    }
}

/// What the checks ask of the streams.
impl Streams {
    /// Whether queued work may write anything, or have the host do so.
    pub fn has_unknown_work(&self) -> bool {
        self.doubts.has_gates() || self.has_unknown_kernels()
    }

    pub fn has_unknown_kernels(&self) -> bool {
        self.order.has_queued(UNKNOWN_WORK)
    }

    pub fn standing(&self, log: &Log<impl Host>, flying: &Flying) -> Standing {
        flying.place.map_or(Standing::Unordered(Chance::None), |place| {
            self.doubts.standing(&self.order, place, log.host.thread())
        })
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubts.is_empty()
    }

    /// Whether the host must keep off the bytes of the work at `place` until it has waited. The
    /// download of a flag is a signal itself, which follows it at once.
    pub fn is_beyond_doubt(&self, place: Place, is_flag: bool) -> bool {
        self.doubts.is_beyond_doubt(&self.order, place, is_flag.then_some(place.tick + 1))
    }

    /// Tells whether a transfer is queued, and not before the next work of `stream`.
    pub fn unordered_with(&self, stream: Stream) -> impl Fn(&Flying) -> bool + use<> {
        let mut clock = Clock::default();
        self.order.clock_of(stream, &mut clock);
        move |flying| flying.place.is_some_and(|place| !clock.covers(place))
    }

    /// For a transfer that is about to begin, and to go into `stream` if it has one.
    #[inline(always)]
    pub fn rivals(
        &mut self,
        log: &mut Log<impl Host>,
        in_flight: &mut InFlight,
        own: &Buffer,
        stream: Option<Stream>,
    ) -> Option<Vec<Rival>> {
        let among = match stream {
            _ if !own.is_exclusive() => return None,
            None => Among::Kernels,
            Some(it) if !self.order.has_unordered_work(it, own.span, &mut self.scratch) => {
                Among::Unqueued
            }
            // Only checksums could tell anything of two kernels.
            _ if own.hold == Hold::Kernel && !log.options.verifies() => Among::Copies,
            _ => Among::Kernels,
        };
        in_flight
            .has_rivals(own, among)
            .then(|| self.list_rivals(log, in_flight, (own, among), stream))
    }

    /// `scratch` has the work that comes before the stream's next.
    #[inline(never)]
    fn list_rivals(
        &self,
        log: &mut Log<impl Host>,
        in_flight: &InFlight,
        (own, among): (&Buffer, Among),
        stream: Option<Stream>,
    ) -> Vec<Rival> {
        let is_unordered = |it: &Flying| match (stream, it.place) {
            (Some(_), Some(place)) => !self.scratch.covers(place),
            (Some(_), None) => !it.buffer.is_stream_ordered(),
            (None, _) => true,
        };
        let is_held = stream.is_some_and(|it| self.doubts.is_held(&self.order, next_in(it)));
        let others = in_flight.rivals(own, among);
        let others =
            others.filter(|(_, it)| it.buffer.is_exclusive() && !it.is_lost && is_unordered(it));
        let mut rivals = Vec::new();
        for (ticket, flying) in others {
            if !log.has_room(&RIVALS, rivals.len()) {
                break;
            }
            let standing = if is_held { Standing::Doubted } else { self.standing(log, flying) };
            rivals.push(Rival { ticket, standing });
        }
        rivals
    }

    /// What to ask the driver before a use of `spans` begins, in `stream` if it has one.
    pub fn questions(
        &self,
        in_flight: &InFlight,
        stream: Option<Stream>,
        spans: impl Iterator<Item = Span>,
    ) -> Vec<Question> {
        let is_unordered = stream.map(|stream| self.unordered_with(stream));
        let others = spans.flat_map(|span| in_flight.over(span)).map(|(_, flying)| flying);
        let is_rival =
            |it: &&Flying| it.place.is_none() || is_unordered.as_ref().is_none_or(|is| is(it));
        let places =
            others.filter(is_rival).flat_map(|it| it.place.into_iter().chain(stream.map(next_in)));
        self.doubts.questions(&self.order, &places.collect::<Vec<_>>())
    }
}

/// Stands for the place of the stream's next work.
fn next_in(stream: Stream) -> Place {
    Place { stream, tick: u64::MAX }
}

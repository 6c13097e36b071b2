//! Work that is queued on a GPU. It stays in flight until a wait covers it, or until the program
//! could learn of its end unseen.

mod graphs;
mod order;
mod work;

use pinwatch_trace::{Affects, MemoryKind, Span};

pub use self::graphs::Graphs;
use self::order::{Clock, Item, Order};
pub use self::order::{LEGACY_STREAM, Stream};
pub use self::work::{Extent, Residence, Side, Work};
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedMap, Log};
use crate::memory::Memory;
use crate::transfers::{Ticket, Transfers};

const EVENTS: Cap = Cap::lossy(
    1 << 16,
    &Gap {
        name: "events",
        affects: Affects::Verdicts,
        text: "too many GPU events were alive to follow the work that each one orders",
    },
);

#[derive(Clone, Copy)]
pub enum StreamEvent {
    Created {
        stream: Stream,
        is_blocking: bool,
    },
    Destroyed {
        stream: Stream,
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
    WaitedForEvent {
        event: u64,
    },
    WaitedForStream {
        stream: Stream,
    },
    WaitedForDevice,
    /// A call has waited for the device in passing, as a free does.
    Drained,
    /// The stream will tell the host, or another process, that it has come this far.
    Signals {
        stream: Stream,
    },
    /// The same, and the stream may then wait for the host too.
    Gated {
        stream: Stream,
    },
    /// Work of an unknown kind went into a stream that is not known either.
    UnknownWork,
    /// Something may have waited, and it is not known for what.
    UnknownWait,
    /// `is_whole`: the graph will hold nothing but what is captured.
    CaptureBegan {
        stream: Stream,
        is_whole: bool,
    },
    CaptureEnded {
        stream: Stream,
        graph: Option<u64>,
    },
    GraphInstantiated {
        executable: u64,
        graph: u64,
    },
    GraphDestroyed {
        handle: u64,
    },
    /// Some graph was edited, node by node.
    GraphEdited,
}

/// What a kernel's arguments let it reach.
pub enum Reach {
    DeviceOnly,
    /// One argument points into memory that the host sees too.
    Host(u64),
    Unknown,
}

pub struct Streams {
    pub order: Order,
    pub graphs: Graphs,
    /// What each event was recorded after. Those that other processes can wait for are left out.
    events: BoundedMap<u64, Clock>,
    scratch: Clock,
    /// Around all that both host and GPU could ever reach.
    host_envelope: Span,
}

impl Default for Streams {
    fn default() -> Self {
        let (order, graphs, scratch, host_envelope) = Default::default();
        Self { order, graphs, events: BoundedMap::new(EVENTS), scratch, host_envelope }
    }
}

impl Streams {
    #[inline]
    pub fn apply(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        event: StreamEvent,
    ) {
        let order = &mut self.order;
        match event {
            StreamEvent::Created { stream, is_blocking } => order.created(stream, is_blocking),
            StreamEvent::Destroyed { stream } => order.destroyed(log, transfers, stream),
            StreamEvent::EventCreated { event, is_shared: false } => {
                _ = self.events.insert(log, event, Clock::new())
            }
            StreamEvent::EventCreated { event, .. } | StreamEvent::EventDestroyed { event } => {
                _ = self.events.remove(&event)
            }
            StreamEvent::EventRecorded { event, stream, is_external } => {
                self.record_event(log, transfers, event, stream, is_external)
            }
            StreamEvent::Follows { stream, event } => self.follow(log, transfers, stream, event),
            StreamEvent::WaitedForEvent { event } => match self.events.get(&event) {
                Some(clock) => order.complete(log, transfers, clock),
                None => self.abandon_all(log, transfers),
            },
            StreamEvent::WaitedForStream { stream } => {
                order.clock_of(stream, &mut self.scratch);
                order.complete(log, transfers, &self.scratch);
            }
            StreamEvent::WaitedForDevice | StreamEvent::Drained => {
                order.complete(log, transfers, &order.clock_of_all())
            }
            StreamEvent::Signals { stream } => self.signal(log, transfers, stream),
            StreamEvent::Gated { stream } => self.gate(log, transfers, stream),
            StreamEvent::UnknownWork => {
                self.abandon_all(log, transfers);
                self.graphs.capture_unknown_anywhere();
                self.order.push(log, transfers, LEGACY_STREAM, Item::Unknown);
            }
            StreamEvent::UnknownWait => self.abandon_all(log, transfers),
            StreamEvent::CaptureBegan { stream, is_whole } => {
                self.graphs.begin_capture(stream, is_whole)
            }
            StreamEvent::CaptureEnded { stream, graph } => {
                self.graphs.end_capture(log, stream, graph)
            }
            StreamEvent::GraphInstantiated { executable, graph } => {
                let steps = self.graphs.steps(graph);
                self.graphs.define(log, executable, steps);
            }
            StreamEvent::GraphDestroyed { handle } => self.graphs.define(log, handle, None),
            StreamEvent::GraphEdited => self.graphs.forget_all(),
        }
    }

    #[inline]
    pub fn enqueue(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
        stream: Stream,
        ticket: Ticket,
    ) {
        self.order.push(log, transfers, stream, Item::Transfer(ticket));
    }

    /// A kernel can signal the host, or another process, through this memory.
    pub fn share_with_host(&mut self, span: Span) {
        let known = self.host_envelope;
        self.host_envelope = if known.is_empty() { span } else { known.envelope(span) };
    }

    /// `words` are those of a kernel's arguments, with `None` for any that could not be read.
    #[inline]
    pub fn reach(&self, memory: &Memory, words: impl Iterator<Item = Option<u64>>) -> Reach {
        let is_shared_with_host = |address: u64| {
            self.host_envelope.range().contains(&address)
                && match memory.blocks.gpu_at(address) {
                    Some(block) => block.what.kind != MemoryKind::Device || block.is_imported,
                    None => memory.gpu_registration_over(Span::new(address, 1)).is_some(),
                }
        };
        if self.host_envelope.is_empty() {
            return Reach::DeviceOnly;
        }
        let mut reaching = words.filter(|word| word.is_none_or(is_shared_with_host));
        match (reaching.next(), reaching.next()) {
            (None, _) => Reach::DeviceOnly,
            (Some(Some(address)), None) => Reach::Host(address),
            _ => Reach::Unknown,
        }
    }

    fn record_event(
        &mut self,
        log: &mut Log<impl Host>,
        transfers: &mut Transfers,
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
            self.signal(log, transfers, stream);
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
                self.abandon_all(log, transfers);
                self.gate(log, transfers, stream);
            }
        }
    }

    fn signal(&mut self, log: &Log<impl Host>, transfers: &mut Transfers, stream: Stream) {
        if !self.graphs.capture_unknown(stream) {
            self.order.advance(stream);
            self.order.clock_of(stream, &mut self.scratch);
            self.order.abandon(log, transfers, &self.scratch);
        }
    }

    fn gate(&mut self, log: &mut Log<impl Host>, transfers: &mut Transfers, stream: Stream) {
        if !self.graphs.capture_unknown(stream) {
            self.signal(log, transfers, stream);
            self.order.push(log, transfers, stream, Item::Gate);
        }
    }

    fn abandon_all(&mut self, log: &Log<impl Host>, transfers: &mut Transfers) {
        self.order.abandon(log, transfers, &self.order.clock_of_all());
    }
}

//! The tracker's side of a library whose transfers a stream orders, such as NCCL.
//!
//! The operations of a communicator wait for each other, as if through an event with its handle.

use std::rc::{Rc, Weak};

use pinwatch_trace::{Affects, Channel, Hold, Pinner, Registration, Span};

use super::Tracker;
use crate::host::{Call, Gap, Host};
use crate::memory::{Owner, Registered};
use crate::streams::{Operation, Step, StreamEvent};
use crate::transfers::{Buffer, Stream};

static SHARED_IN_GROUP: Gap = Gap {
    name: "nccl-groups",
    affects: Affects::Detail,
    text: "one call of an NCCL group wrote bytes that another call of that group used. Their order \
           is up to NCCL, so this was not judged",
};

/// A capture may register its buffers for as long as its graph lives. These are those registrations,
/// each by its handle and with the step that keeps it.
pub(super) type Captured = Vec<(u64, Weak<Operation>)>;

impl<H: Host> Tracker<H> {
    /// After a call that has queued these together. They stay in flight until a wait covers them.
    pub fn enqueue(&mut self, group: &[Operation]) {
        self.communicates = true;
        if group.len() > 1 && shares_written_bytes(group) {
            self.log.report(&SHARED_IN_GROUP);
        }
        let (captured, queued): (Vec<_>, Vec<_>) =
            group.iter().partition(|it| self.is_capturing(it.stream));
        captured.into_iter().for_each(|operation| self.capture(operation));
        // A group waits for all its streams, and they all wait for it.
        let has_several_streams = queued.iter().any(|it| it.stream != queued[0].stream);
        let joined = if has_several_streams { &queued[..] } else { &[] };
        joined.iter().for_each(|it| self.take_turn(it, |_| ()));
        for operation in &queued {
            let call = Call::named(operation.name).at(operation.site);
            self.take_turn(operation, |it| {
                it.begin_operation(&call, operation.stream, operation, false)
            });
        }
        joined.iter().for_each(|it| self.take_turn(it, |_| ()));
        self.streams.forget_answers(&self.log);
    }

    pub fn registered_with(&mut self, call: &Call, communicator: u64, handle: u64, span: Span) {
        self.register_for(call, Owner::Communicator(communicator), handle, span);
    }

    pub fn communicator_ended(&mut self, call: &Call, communicator: u64) {
        let owners = [Owner::Communicator(communicator), Owner::Graphs(communicator)];
        let owned =
            self.memory.holders.registrations().filter(|(_, it)| owners.contains(&it.owner));
        for id in owned.map(|(id, _)| id).collect::<Vec<_>>() {
            self.deregister(call, id);
        }
        // It may wait for its operations, or give them up.
        self.stream(call, StreamEvent::UnknownWait);
        self.stream(call, StreamEvent::EventDestroyed { event: communicator });
    }

    /// `is_replayed`: a graph that has captured it is being launched into `stream`.
    pub(super) fn begin_operation(
        &mut self,
        call: &Call,
        stream: Stream,
        &Operation { communicator, ref buffers, .. }: &Operation,
        is_replayed: bool,
    ) {
        let by = if is_replayed { Owner::Graphs } else { Owner::Communicator }(communicator);
        self.streams.order.advance(stream);
        for &(access, span) in buffers {
            let whole = Buffer::contiguous(Channel::Network, access, span);
            // No cache that hooks memory registers it, which `direct` would have the analyzer assume.
            let buffer = Buffer { hold: Hold::Queue, direct: false, ..whole };
            let ticket = self.begin_by(call, &buffer, Some(&stream), Some(&by));
            self.queue(call, stream, ticket);
        }
    }

    /// Ends the registrations of the graphs that have gone.
    pub(super) fn forget_captured(&mut self) {
        let gone = self.captured.extract_if(.., |(_, step)| step.strong_count() == 0);
        for (handle, _) in gone.collect::<Vec<_>>() {
            let call = Call::named("").at(self.log.named("the end of a graph"));
            self.deregistered(&call, Pinner::Network, handle, u64::MAX);
        }
    }

    fn capture(&mut self, operation: &Operation) {
        let (call, step) =
            (Call::named(operation.name).at(operation.site), Rc::new(operation.clone()));
        for &(_, span) in &operation.buffers {
            // No library has a handle this large.
            let handle = u64::MAX - self.log.next_seq();
            self.register_for(&call, Owner::Graphs(operation.communicator), handle, span);
            self.captured.push((handle, Rc::downgrade(&step)));
        }
        self.streams
            .graphs
            .capture(&mut self.log, operation.stream, || Some(Step::Operation(step)));
    }

    fn register_for(&mut self, call: &Call, owner: Owner, handle: u64, span: Span) {
        let (pinner, (on_demand, mpi_call, domain, local_key, remote_key)) =
            (Pinner::Network, Default::default());
        let event = Registration { pinner, on_demand, mpi_call, domain, local_key, remote_key };
        self.registered(call, span, Registered::new(event, handle, owner));
    }

    fn take_turn(&mut self, operation: &Operation, work: impl FnOnce(&mut Self)) {
        let &Operation { name, site, stream, communicator: event, .. } = operation;
        let call = Call::named(name).at(site);
        if !self.streams.knows_event(event) {
            let created = StreamEvent::EventCreated { event, is_shared: false };
            self.streams.apply(&mut self.log, &mut self.transfers, created);
        }
        self.stream(&call, StreamEvent::Follows { stream, event });
        work(self);
        self.stream(&call, StreamEvent::EventRecorded { event, stream, is_external: false });
    }
}

/// Whether one operation writes bytes that another uses. A group may have thousands, so it sorts.
fn shares_written_bytes(group: &[Operation]) -> bool {
    let spans = |writes: bool| {
        group.iter().enumerate().flat_map(move |(owner, operation)| {
            let buffers = operation.buffers.iter().filter(move |it| it.0.writes() == writes);
            buffers.map(move |it| (it.1, owner))
        })
    };
    let mut written: Vec<(Span, usize)> = spans(true).collect();
    written.sort_unstable();
    written.windows(2).any(|pair| pair[0].0.overlaps(pair[1].0))
        || spans(false).any(|(read, reader)| {
            let later = &written[written.partition_point(|it| it.0.end <= read.start)..];
            later.iter().take_while(|it| it.0.overlaps(read)).any(|it| it.1 != reader)
        })
}

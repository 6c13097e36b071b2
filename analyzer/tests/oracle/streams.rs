//! The order of streams, against a model in which each operation lists all that precedes it.

use std::collections::BTreeSet;

use pinwatch_trace::{Access, Channel, MemoryKind, Span, facts};
use pinwatch_tracker::{
    Argument, Buffer, Extent, NewBlock, Operation, Outcome, Side, StreamEvent, Tickets, Wait, Work,
};
use proptest::prelude::*;

use crate::process::{BASE, Limits, PAGE_SIZES, Report, Run, analyze, line};
use crate::{Truth, check, config};

/// In each of two contexts: the legacy stream, two blocking ones, and one that is not.
const STREAMS: std::ops::Range<Stream> = 0..8;
const EVENTS: u64 = 3;
const BUFFERS: u64 = 6;
/// More than the tracker keeps apart in its summary of where a stream's work lies.
const MANY_BUFFERS: u64 = 24;
const BUFFER_BYTES: u64 = 1024;

type Stream = u64;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Writer {
    Copy,
    /// One whose transfers a stream orders.
    Library,
    Kernel,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Each buffer is a block, and all of it is written.
    Write(Stream, u64, Writer),
    Record(u64, Stream),
    Follow(Stream, u64),
    WaitForStream(Stream),
    WaitForEvent(u64),
    WaitForContext(u64),
    Receive(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        8 => (STREAMS, 0..BUFFERS, prop::sample::select(&[Writer::Copy, Writer::Library, Writer::Kernel][..])).prop_map(|(stream, buffer, writer)| Step::Write(stream, buffer, writer)),
        6 => (0..EVENTS, STREAMS).prop_map(|(event, stream)| Step::Record(event, stream)),
        6 => (STREAMS, 0..EVENTS).prop_map(|(stream, event)| Step::Follow(stream, event)),
        3 => STREAMS.prop_map(Step::WaitForStream),
        2 => (0..EVENTS).prop_map(Step::WaitForEvent),
        1 => (1..3u64).prop_map(Step::WaitForContext),
        6 => (0..BUFFERS).prop_map(Step::Receive),
    ];
    prop::collection::vec(step, 0..100)
}

fn copies_in_few_streams() -> impl Strategy<Value = Vec<Step>> {
    let streams = || prop::sample::select(&[1, 2, 3][..]);
    let step = prop_oneof![
        12 => (streams(), 0..MANY_BUFFERS).prop_map(|(stream, buffer)| Step::Write(stream, buffer, Writer::Copy)),
        1 => streams().prop_map(Step::WaitForStream),
    ];
    prop::collection::vec(step, 0..50)
}

fn context_of(stream: Stream) -> u64 {
    1 + stream / 4
}

fn is_legacy(stream: Stream) -> bool {
    stream.is_multiple_of(4)
}

fn is_blocking(stream: Stream) -> bool {
    stream % 4 < 3
}

fn named(stream: Stream) -> pinwatch_tracker::Stream {
    match is_legacy(stream) {
        true => pinwatch_tracker::Stream::Legacy { context: context_of(stream) },
        false => pinwatch_tracker::Stream::Created(stream),
    }
}

fn buffer(number: u64) -> Span {
    Span::new(BASE + number * BUFFER_BYTES, BUFFER_BYTES)
}

#[derive(Default)]
struct Model {
    /// Each operation's stream, and all the operations that are done once it is.
    operations: Vec<(Stream, BTreeSet<usize>)>,
    events: [BTreeSet<usize>; EVENTS as usize],
    /// The writes that no wait has covered: the operation, its buffer, its line and who made it.
    writes: Vec<(usize, u64, &'static str, Writer)>,
}

impl Model {
    fn before_next_in(&self, stream: Stream) -> BTreeSet<usize> {
        let takes_turns = |other| {
            let both = [stream, other];
            context_of(stream) == context_of(other)
                && both.into_iter().all(is_blocking)
                && both.into_iter().any(is_legacy)
        };
        let earlier =
            self.operations.iter().filter(|&&(other, _)| other == stream || takes_turns(other));
        earlier.flat_map(|(_, done)| done).copied().collect()
    }

    fn enqueue(&mut self, stream: Stream, also_after: &BTreeSet<usize>) -> BTreeSet<usize> {
        let mut done = &self.before_next_in(stream) | also_after;
        done.insert(self.operations.len());
        self.operations.push((stream, done.clone()));
        done
    }

    fn complete(&mut self, done: &BTreeSet<usize>) {
        self.writes.retain(|(operation, ..)| !done.contains(operation));
    }
}

fn play(limits: Limits, steps: &[Step]) -> (Report, Truth) {
    let (mut run, mut model, mut truth) =
        (Run::start(limits, PAGE_SIZES[0]), Model::default(), Truth::default());
    let (tracker, driver, nothing) = (&mut run.tracker, line("driver", 0), BTreeSet::new());
    for number in 0..MANY_BUFFERS {
        tracker.allocated(&driver, NewBlock::of_driver(MemoryKind::Device, buffer(number), 1));
    }
    for handle in STREAMS.filter(|&stream| !is_legacy(stream)) {
        let (context, is_blocking) = (context_of(handle), is_blocking(handle));
        tracker.stream(&driver, StreamEvent::Created { handle, context, is_blocking });
    }
    tracker.fact(facts::RANK, "0");
    (0..EVENTS).for_each(|event| {
        tracker.stream(&driver, StreamEvent::EventCreated { event, is_shared: false })
    });
    for (number, &step) in steps.iter().chain(&[1, 2].map(Step::WaitForContext)).enumerate() {
        match step {
            Step::Write(stream, target, writer) => {
                let call = line(["copy", "fetch", "launch"][writer as usize], number % 16);
                let ordered = model.before_next_in(stream);
                // Two kernels are compared only by their checksums.
                let racing = model.writes.iter().filter(|&&(operation, buffer, _, earlier)| {
                    buffer == target
                        && !ordered.contains(&operation)
                        && [earlier, writer] != [Writer::Kernel; 2]
                });
                truth
                    .certain
                    .extend(racing.map(|(_, _, name, _)| {
                        format!("overlapping-buffers {name} {}", call.name)
                    }));
                model.writes.push((model.operations.len(), target, call.name, writer));
                model.enqueue(stream, &nothing);
                let (stream, span) = (named(stream), buffer(target));
                match writer {
                    Writer::Copy => {
                        let sides = &[Side {
                            access: Access::Write,
                            start: span.start,
                            extent: Extent::line(span.len()),
                        }];
                        let (work, mut begun) =
                            (Work { stream, sides, waits: |_, _| Wait::No }, Default::default());
                        tracker.begin_work(&call, &work, &mut begun);
                        assert!(begun.is_over());
                    }
                    Writer::Library => {
                        // A communicator of its own orders it after nothing.
                        let (site, communicator) = (tracker.site(&call), !tracker.next_seq());
                        let buffers = [(Access::Write, span)].into_iter().collect();
                        let name = call.name;
                        tracker.enqueue(&[Operation { name, site, stream, communicator, buffers }]);
                    }
                    Writer::Kernel => {
                        tracker.begin_launch(
                            &call,
                            stream,
                            Some(&[Argument { address: span.start, is_among_many: false }]),
                            &mut Default::default(),
                        );
                    }
                }
            }
            Step::Record(event, stream) => {
                model.events[event as usize] = model.enqueue(stream, &nothing);
                tracker.stream(
                    &driver,
                    StreamEvent::EventRecorded { event, stream: named(stream), is_external: false },
                );
            }
            Step::Follow(stream, event) => {
                model.enqueue(stream, &model.events[event as usize].clone());
                tracker.stream(&driver, StreamEvent::Follows { stream: named(stream), event });
            }
            Step::WaitForStream(stream) => {
                model.complete(&model.before_next_in(stream));
                tracker.stream(&driver, StreamEvent::WaitedForStream { stream: named(stream) });
            }
            Step::WaitForEvent(event) => {
                model.complete(&model.events[event as usize].clone());
                tracker.stream(&driver, StreamEvent::WaitedForEvent { event });
            }
            Step::WaitForContext(context) => {
                STREAMS
                    .filter(|&it| context_of(it) == context)
                    .for_each(|it| model.complete(&model.before_next_in(it)));
                tracker.stream(&driver, StreamEvent::WaitedForContext { context });
            }
            Step::Receive(target) => {
                let call = line("receive", number);
                let racing = model.writes.iter().filter(|it| it.1 == target);
                truth.certain.extend(racing.map(|(_, _, name, _)| {
                    format!("unsynchronized-gpu-work {name} {}", call.name)
                }));
                let receive = Buffer::contiguous(Channel::Network, Access::Write, buffer(target));
                let mut tickets = Tickets::default();
                tracker.begin_transfers(&call, &[receive], &mut tickets);
                tracker.finish_transfers(&call, &tickets, Outcome::default());
            }
        }
    }
    (analyze(&run.finish(), &[], &["transfer", "use"]), truth)
}

proptest! {
    #![proptest_config(config(128))]

    #[test]
    fn two_uses_of_a_buffer_are_found_if_nothing_orders_them(steps in steps()) {
        check(|limits| play(limits, &steps))?;
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn a_race_is_found_among_many_buffers(steps in copies_in_few_streams()) {
        check(|limits| play(limits, &steps))?;
    }
}

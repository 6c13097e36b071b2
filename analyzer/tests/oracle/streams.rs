//! The order of streams, against a model in which each operation lists all that precedes it.

use std::collections::BTreeSet;

use pinwatch_trace::{Access, Channel, Hold, MemoryKind, Span};
use pinwatch_tracker::{
    Buffer, Extent, LEGACY_STREAM, NewBlock, Outcome, Side, Stream, StreamEvent, Work,
};
use proptest::prelude::*;

use crate::process::{BASE, Limits, PAGE_SIZES, Report, Run, analyze, line};
use crate::{Truth, check, config};

/// After the legacy stream come three blocking ones, and then two that are not.
const STREAMS: std::ops::Range<Stream> = LEGACY_STREAM..LEGACY_STREAM + 6;
const EVENTS: u64 = 3;
const BUFFERS: u64 = 6;
const BUFFER_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A download into a buffer, by the driver or else by a library whose transfers a stream orders.
    Write(Stream, u64, bool),
    Record(u64, Stream),
    Follow(Stream, u64),
    WaitForStream(Stream),
    WaitForEvent(u64),
    WaitForDevice,
    Send(u64),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        8 => (STREAMS, 0..BUFFERS, prop::bool::weighted(0.2)).prop_map(|(stream, buffer, by_library)| Step::Write(stream, buffer, by_library)),
        6 => (0..EVENTS, STREAMS).prop_map(|(event, stream)| Step::Record(event, stream)),
        6 => (STREAMS, 0..EVENTS).prop_map(|(stream, event)| Step::Follow(stream, event)),
        3 => STREAMS.prop_map(Step::WaitForStream),
        2 => (0..EVENTS).prop_map(Step::WaitForEvent),
        1 => Just(Step::WaitForDevice),
        6 => (0..BUFFERS).prop_map(Step::Send),
    ];
    prop::collection::vec(step, 0..100)
}

fn is_blocking(stream: Stream) -> bool {
    stream < LEGACY_STREAM + 4
}

fn buffer(number: u64) -> Span {
    Span::new(BASE + number * BUFFER_BYTES, BUFFER_BYTES)
}

#[derive(Default)]
struct Model {
    /// Each operation's stream, and all the operations that are done once it is.
    operations: Vec<(Stream, BTreeSet<usize>)>,
    events: [BTreeSet<usize>; EVENTS as usize],
    /// The writes that no wait has covered: the operation, its buffer and its line.
    writes: Vec<(usize, u64, &'static str)>,
}

impl Model {
    fn before_next_in(&self, stream: Stream) -> BTreeSet<usize> {
        let takes_turns = |other| {
            is_blocking(stream) && is_blocking(other) && [stream, other].contains(&LEGACY_STREAM)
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
    tracker.allocated(
        &driver,
        NewBlock::of_driver(MemoryKind::Pinned, Span::new(BASE, BUFFERS * BUFFER_BYTES), 1),
    );
    STREAMS.skip(1).for_each(|stream| {
        tracker.stream(&driver, StreamEvent::Created { stream, is_blocking: is_blocking(stream) })
    });
    (0..EVENTS).for_each(|event| {
        tracker.stream(&driver, StreamEvent::EventCreated { event, is_shared: false })
    });
    for (number, &step) in steps.iter().chain([&Step::WaitForDevice]).enumerate() {
        match step {
            Step::Write(stream, target, by_library) => {
                let call = line(if by_library { "receive" } else { "copy" }, number % 16);
                model.writes.push((model.operations.len(), target, call.name));
                model.enqueue(stream, &nothing);
                if by_library {
                    let buffer = Buffer {
                        hold: Hold::Queue,
                        ..Buffer::contiguous(Channel::Network, Access::Write, buffer(target))
                    };
                    let tickets = tracker.begin_transfers(&call, &[buffer]);
                    tracker.enqueue(&call, stream, &tickets);
                } else {
                    let sides = &[Side {
                        access: Access::Write,
                        start: buffer(target).start,
                        extent: Extent::line(BUFFER_BYTES),
                    }];
                    assert!(
                        tracker
                            .begin_work(&call, &Work { stream, sides, waits: |_| false })
                            .is_over()
                    );
                }
            }
            Step::Record(event, stream) => {
                model.events[event as usize] = model.enqueue(stream, &nothing);
                tracker.stream(
                    &driver,
                    StreamEvent::EventRecorded { event, stream, is_external: false },
                );
            }
            Step::Follow(stream, event) => {
                model.enqueue(stream, &model.events[event as usize].clone());
                tracker.stream(&driver, StreamEvent::Follows { stream, event });
            }
            Step::WaitForStream(stream) => {
                model.complete(&model.before_next_in(stream));
                tracker.stream(&driver, StreamEvent::WaitedForStream { stream });
            }
            Step::WaitForEvent(event) => {
                model.complete(&model.events[event as usize].clone());
                tracker.stream(&driver, StreamEvent::WaitedForEvent { event });
            }
            Step::WaitForDevice => {
                model.writes.clear();
                tracker.stream(&driver, StreamEvent::WaitedForDevice);
            }
            Step::Send(source) => {
                let call = line("send", number);
                let racing = model.writes.iter().filter(|&&(_, target, _)| target == source);
                truth.certain.extend(
                    racing
                        .map(|(.., name)| format!("unsynchronized-gpu-work {name} {}", call.name)),
                );
                let tickets = tracker.begin_transfers(
                    &call,
                    &[Buffer::contiguous(Channel::Network, Access::Read, buffer(source))],
                );
                tracker.finish_transfers(&call, &tickets, Outcome::default());
            }
        }
    }
    (analyze(&run.finish(), &[], &["transfer", "use"]), truth)
}

proptest! {
    #![proptest_config(config(128))]

    #[test]
    fn a_send_is_found_if_no_wait_covers_the_work_on_its_buffer(steps in steps()) {
        check(|limits| play(limits, &steps))?;
    }
}

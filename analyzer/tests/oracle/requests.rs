//! Buffers in flight and their request handles, against a plain list of pending transfers.

use std::collections::BTreeSet;

use pinwatch_trace::{Access, Channel, Hold, MemoryKind, Span};
use pinwatch_tracker::{Buffer, Envelope, Outcome, RequestEvent, Shape};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::process::{BASE, Limits, PAGE_SIZES, Report, Run, analyze, line};
use crate::{Truth, check, config};

const BLOCKS: u64 = 24;
const BLOCK_BYTES: u64 = 256;
const LINES: usize = 6;
/// The handle of every send that finishes at once.
const SHARED: u64 = 1;
const WINDOW: u64 = 99;

/// `count` parts of `length` bytes, 32 apart, in one heap block.
#[derive(Clone, Copy, Debug)]
struct Place {
    block: u64,
    offset: u64,
    length: u64,
    count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ends {
    OwnRequest,
    SharedRequest,
    /// The same handle, but it stays in a variable of its own.
    SharedRequestInPlace,
    /// By a flush for this target.
    Flush(i32),
}

#[derive(Clone, Debug)]
enum Step {
    Begin(Place, Access, Ends, usize),
    /// With a send that another thread begins, and that gets the handle before the wait is reported.
    Wait(Index, Option<Place>),
    Flush(i32),
    Free(u64, usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let place =
        || {
            (0..BLOCKS, 0..96u64, 1..24u64, 1..5u64)
                .prop_map(|(block, offset, length, count)| Place { block, offset, length, count })
        };
    let how = prop_oneof![
        2 => Just((Access::Read, Ends::OwnRequest)),
        2 => Just((Access::Write, Ends::OwnRequest)),
        1 => Just((Access::Read, Ends::SharedRequest)),
        2 => Just((Access::Read, Ends::SharedRequestInPlace)),
        2 => (prop_oneof![Just(Access::Read), Just(Access::Write)], 0..2).prop_map(|(access, to)| (access, Ends::Flush(to))),
    ];
    let step = prop_oneof![
        10 => (place(), how, 0..LINES).prop_map(|(place, (access, ends), line)| Step::Begin(place, access, ends, line)),
        7 => (any::<Index>(), prop::option::weighted(0.1, place())).prop_map(|(which, meanwhile)| Step::Wait(which, meanwhile)),
        1 => (0..2).prop_map(Step::Flush),
        2 => (0..BLOCKS, 0..LINES).prop_map(|(block, line)| Step::Free(block, line)),
    ];
    prop::collection::vec(step, 0..150)
}

struct Pending {
    name: &'static str,
    bytes: BTreeSet<u64>,
    writes: bool,
    ends: Ends,
    handle: u64,
    variable: u64,
    is_lost: bool,
    /// A wait for its shared handle may have meant it.
    may_be_over: bool,
}

struct Model {
    run: Run,
    pending: Vec<Pending>,
    truth: Truth,
}

impl Model {
    fn note(truth: &mut Truth, victim: &Pending, rule: &str, by: &str) {
        let findings = if victim.may_be_over { &mut truth.possible } else { &mut truth.certain };
        findings.insert(format!("{rule} {} {by}", victim.name));
    }

    /// A request gets the lowest handle that is free.
    fn begin(&mut self, place: Place, access: Access, ends: Ends, number: usize) {
        let (call, start) =
            (line("begin", number), BASE + place.block * BLOCK_BYTES + place.offset);
        let bytes: BTreeSet<u64> = (0..place.count)
            .flat_map(|part| Span::new(start + 32 * part, place.length).range())
            .collect();
        let span = Span { start, end: bytes.last().unwrap() + 1 };
        let hold = if let Ends::Flush(_) = ends { Hold::Epoch } else { Hold::Request };
        let mut buffer = Buffer {
            hold,
            size: bytes.len() as u64,
            ..Buffer::contiguous(Channel::Network, access, span)
        };
        Shape::solid(0, place.length as i64).repeated(place.count as i64, 32).describe(&mut buffer);
        let tickets = self.run.begin(&call, buffer);
        let handle = match ends {
            Ends::OwnRequest => (SHARED + 1..)
                .find(|&it| self.pending.iter().all(|other| other.handle != it))
                .unwrap(),
            Ends::SharedRequest | Ends::SharedRequestInPlace => SHARED,
            Ends::Flush(_) => 0,
        };
        let variable = if ends == Ends::SharedRequest { 0 } else { self.run.hints.cutoff() };
        let tracker = &mut self.run.tracker;
        match ends {
            Ends::Flush(target) => {
                tracker.request(&call, RequestEvent::Owned { owner: WINDOW, target, tickets })
            }
            _ if number.is_multiple_of(2)
                && tracker.expect_request(variable, &tickets, Envelope::NONE) =>
            {
                self.run.hints.note_request(handle);
                tracker.take_request(&call)
            }
            _ => tracker.request_started(&call, (handle, variable), tickets, Envelope::NONE),
        }
        for other in self.pending.iter().filter(|it| {
            !it.is_lost && (it.writes || access.writes()) && !it.bytes.is_disjoint(&bytes)
        }) {
            Self::note(&mut self.truth, other, "overlapping-buffers", call.name);
        }
        self.pending.push(Pending {
            name: call.name,
            bytes,
            writes: access.writes(),
            ends,
            handle,
            variable,
            is_lost: false,
            may_be_over: false,
        });
    }

    fn wait(&mut self, at: usize, meanwhile: Option<Place>) {
        let (Pending { handle, variable: place, ends, may_be_over, .. }, cutoff) =
            (self.pending.remove(at), self.run.hints.cutoff());
        if ends == Ends::SharedRequest || may_be_over {
            self.pending
                .iter_mut()
                .filter(|it| it.handle == SHARED)
                .for_each(|it| it.may_be_over = true);
        }
        // Its buffer is one that nothing else uses, since the tracker has yet to hear of the wait.
        meanwhile.inspect(|&place| {
            self.begin(Place { block: BLOCKS + place.block, ..place }, Access::Read, ends, 0)
        });
        self.run.tracker.request_completed(
            &line("wait", 0),
            (handle, place),
            cutoff,
            Outcome::default(),
        );
    }

    fn flush(&mut self, target: i32) {
        self.pending.retain(|it| it.ends != Ends::Flush(target));
        let event =
            RequestEvent::OwnerSynchronized { owner: WINDOW, completes: &|it| it == target };
        self.run.tracker.request(&line("flush", 0), event);
    }

    fn free(&mut self, block: u64, number: usize) {
        let (call, span) =
            (line("free", number), Span::new(BASE + block * BLOCK_BYTES, BLOCK_BYTES));
        for victim in self
            .pending
            .iter_mut()
            .filter(|it| !it.is_lost && it.bytes.range(span.range()).next().is_some())
        {
            Self::note(&mut self.truth, victim, "freed-in-flight", call.name);
            victim.is_lost = true;
        }
        // As the hook does, which takes no lock for a block that cannot matter.
        if self.run.hints.may_matter(span) && self.run.hints.was_ever_used(span) {
            self.run.tracker.freed(&call, MemoryKind::Heap, span, self.run.hints.cutoff());
        }
    }

    fn requests(&self) -> Vec<usize> {
        (0..self.pending.len()).filter(|&at| self.pending[at].handle != 0).collect()
    }
}

fn play(limits: Limits, steps: &[Step], completes_all: bool) -> (Report, Truth) {
    let mut model = Model {
        run: Run::start(limits, PAGE_SIZES[0]),
        pending: Vec::new(),
        truth: Truth::default(),
    };
    for step in steps.iter().cloned() {
        match step {
            Step::Begin(place, access, ends, line) => model.begin(place, access, ends, line),
            Step::Wait(_, _) if model.requests().is_empty() => {}
            Step::Wait(which, meanwhile) => model.wait(*which.get(&model.requests()), meanwhile),
            Step::Flush(target) => model.flush(target),
            Step::Free(block, line) => model.free(block, line),
        }
    }
    while let Some(&at) =
        model.requests().iter().find(|&&at| completes_all || model.pending[at].handle == SHARED)
    {
        model.wait(at, None);
    }
    (0..2).for_each(|target| model.flush(target));
    model
        .truth
        .certain
        .extend(model.pending.iter().map(|it| format!("unfinished-request {}", it.name)));
    (analyze(&model.run.finish(), &[], &["transfer", "use", "release"]), model.truth)
}

proptest! {
    #![proptest_config(config(96))]

    #[test]
    fn what_meets_a_buffer_in_flight_is_found(steps in steps(), completes_all: bool) {
        check(|limits| play(limits, &steps, completes_all))?;
    }
}

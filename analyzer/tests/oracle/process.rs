//! A made-up process for the tracker to run in, and the analyzer's report on it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::process::Command;
use std::rc::Rc;
use std::sync::Arc;

use pinwatch_trace::{Bytes, Entry, Event, Gauge, Ring, Span, Trace, VecMemory, facts};
use pinwatch_tracker::{
    Buffer, Call, Child, Digest, Hints, Host, Mapping, NoWitness, Options, Pages, SAMPLES, Sample,
    Tickets, Totals, Tracker, Witness,
};
use serde_json::Value;

pub const BASE: u64 = 0x7f00_0000_0000;
pub const PAGES: usize = 2048;
pub const PAGE_SIZES: [u64; 3] = [4 << 10, 16 << 10, 64 << 10];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limits {
    Real,
    /// Every transfer gets a record of its own, which is the slow way.
    NoRepeats,
    /// No cap allows more than a few, and the ring wraps.
    Tiny,
}

/// For each page, how many times it has been released.
pub type Generations = Rc<RefCell<Vec<usize>>>;

pub struct Process {
    limits: Limits,
    page: u64,
    hints: Arc<Hints>,
    clock: Cell<u64>,
    generations: Generations,
    kernel: Kernel,
}

/// The reports that the kernel monitor has yet to give. `None` where there is no monitor.
pub type Kernel = Rc<RefCell<Option<VecDeque<pinwatch_tracker::Report>>>>;

struct PageWitness {
    pages: [u64; SAMPLES],
    /// The place of each among the generations, and the generation that it holds.
    held: [(usize, usize); SAMPLES],
    generations: Generations,
}

impl Witness for PageWitness {
    fn pages(&self) -> [u64; SAMPLES] {
        self.pages
    }

    fn has_seen_fork(&self) -> bool {
        false
    }

    fn compare(&self) -> Option<[Sample; SAMPLES]> {
        let now = self.generations.borrow();
        Some(
            self.held.map(
                |(page, held)| if now[page] == held { Sample::Same } else { Sample::Replaced },
            ),
        )
    }

    fn digests(&self) -> [Option<Digest>; SAMPLES] {
        [None; SAMPLES]
    }
}

impl Host for Process {
    type Storage = VecMemory;

    fn hints(&self) -> &Hints {
        &self.hints
    }

    fn limit(&self, cap: &str, most: usize) -> usize {
        match self.limits {
            Limits::NoRepeats if cap.starts_with("repeated-") => 0,
            Limits::Tiny if cap.ends_with("examples") => 1,
            Limits::Tiny if ["buffers", "requests"].contains(&cap) => 24,
            Limits::Tiny => most.min(3),
            _ => most,
        }
    }

    /// Time passes slowly enough for every witness to be affordable.
    fn now(&self) -> u64 {
        self.clock.replace(self.clock.get() + 1_000_000)
    }

    fn thread(&self) -> u32 {
        1
    }

    /// A call's name stands for its source line.
    fn stack(&mut self) -> u32 {
        0
    }

    fn unwritten(&mut self, _: u32) -> Option<Entry> {
        None
    }

    fn is_readable(&self, _: u64) -> bool {
        true
    }

    fn read(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn checksum(&self, _: Bytes) -> Option<u64> {
        None
    }

    fn witness(&mut self, span: Span, _: Pages) -> Result<Box<dyn Witness>, NoWitness> {
        let inner = Some(span.inner_pages(self.page))
            .filter(|it| !it.is_empty())
            .ok_or(NoWitness::Unsuitable)?;
        let (pages, generations) = ([inner.start, inner.end - self.page], self.generations.clone());
        let held = pages
            .map(|at| ((at - BASE) / self.page) as usize)
            .map(|it| (it, generations.borrow()[it]));
        Ok(Box::new(PageWitness { pages, held, generations }))
    }

    fn monitor(&mut self, _: Span, _: Pages) -> bool {
        self.kernel.borrow().is_some()
    }

    fn await_reports(&mut self, _: Span) {}

    fn next_report(&mut self) -> Option<pinwatch_tracker::Report> {
        self.kernel.borrow_mut().as_mut()?.pop_front()
    }

    fn child(&self, _: u32) -> Child {
        Child::Gone
    }

    fn totals(&mut self) -> Option<Totals> {
        None
    }

    fn mappings(&self) -> Vec<Mapping> {
        Vec::new()
    }

    fn resident_bytes(&self, _: Span) -> u64 {
        0
    }
}

pub struct Run {
    pub tracker: Tracker<Process>,
    pub hints: Arc<Hints>,
    pub generations: Generations,
    pub kernel: Kernel,
    pub page: u64,
}

#[derive(Debug)]
pub struct Report {
    /// Each finding that fails the gate, as its rule and the calls in the roles that were asked for.
    pub causes: BTreeSet<String>,
    pub gaps: Vec<Value>,
}

/// The call on one of a few source lines, such as `munmap3`.
pub fn line(function: &str, number: usize) -> Call {
    thread_local!(static NAMES: RefCell<BTreeSet<&'static str>> = RefCell::default());
    let name = format!("{function}{number}");
    NAMES.with_borrow_mut(|names| {
        let name = names.get(&*name).copied().unwrap_or_else(|| name.leak());
        names.insert(name);
        Call::named(name)
    })
}

impl Run {
    pub fn begin(&mut self, call: &Call, buffer: Buffer) -> Tickets {
        let mut tickets = Tickets::default();
        self.tracker.begin_transfers(call, &[buffer], &mut tickets);
        tickets
    }

    pub fn start(limits: Limits, page: u64) -> Self {
        // They are too large for a test's stack.
        let hints = std::thread::Builder::new().stack_size(16 << 20).spawn(Arc::default);
        let hints: Arc<Hints> = hints.unwrap().join().unwrap();
        let generations = Rc::new(RefCell::new(vec![0; PAGES]));
        let kernel = Kernel::default();
        let host = Process {
            kernel: kernel.clone(),
            limits,
            page,
            hints: hints.clone(),
            clock: Cell::new(1 << 60),
            generations: generations.clone(),
        };
        let options = Options {
            page,
            verified_messages: 0,
            guard_bound: None,
            measures: false,
            witnesses: PAGES,
            watches_accesses: false,
            pinned_unit: 2 << 20,
        };
        let slots = if limits == Limits::Tiny { 384 } else { 1 << 14 };
        let mut tracker = Tracker::new(host, VecMemory::with_slots(slots), 7, options);
        for (key, value) in
            [(facts::JOB, "1"), (facts::RANK, "0"), (facts::MPI_LIBRARY, "Open MPI v4.1.4")]
        {
            tracker.fact(key, value);
        }
        Self { tracker, hints, generations, kernel, page }
    }

    pub fn span(&self, pages: &std::ops::Range<usize>) -> Span {
        Span::new(BASE + pages.start as u64 * self.page, pages.len() as u64 * self.page)
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.tracker.fact(facts::FINALIZED, "");
        self.tracker.ring().set_gauge(Gauge::Exited, 1);
        self.tracker.ring().memory().bytes()
    }
}

/// The same trace as version 1 would have written it, if the ring has not wrapped.
pub fn without_links(bytes: &[u8]) -> Vec<u8> {
    let Trace { identity, catalog, records, .. } = Trace::parse(bytes).unwrap();
    let mut ring = Ring::create(VecMemory::with_slots(1 << 14), identity);
    let calls = catalog.calls.into_iter().map(|(id, name)| Entry::Call(id, name));
    let facts = catalog
        .facts
        .into_iter()
        .filter(|(key, _)| key != facts::LINKED)
        .map(|(key, value)| Entry::Fact(key, value));
    let stack = Entry::Stack(1, Vec::new());
    (1..).zip(calls.chain(facts).chain([stack])).for_each(|(seq, entry)| ring.define(seq, &entry));
    for mut record in records {
        // Version 1 marked the work request of a stale key by giving it a stack.
        record.site.stack = u32::from(matches!(record.event, Event::WorkRequest(_)));
        ring.append(&record).unwrap();
    }
    ring.memory().bytes()
}

pub fn analyze(bytes: &[u8], options: &[&str], roles: &[&str]) -> Report {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("0.pwt"), bytes).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_pinwatch"));
    let output = command
        .args(["analyze", ".", "--format=json"])
        .args(options)
        .current_dir(&directory)
        .output()
        .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let list = |value: &Value| value.as_array().unwrap().clone();
    let cause = |finding: &Value| {
        let steps = list(&finding["events"])
            .into_iter()
            .filter(|step| roles.iter().any(|role| step["role"] == *role));
        let words =
            [finding["rule"].clone()].into_iter().chain(steps.map(|step| step["call"].clone()));
        words.map(|word| word.as_str().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
    };
    let causes =
        list(&report["findings"]).iter().filter(|it| it["fails_gate"] == true).map(cause).collect();
    Report { causes, gaps: list(&report["incomplete"]) }
}

//! The replay, against a model that keeps a generation for every page.

use std::collections::BTreeMap;
use std::ops::Range;

use pinwatch::model::{History, Holder, Use};
use pinwatch_trace::{
    Access, Channel, Comparison, Completion, Event, Hold, Identity, Pinner, Record, Registration,
    Release, Ring, Route, Site, Span, Trace, Transfer, VecMemory,
};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const PAGE: u64 = 4096;
const PAGES: usize = 12;
type Pages = Range<usize>;

#[derive(Clone, Debug)]
enum Step {
    Register(Pages, Pinner, bool),
    Deregister(Index),
    /// With pages that another thread registers before the release is recorded.
    Release(Pages, Option<Pages>),
    Begin(Pages),
    Complete(Index),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pages = || (0..PAGES, 1..6usize).prop_map(|(at, count)| at..PAGES.min(at + count));
    let pinner = prop_oneof![4 => Just(Pinner::Network), 1 => Just(Pinner::GpuDriver)];
    let step = prop_oneof![
        3 => (pages(), pinner, prop::bool::weighted(0.2))
            .prop_map(|(pages, pinner, on_demand)| Step::Register(pages, pinner, on_demand)),
        2 => any::<Index>().prop_map(Step::Deregister),
        2 => (pages(), prop::option::weighted(0.3, pages()))
            .prop_map(|(pages, meanwhile)| Step::Release(pages, meanwhile)),
        4 => pages().prop_map(Step::Begin),
        2 => any::<Index>().prop_map(Step::Complete),
    ];
    prop::collection::vec(step, 0..60)
}

/// What a transfer met. Every number is a sequence number.
#[derive(Clone, Debug, Default, PartialEq)]
struct Verdict {
    /// Each stale registration, with the first release that took a page of the transfer from it.
    stale: Vec<(u64, u64)>,
    fresh: Vec<u64>,
    completion: Option<u64>,
}

/// The generation of each page that a registration or a transfer began with.
type Snapshot = BTreeMap<usize, usize>;

/// Writes the records of the steps, and judges them the slow way.
#[derive(Default)]
struct Naive {
    records: Vec<Record>,
    /// For each page, the releases that ended its generations.
    endings: [Vec<u64>; PAGES],
    /// Only a registration that pins pages for the network has any in its snapshot.
    registered: Vec<(u64, Snapshot)>,
    open: Vec<u64>,
    transfers: BTreeMap<u64, (Snapshot, Verdict)>,
}

impl Naive {
    fn play(steps: Vec<Step>) -> Self {
        let mut naive = Self::default();
        for step in steps {
            match step {
                Step::Register(pages, pinner, on_demand) => {
                    naive.register(pages, pinner, on_demand)
                }
                Step::Deregister(which) => naive.deregister(which),
                Step::Release(pages, meanwhile) => naive.release(pages, meanwhile),
                Step::Begin(pages) => naive.begin(pages),
                Step::Complete(which) => naive.complete(which),
            }
        }
        naive
    }

    fn now(&self) -> u64 {
        self.records.len() as u64
    }

    fn write(&mut self, event: Event, pages: &Pages) -> u64 {
        let span = Span::new((pages.start as u64 + 1) * PAGE, pages.len() as u64 * PAGE);
        self.records.push(Record::new(self.now() + 1, event, span));
        self.now()
    }

    fn snapshot(&self, pages: Pages) -> Snapshot {
        pages.map(|page| (page, self.endings[page].len())).collect()
    }

    fn register(&mut self, pages: Pages, pinner: Pinner, on_demand: bool) {
        let (mpi_call, domain, local_key, remote_key) = Default::default();
        let event = Registration { pinner, on_demand, mpi_call, domain, local_key, remote_key };
        let seq = self.write(Event::Registration(event), &pages);
        for open in &self.open {
            let (held, verdict) = self.transfers.get_mut(open).unwrap();
            verdict.fresh.extend(held.keys().any(|page| pages.contains(page)).then_some(seq));
        }
        let pins = pinner == Pinner::Network && !on_demand;
        self.registered.push((seq, self.snapshot(if pins { pages } else { 0..0 })));
    }

    fn deregister(&mut self, which: Index) {
        if !self.registered.is_empty() {
            let (seq, _) = self.registered.remove(which.index(self.registered.len()));
            let event = pinwatch_trace::Deregistration { registration: seq };
            let end = self.write(Event::Deregistration(event), &(0..0));
            self.records[seq as usize - 1].set(Registration::ENDED, Some(end));
        }
    }

    fn release(&mut self, pages: Pages, meanwhile: Option<Pages>) {
        let cutoff = self.now();
        let seq = cutoff + 1 + u64::from(meanwhile.is_some());
        pages.clone().for_each(|page| self.endings[page].push(seq));
        if let Some(pages) = meanwhile {
            self.register(pages, Pinner::Network, false);
        }
        let (route, after, before) = (Route::Unmap, Site::default(), Site::default());
        let event = Release { route, by_driver: false, witnessed: false, cutoff, after, before };
        self.write(Event::Release(event), &pages);
    }

    fn begin(&mut self, pages: Pages) {
        let event = Transfer {
            channel: Channel::Network,
            access: Access::Read,
            direct: true,
            suspect: true,
            peer: 1,
            largest_message: 1 << 20,
            layout: 0,
            hold: Hold::Request,
        };
        let (seq, mut verdict) = (self.write(Event::Transfer(event), &pages), Verdict::default());
        for (registration, held) in &self.registered {
            let shared = held.range(pages.clone());
            let ended = shared.clone().filter_map(|(&page, &age)| self.endings[page].get(age));
            match ended.min() {
                Some(&release) => verdict.stale.push((*registration, release)),
                None if shared.count() > 0 => verdict.fresh.push(*registration),
                None => {}
            }
        }
        self.open.push(seq);
        self.transfers.insert(seq, (self.snapshot(pages), verdict));
    }

    fn complete(&mut self, which: Index) {
        if !self.open.is_empty() {
            let transfer = self.open.remove(which.index(self.open.len()));
            let event = Completion {
                transfer,
                error: 0,
                comparison: Comparison::NotSampled,
                wrote_old_pages: false,
                wrote_new_pages: false,
            };
            let seq = self.write(Event::Completion(event), &(0..0));
            self.transfers.get_mut(&transfer).unwrap().1.completion = Some(seq);
        }
    }

    fn trace(&self) -> Trace {
        let mut ring = Ring::create(VecMemory::with_slots(128), Identity { pid: 7, started: 0 });
        self.records.iter().for_each(|record| _ = ring.append(record).unwrap());
        Trace::parse(&ring.memory().bytes()).unwrap()
    }
}

fn verdict_of(usage: &Use) -> Verdict {
    let release = |holder: &Holder| holder.release_of(usage.span()).unwrap().0.seq;
    Verdict {
        stale: usage.stale.iter().map(|holder| (holder.record.seq, release(holder))).collect(),
        fresh: usage.fresh.iter().map(|record| record.seq).collect(),
        completion: usage.completion.map(|record| record.seq),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_stale_uses_are_those_that_reach_an_ended_generation(steps in steps()) {
        let naive = Naive::play(steps);
        let trace = naive.trace();
        let history = History::of(&trace);
        let found = history.uses.iter().map(|usage| (usage.record.seq, verdict_of(usage)));
        let expected = naive.transfers.into_iter().map(|(seq, (_, verdict))| (seq, verdict));
        let is_stale = |(_, verdict): &(u64, Verdict)| !verdict.stale.is_empty();
        prop_assert_eq!(
            found.filter(is_stale).collect::<Vec<_>>(),
            expected.filter(is_stale).collect::<Vec<_>>()
        );
    }

    #[test]
    fn an_earlier_buffer_had_other_pages_at_the_same_address(steps in steps()) {
        let naive = Naive::play(steps);
        let trace = naive.trace();
        for usage in History::of(&trace).uses {
            let (now, _) = &naive.transfers[&usage.record.seq];
            for buffer in &usage.earlier_buffers {
                let (then, _) = &naive.transfers[&buffer.record.seq];
                prop_assert!(then.iter().any(|(page, old)| now.get(page).is_some_and(|new| new > old)));
            }
        }
    }
}

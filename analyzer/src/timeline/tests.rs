use pinwatch_trace::*;

use super::trim;
use crate::model::History;
use crate::report::timeline::{Kind, OPEN, Shape, Timeline};
use crate::rules::Context;
use crate::rules::cross_rank::Participant;
use crate::symbols::Symbols;

const MIB: u64 = 1 << 20;
const BUFFER: Span = Span::new(0x7f00_0000_0000, 4 * MIB);

/// Writes records a microsecond apart.
struct Script(Ring<VecMemory>, u64);

impl Script {
    fn new() -> Self {
        Self(Ring::create(VecMemory::with_slots(4096), Identity { pid: 1, started: 0 }), 0)
    }

    /// It ends `lasts` records later, or never if that is zero.
    fn write(&mut self, span: Span, event: Event, lasts: u64) -> &mut Self {
        self.1 += 1;
        let mut record = Record { time: 1000 * self.1, ..Record::new(self.1, event, span) };
        let end = (lasts != 0).then_some(self.1 + lasts);
        match event {
            Event::Allocation(_) => record.set(Allocation::ENDED, end),
            Event::Registration(_) => record.set(Registration::ENDED, end),
            Event::Transfer(_) => {
                record.set(Transfer::FINISHED, 1);
                record.set(Transfer::LATEST, end);
            }
            _ => {}
        }
        self.0.append(&record);
        self
    }

    fn allocate(&mut self, span: Span, lasts: u64) -> &mut Self {
        self.write(span, Event::Allocation(Allocation { kind: MemoryKind::Heap }), lasts)
    }

    fn register(&mut self, span: Span, on_demand: bool, lasts: u64) -> &mut Self {
        let (pinner, mpi_call, domain, local_key, remote_key) = (Pinner::Network, 0, 1, 7, 7);
        let it = Registration { pinner, on_demand, mpi_call, domain, local_key, remote_key };
        self.write(span, Event::Registration(it), lasts)
    }

    fn release(&mut self, span: Span) -> &mut Self {
        let (route, cutoff, after, before) =
            (Route::Unseen, self.1, Site::default(), Site::default());
        let it = Release { route, by_driver: false, witnessed: false, cutoff, after, before };
        self.write(span, Event::Release(it), 0)
    }

    fn send(&mut self, span: Span, suspect: bool) -> &mut Self {
        let (channel, access, hold) = (Channel::Network, Access::Read, Hold::Call);
        let (direct, peer, largest_message, layout) = (true, 0, span.len(), 0);
        let it = Transfer { channel, access, direct, suspect, peer, largest_message, layout, hold };
        self.write(span, Event::Transfer(it), 1)
    }

    fn post(&mut self, span: Span) -> &mut Self {
        let it = WorkRequest { local_key: 7, remote: false, remote_key: 0, remote_address: 0 };
        self.write(span, Event::WorkRequest(it), 0)
    }

    fn timeline(&self, traces: usize) -> Timeline {
        let trace = &mut Trace::parse(&self.0.memory().bytes()).unwrap();
        pinwatch_tracker::add_links(trace);
        let (history, symbols) = (&History::of(trace), &Symbols::new(&[]));
        let context = Context::new(trace, history, symbols, None);
        super::draw(&context, &Participant::of(&context).candidates, traces)
    }
}

/// As (offset in MiB, MiB, from and to in microseconds, number).
fn drawn(timeline: &Timeline, kinds: &[Kind]) -> Vec<(u64, u64, u64, Option<u64>, u64)> {
    let is_wanted = |it: &&Shape| kinds.contains(&timeline.labels[it.label as usize].kind);
    let row = |it: &Shape| {
        let to = (it.to != OPEN).then_some(it.to / 1000);
        ((it.start - BUFFER.start) / MIB, it.span().len() / MIB, it.from / 1000, to, it.number)
    };
    timeline.shapes.iter().filter(is_wanted).map(row).collect()
}

const PAGES: &[Kind] = &[Kind::Pages, Kind::ImpliedPages];

#[test]
fn a_release_in_the_middle_cuts_only_that_part() {
    let hole = Span::new(BUFFER.start + MIB, MIB);
    let mut script = Script::new();
    script.allocate(BUFFER, 0).register(BUFFER, false, 0).release(hole).send(hole, false);
    let timeline = script.send(BUFFER, false).timeline(1);
    let expected =
        [(0, 4, 1, Some(3), 1), (0, 1, 3, None, 1), (2, 2, 3, None, 1), (1, 1, 3, Some(5), 2)];
    assert_eq!(drawn(&timeline, PAGES), expected);
    assert_eq!(drawn(&timeline, &[Kind::Stale]), [(1, 1, 3, None, 0)]);
}

#[test]
fn a_later_release_does_not_lengthen_a_block_that_is_not_aligned() {
    let block = Span::new(BUFFER.start + 16, BUFFER.len());
    let mut script = Script::new();
    script.allocate(block, 1).release(block.inner_pages(4096)).send(BUFFER, false);
    let timeline = script.release(block.outer_pages(4096)).timeline(1);
    assert_eq!(drawn(&timeline, PAGES), [(0, 4, 1, Some(2), 1), (0, 4, 2, Some(4), 2)]);
}

#[test]
fn a_free_that_keeps_the_pages_begins_no_generation() {
    let timeline = Script::new()
        .allocate(BUFFER, 1)
        .register(BUFFER, false, 0)
        .allocate(BUFFER, 0)
        .timeline(1);
    assert_eq!(drawn(&timeline, PAGES), [(0, 4, 1, Some(2), 1), (0, 4, 3, None, 1)]);
    assert_eq!(drawn(&timeline, &[Kind::Stale]), []);
}

#[test]
fn a_registration_that_has_ended_or_is_on_demand_is_never_stale() {
    let mut script = Script::new();
    let timeline =
        script.register(BUFFER, false, 1).register(BUFFER, true, 0).release(BUFFER).timeline(1);
    assert_eq!(drawn(&timeline, &[Kind::Registration]).len(), 2);
    assert_eq!(drawn(&timeline, &[Kind::Stale]), []);
}

#[test]
fn a_story_is_placed_in_its_own_round_and_survives_the_lack_of_room() {
    let mut script = Script::new();
    for _ in 0..200 {
        script.allocate(BUFFER, 3).register(BUFFER, false, 1).send(BUFFER, false).release(BUFFER);
    }
    script.allocate(BUFFER, 2).register(BUFFER, false, 0).release(BUFFER).allocate(BUFFER, 0);
    let timeline = script.send(BUFFER, true).post(BUFFER).timeline(1 << 20);
    let times = [801, 802, 803, 804, 805].map(|it| Some(1000 * it));
    assert_eq!(timeline.step_times, [times]);
    assert_eq!(timeline.shapes.len(), trim::room(1 << 20));
    assert!(times.iter().all(|&time| timeline.shapes.iter().any(|it| Some(it.from) == time)));
    assert_eq!(drawn(&timeline, &[Kind::Stale]), [(0, 4, 803, None, 0)]);
    let counts = timeline.left_out[0].split(' ').filter_map(|word| word.parse::<usize>().ok());
    assert_eq!(counts.sum::<usize>(), script.timeline(1).shapes.len(), "{:?}", timeline.left_out);
}

#[test]
fn the_shapes_stay_few_where_every_release_cuts_every_registration() {
    let (whole, mut script) = (Span::new(BUFFER.start, 1000 * MIB), Script::new());
    (0..100).for_each(|_| _ = script.register(whole, false, 0));
    (0..500).for_each(|it| _ = script.release(Span::new(whole.start + 2 * it * MIB, MIB)));
    let timeline = script.timeline(1);
    assert_eq!(drawn(&timeline, &[Kind::Stale]).len(), 100 * 32);
    assert!(timeline.left_out[0].contains("100 registrations"));
}

#[test]
fn thinning_keeps_the_peak_and_the_end() {
    let points = (0..10_000).map(|time| (time + 50, if time == 4321 { 99 } else { time % 7 }));
    let kept = trim::thin(points.collect(), 50, 100);
    assert!(kept.len() <= 100 && kept.is_sorted_by_key(|it| it.0));
    assert!(kept.contains(&(4321, 99)));
    assert_eq!(kept.last(), Some(&(9999, 9999 % 7)));
}

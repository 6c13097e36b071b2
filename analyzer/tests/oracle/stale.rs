//! Stale registrations, against a model that keeps a generation for every page.

use std::ops::Range;

use pinwatch_trace::{Access, Channel, Pinner, Registration, Route, WorkRequest};
use pinwatch_tracker::{Buffer, Call, Outcome, Owner, Posted, Registered, Releaser};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::process::{Limits, PAGE_SIZES, PAGES, Report, Run, analyze, line, without_links};
use crate::{Truth, check, config};

type Pages = Range<usize>;
/// Open MPI 4.0.1 hears the first, and misses the others.
const ROUTES: [Route; 3] = [Route::Unmap, Route::Overlay, Route::File];
const LINES: usize = 12;

#[derive(Clone, Debug)]
enum Step {
    /// On one of two adapters, which count their keys alike.
    Register(Pages, u64),
    Deregister(Index),
    /// With pages that another thread registers before the release is reported.
    Release(Pages, Route, usize, Option<Pages>),
    /// So many single pages from the first, this far apart, each by a call of its own. Then one more
    /// page, on a line of its own, is released and sent.
    Purge {
        first: usize,
        count: usize,
        stride: usize,
        then: Index,
    },
    /// Through one of the registrations that have these addresses.
    Send(Pages, Index),
}

fn steps(pages: usize, lengths: Range<usize>) -> impl Strategy<Value = Vec<Step>> {
    let some = |lengths: Range<usize>| (0..pages, lengths).prop_map(|(at, count)| at..at + count);
    let step = prop_oneof![
        3 => (some(4..64), 0..2u64).prop_map(|(pages, adapter)| Step::Register(pages, adapter)),
        1 => any::<Index>().prop_map(Step::Deregister),
        3 => (some(1..6), select(&ROUTES[..]), 0..LINES, prop::option::weighted(0.2, some(4..9)))
            .prop_map(|(pages, route, line, meanwhile)| Step::Release(pages, route, line, meanwhile)),
        12 => (some(lengths), any::<Index>()).prop_map(|(pages, which)| Step::Send(pages, which)),
    ];
    prop::collection::vec(step, 0..200)
}

/// Something that has hold of pages, with the generation of each.
struct Held {
    pages: Pages,
    generations: Vec<usize>,
    adapter: u64,
    key: u32,
    /// Whether a cache would have heard of a release under it.
    was_heard: bool,
}

struct Model {
    run: Run,
    /// For each page, the releases that ended its generations: their number, and their line.
    endings: Vec<Vec<(usize, &'static str)>>,
    releases: usize,
    registrations: Vec<Held>,
    keys: [u32; 2],
    /// What a cache would hold, and every buffer that was ever sent.
    cached: Vec<Held>,
    sent: Vec<Held>,
    observed: Truth,
    assumed: Truth,
}

impl Model {
    fn play(limits: Limits, page: u64, steps: &[Step]) -> Self {
        let (releases, registrations, keys, cached, sent, observed, assumed) = Default::default();
        let (run, endings) = (Run::start(limits, page), vec![Vec::new(); PAGES]);
        let mut model =
            Self { run, endings, releases, registrations, keys, cached, sent, observed, assumed };
        if steps.iter().any(|step| matches!(step, Step::Release(_, Route::Unseen, ..))) {
            model.run.kernel.replace(Some(Default::default()));
        }
        steps.iter().cloned().for_each(|step| model.step(step));
        model
    }

    fn step(&mut self, step: Step) {
        self.run.tracker.take_reports(None);
        match step {
            Step::Release(pages, Route::Unseen, ..) => {
                self.release(pages, Route::Unseen, Call::named("unknown"), None)
            }
            Step::Register(pages, adapter) => self.register(pages, adapter),
            Step::Deregister(which) if !self.registrations.is_empty() => {
                let held = self.registrations.remove(which.index(self.registrations.len()));
                self.run.tracker.deregistered(
                    &line("dereg", 0),
                    Pinner::Network,
                    handle(held.adapter, held.key),
                    u64::MAX,
                );
            }
            Step::Deregister(_) => {}
            Step::Release(pages, route, number, meanwhile) => {
                self.release(pages, route, line("release", number), meanwhile)
            }
            Step::Purge { first, count, stride, then } => {
                for page in (first..).step_by(stride).take(count) {
                    self.release(page..page + 1, Route::Overlay, line("purge", 0), None);
                }
                let last = first + then.index(count * stride + 2);
                self.release(last..last + 1, Route::Overlay, line("last", 0), None);
                self.send(last..last + 1, then);
            }
            Step::Send(pages, which) => self.send(pages, which),
        }
    }

    fn hold(&self, pages: Pages) -> Held {
        let generations = self.run.generations.borrow()[pages.clone()].to_vec();
        Held { pages, generations, adapter: 0, key: 0, was_heard: false }
    }

    fn register(&mut self, pages: Pages, adapter: u64) {
        self.keys[adapter as usize] += 1;
        let (key, span) = (self.keys[adapter as usize], self.run.span(&pages));
        let event = Registration {
            pinner: Pinner::Network,
            on_demand: false,
            mpi_call: 0,
            domain: adapter,
            local_key: key,
            remote_key: key,
        };
        let registered =
            Registered { adapter, ..Registered::new(event, handle(adapter, key), Owner::Program) };
        self.run.tracker.registered(&line("reg", 0), span, registered);
        self.registrations.push(Held { adapter, key, ..self.hold(pages) });
    }

    fn release(&mut self, pages: Pages, route: Route, call: Call, meanwhile: Option<Pages>) {
        let (cutoff, span) = (self.run.hints.cutoff(), self.run.span(&pages));
        self.releases += 1;
        for page in pages.clone() {
            self.endings[page].push((self.releases, call.name));
            self.run.generations.borrow_mut()[page] += 1;
        }
        let is_heard = |held: &Held| {
            route == Route::Unmap && held.pages.start < pages.end && pages.start < held.pages.end
        };
        self.cached.retain(|held| !is_heard(held));
        self.sent.iter_mut().for_each(|held| held.was_heard |= is_heard(held));
        // A witness would see the release first, and could not say whose it is.
        if let Some(pages) = meanwhile.filter(|_| self.sent.is_empty()) {
            self.register(pages, 0);
        }
        if route == Route::Unseen {
            let report =
                pinwatch_tracker::Report::Release { span, cutoff, releaser: Releaser::Unknown };
            self.run.kernel.borrow_mut().as_mut().unwrap().push_back(report);
        } else {
            self.run.tracker.released(&call, route, span, cutoff);
        }
    }

    /// The line of the earliest release that took any of `pages` from `held`, if it has them all.
    fn cause(&self, held: &Held, pages: &Pages) -> Option<String> {
        let ending =
            |page: usize| self.endings[page].get(held.generations[page - held.pages.start]);
        let (_, line) = contains(held, pages).then(|| pages.clone().filter_map(ending).min())??;
        Some(format!("stale-registration {line}"))
    }

    fn send(&mut self, pages: Pages, which: Index) {
        let (call, span) = (line("send", 0), self.run.span(&pages));
        let tickets =
            self.run.begin(&call, Buffer::contiguous(Channel::Network, Access::Read, span));
        let usable: Vec<&Held> =
            self.registrations.iter().filter(|it| contains(it, &pages)).collect();
        if let Some(&&Held { adapter, key, .. }) = usable.get(which.index(usable.len().max(1))) {
            self.observed.certain.extend(self.cause(usable[which.index(usable.len())], &pages));
            let request =
                WorkRequest { local_key: key, remote: false, remote_key: 0, remote_address: 0 };
            if self.run.hints.has_stale_keys() {
                self.run
                    .tracker
                    .posted(&line("post", 0), &Posted { adapter, span, request, is_inline: false });
            }
        }
        self.run.tracker.finish_transfers(&call, &tickets, Outcome::default());

        let possible =
            self.sent.iter().filter(|it| !it.was_heard).filter_map(|it| self.cause(it, &pages));
        self.assumed.possible.extend(possible.collect::<Vec<_>>());
        match self.cached.iter().rfind(|it| contains(it, &pages)) {
            Some(hit) => self.assumed.certain.extend(self.cause(hit, &pages)),
            None => {
                self.cached.retain(|it| it.pages.start < pages.start || pages.end < it.pages.end);
                self.cached.push(self.hold(pages.clone()));
            }
        }
        self.sent.push(self.hold(pages));
    }
}

fn handle(adapter: u64, key: u32) -> u64 {
    adapter << 32 | u64::from(key)
}

fn contains(held: &Held, pages: &Pages) -> bool {
    held.pages.start <= pages.start && pages.end <= held.pages.end
}

fn observed(limits: Limits, page: u64, steps: &[Step]) -> (Report, Truth) {
    let model = Model::play(limits, page, steps);
    (analyze(&model.run.finish(), &[], &["release"]), model.observed)
}

/// Which of several earlier buffers a cache would use is its own choice, so any cause will do.
fn assumed(limits: Limits, page: u64, steps: &[Step]) -> (Report, Truth) {
    let Model { run, assumed: Truth { certain, mut possible }, .. } =
        Model::play(limits, page, steps);
    let mut report = analyze(&run.finish(), &["--as", "openmpi-4.0.1"], &["release"]);
    let any =
        |causes: &std::collections::BTreeSet<String>| causes.first().map(|_| "any".to_owned());
    report.causes.extend(any(&report.causes));
    possible.extend(any(&possible));
    (report, Truth { certain: any(&certain).into_iter().collect(), possible })
}

fn without_registrations(mut steps: Vec<Step>) -> Vec<Step> {
    steps.retain(|step| matches!(step, Step::Send(..) | Step::Release(.., None)));
    steps
}

/// Only the kernel monitor hears of these releases.
fn past_the_wrappers(mut steps: Vec<Step>) -> Vec<Step> {
    for step in &mut steps {
        if let Step::Release(_, route @ Route::File, ..) = step {
            *route = Route::Unseen;
        }
    }
    steps
}

fn purges() -> impl Strategy<Value = Vec<Step>> {
    let purge = (0..100usize, 1..300usize, 1..4usize, any::<Index>());
    purge.prop_map(|(first, count, stride, then)| {
        vec![Step::Register(0..1200, 0), Step::Purge { first, count, stride, then }]
    })
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn a_stale_key_is_found_and_no_other(steps in steps(120, 1..9), page in select(&PAGE_SIZES[..])) {
        check(|limits| observed(limits, page, &steps))?;
    }

    #[test]
    fn a_release_that_the_kernel_reports_is_found(
        steps in steps(120, 1..9).prop_map(past_the_wrappers),
        page in select(&PAGE_SIZES[..]),
    ) {
        check(|limits| observed(limits, page, &steps))?;
    }

    #[test]
    fn a_release_is_found_after_any_number_of_others(steps in purges(), page in select(&PAGE_SIZES[..])) {
        check(|limits| observed(limits, page, &steps))?;
    }

    #[test]
    fn a_cache_that_would_go_stale_is_found(
        steps in prop_oneof![steps(12, 4..8), steps(400, 4..12)].prop_map(without_registrations),
        length in any::<Index>(),
        page in select(&PAGE_SIZES[..]),
    ) {
        // A short run has few hazards, so that one which is found does not hide one which is not.
        check(|limits| assumed(limits, page, &steps[..length.index(steps.len() + 1)]))?;
    }

    #[test]
    fn a_trace_without_links_gets_the_same_findings(steps in steps(120, 1..9)) {
        let trace = Model::play(Limits::Real, PAGE_SIZES[0], &steps).run.finish();
        let causes = |trace: &[u8]| analyze(trace, &[], &["release"]).causes;
        prop_assert_eq!(causes(&without_links(&trace)), causes(&trace));
    }

    #[test]
    fn a_release_that_no_wrapper_sees_is_found(
        sends in prop::collection::vec(0..40usize, 0..120),
        released in any::<Index>(),
        page in select(&PAGE_SIZES[..]),
    ) {
        check(|limits| {
            let (mut model, buffer) = (Model::play(limits, page, &[]), |number: usize| 4 * number..4 * number + 4);
            let at = released.index(sends.len() + 1);
            for (step, &number) in sends.iter().enumerate() {
                if step == at {
                    model.run.generations.borrow_mut()[buffer(number)].iter_mut().for_each(|it| *it += 1);
                    buffer(number).for_each(|page| model.endings[page].push((0, "unknown")));
                }
                model.send(buffer(number), released);
            }
            (analyze(&model.run.finish(), &["--as", "ucx"], &["release"]), model.assumed)
        })?;
    }
}

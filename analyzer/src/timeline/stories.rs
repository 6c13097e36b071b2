//! Finds the steps of a finding among the shapes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::report::timeline::{Kind, Label, Shape, Story, StoryStep, Timeline};
use crate::report::{Finding, Step};

/// How many matching shapes are tried as the last step of a story.
const MAX_ENDINGS: usize = 64;

/// The story of `finding`, which came from the process's candidate at position `candidate`.
pub fn story_of_candidate(
    timeline: &Timeline,
    process: usize,
    candidate: usize,
    finding: &Finding,
) -> Story {
    let times = timeline.step_times.get(candidate).into_iter().flatten().copied();
    story(process, finding, times)
}

/// This rank's part in a finding that spans several ranks, if any of it is drawn.
pub fn story_across_ranks(
    timeline: &Timeline,
    process: usize,
    rank: u32,
    finding: &Finding,
) -> Option<Story> {
    let ours = format!("in rank {rank},");
    let is_ours = |step: &Step| !step.label.starts_with("in rank") || step.label.starts_with(&ours);
    let steps: Vec<Step> = finding.events.iter().filter(|it| is_ours(it)).cloned().collect();
    if steps.is_empty() {
        return None;
    }
    let mut found = Finder::new(&timeline.shapes, &timeline.labels).find(&steps).into_iter();
    let time = |step| Some(timeline.shapes[is_ours(step).then(|| found.next())???].from);
    let story = story(process, finding, finding.events.iter().map(time));
    story.steps.iter().any(|step| step.time.is_some()).then_some(story)
}

fn story(process: usize, finding: &Finding, times: impl Iterator<Item = Option<u64>>) -> Story {
    let story_step = |(step, time): (&Step, _)| StoryStep {
        role: step.role,
        api: step.api.clone(),
        label: step.label.clone(),
        place: step.site_text(),
        address: step.address,
        length: step.length,
        time,
    };
    Story {
        process,
        level: finding.level,
        evidence: finding.evidence.clone(),
        missing_link: finding.missing_link.clone(),
        steps: finding.events.iter().zip(times).map(story_step).collect(),
    }
}

/// A step's address, length, call and place, and whether the step is a free.
type StepKey = (u64, u64, String, String, bool);

pub struct Finder<'a> {
    shapes: &'a [Shape],
    labels: &'a [Label],
    /// The positions of the shapes, by their address and then in order. Filled on first use.
    by_address: Vec<usize>,
    known: FxHashMap<StepKey, Rc<[usize]>>,
}

impl<'a> Finder<'a> {
    pub fn new(shapes: &'a [Shape], labels: &'a [Label]) -> Self {
        Self { shapes, labels, by_address: Vec::new(), known: FxHashMap::default() }
    }

    /// A shape for each step. A loop repeats the same calls at the same address, so the story is
    /// followed backwards from a suspect end, each time to the latest shape that fits.
    pub fn find(&mut self, steps: &[Step]) -> Vec<Option<usize>> {
        let fitting: Vec<_> = steps.iter().map(|step| self.fitting(step)).collect();
        let Some((endings, earlier)) = fitting.split_last() else { return Vec::new() };
        let follow = |ending: Option<usize>| {
            let (mut story, mut next) = (vec![ending], ending.unwrap_or(usize::MAX));
            for shapes in earlier.iter().rev() {
                let found = shapes[..shapes.partition_point(|&it| it < next)].last().copied();
                next = found.unwrap_or(next);
                story.push(found);
            }
            story.reverse();
            story
        };
        let endings = endings.iter().copied();
        let suspects = endings.clone().filter(|&it| self.shapes[it].is_suspect).take(MAX_ENDINGS);
        let tried = suspects.chain(endings.take(MAX_ENDINGS)).map(Some).chain([None]);
        let missing = |story: &Vec<Option<usize>>| story.iter().filter(|it| it.is_none()).count();
        tried.map(follow).min_by_key(missing).unwrap_or_default()
    }

    /// The shapes of the step's call and address: those of its size and line, if there are any.
    fn fitting(&mut self, step: &Step) -> Rc<[usize]> {
        let Self { shapes, labels, by_address, known } = self;
        if by_address.is_empty() {
            by_address.extend(0..shapes.len());
            by_address.sort_by_key(|&it| shapes[it].start);
        }
        // One call may both free a block and release its pages.
        let is_free = step.label.contains(" freed ");
        let key = (step.address.0, step.length, step.call.clone(), step.site_text(), is_free);
        let search = |(address, length, call, place, is_free): &StepKey| {
            let label = |it: usize| &labels[shapes[it].label as usize];
            let is_call = |&it: &usize| {
                let is_derived = matches!(label(it).kind, Kind::Stale | Kind::ImpliedPages);
                label(it).call == *call && !is_derived && !shapes[it].is_remainder
            };
            let first = by_address.partition_point(|&it| shapes[it].start < *address);
            let here = by_address[first..].iter().take_while(|&&it| shapes[it].start == *address);
            let here: Vec<usize> = here.copied().filter(is_call).collect();
            let fit = |it: usize| {
                let (Label { place: its_place, kind, .. }, span) = (label(it), shapes[it].span());
                (its_place == place, span.len() == *length, *is_free || *kind != Kind::Free)
            };
            let best = here.iter().map(|&it| fit(it)).max();
            here.into_iter().filter(|&it| Some(fit(it)) == best).collect()
        };
        known.entry(key).or_insert_with_key(search).clone()
    }
}

//! What a picture of a run needs: each process's shapes on the plane of time and address, and
//! where on it the steps of each finding lie.

mod clock;
mod generations;
mod holds;
mod shape;
mod showing;
mod sketch;
mod stories;
#[cfg(test)]
mod tests;
mod trim;

use pinwatch_trace::Gauge;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::shape::{Kind, Label, OPEN, Shape};
pub use self::showing::{Listed, listed, make_printable};
pub use self::stories::{Beat, Story, place};
use crate::finding::Finding;
use crate::memory;
use crate::rules::{Candidate, Context};
use crate::words::counted;

/// What no picture has.
pub const NEVER_DRAWN: &str = "finished MPI transfers of up to 4 KiB, which are always copied; \
    memory that was never transferred, registered or allocated by a GPU driver or MPI; and releases \
    of pages that nothing held";
const NOT_KEPT: &str = "everything, since `analyze --parts` was run without --pictures";

#[derive(Clone, Debug, Default)]
pub struct Timelines {
    /// One for each of the report's processes.
    pub processes: Vec<Option<Timeline>>,
    stories: FxHashMap<String, Vec<Story>>,
}

/// Its times are in nanoseconds since `started`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timeline {
    /// In nanoseconds since the Unix epoch.
    pub started: u64,
    /// The time of the last thing that the process did.
    pub end: u64,
    pub labels: Vec<Label>,
    /// In the order of their records.
    pub shapes: Vec<Shape>,
    /// The bytes pinned from each time on.
    pub pinned: Vec<(u64, u64)>,
    /// What the process did and the picture lacks, a sentence each.
    left_out: Vec<String>,
    /// For each of the summary's candidates, when each of its steps happened.
    step_times: Vec<Vec<Option<u64>>>,
}

impl Timeline {
    /// It takes a share of the room that the pictures of `traces` processes have together.
    pub fn of(context: &Context, candidates: &[Candidate], traces: usize) -> Self {
        let trace = context.trace;
        let room = trim::room(traces);
        let (clock, started) = (clock::Clock::of(trace), trace.identity.started);
        let (mut shapes, mut labels, given_up) = sketch::draw(context, &clock);

        let mut finder = stories::Finder::new(&shapes, &labels);
        let steps: Vec<_> = candidates.iter().map(|it| finder.find(&it.finding.events)).collect();
        let time = |step: &Option<usize>| step.map(|shape| shapes[shape].from);
        let step_times = steps.iter().map(|story| story.iter().map(time).collect()).collect();

        let pinned = memory::pinned::over_time(trace);
        let pinned = trim::thin(pinned, started, room / 2);
        let last_times = shapes.iter().map(|it| if it.to == OPEN { it.from } else { it.to });
        let end = last_times.chain(pinned.last().map(|it| it.0)).fold(clock.end(), u64::max);

        let steps: Vec<usize> = steps.into_iter().flatten().flatten().collect();
        let mut left_out = trim::shapes(&mut shapes, &mut labels, &steps, room);
        left_out.extend(given_up);
        let evicted = trace.gauge(Gauge::Evicted);
        left_out.extend((evicted > 0).then(|| {
            let events = counted(evicted, "earlier event");
            format!("{events}, all harmless, that the trace gave up for room (PINWATCH_MAX_MIB)")
        }));
        Self { started, end, labels, shapes, pinned, left_out, step_times }
    }
}

impl Timelines {
    /// `process` is a position among the report's.
    pub fn of(&self, process: usize) -> Option<&Timeline> {
        self.processes.get(process)?.as_ref()
    }

    pub fn left_out(&self, process: usize) -> Vec<String> {
        self.of(process).map_or(vec![NOT_KEPT.into()], |timeline| timeline.left_out.clone())
    }

    /// One for each process in which the finding can be drawn, the best proven first.
    pub fn stories(&self, finding: &Finding) -> &[Story] {
        self.stories.get(&key(finding)).map_or(&[], Vec::as_slice)
    }

    /// `finding` has absorbed all of its occurrences.
    pub fn tell(&mut self, finding: &Finding, mut stories: Vec<Story>) {
        stories.sort_by_key(|story| (story.process, std::cmp::Reverse(story.level)));
        stories.dedup_by_key(|story| story.process);
        stories.sort_by_key(|story| std::cmp::Reverse(story.level));
        if !stories.is_empty() {
            self.stories.insert(key(finding), stories);
        }
    }
}

/// Stays the same when a gate moves the finding to another list or level.
fn key(finding: &Finding) -> String {
    let steps = finding.events.iter().map(|step| format!("\n{} {}", step.identity(), step.label));
    format!("{} {} {:?}{}", finding.job, finding.rule, finding.ranks, steps.collect::<String>())
}

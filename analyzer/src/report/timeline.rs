//! What a picture of a run shows: each process's shapes, and where the steps of each finding lie.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use super::shape::{Kind, Label, OPEN, Shape};
use super::{Address, Finding, Level, Role};

/// What every picture leaves out.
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
    pub left_out: Vec<String>,
    /// For each of the process's candidate findings, when each of its steps happened.
    pub step_times: Vec<Vec<Option<u64>>>,
}

/// One process's own occurrence of a finding.
#[derive(Clone, Debug, Serialize)]
pub struct Story {
    /// A position among the report's processes.
    pub process: usize,
    pub level: Level,
    pub evidence: String,
    pub missing_link: Option<String>,
    pub steps: Vec<StoryStep>,
}

/// A step without its stack, which every rank would repeat.
#[derive(Clone, Debug, Serialize)]
pub struct StoryStep {
    pub role: Role,
    pub api: String,
    pub label: String,
    pub place: String,
    pub address: Address,
    pub length: u64,
    /// `None` if it has no shape in this process.
    pub time: Option<u64>,
}

impl Timelines {
    /// `process` is a position among the report's.
    pub fn of(&self, process: usize) -> Option<&Timeline> {
        self.processes.get(process)?.as_ref()
    }

    pub fn left_out(&self, process: usize) -> Vec<String> {
        self.of(process).map_or(vec![NOT_KEPT.into()], |timeline| timeline.left_out.clone())
    }

    /// A story for each process in which the finding can be drawn, the highest level first.
    pub fn stories(&self, finding: &Finding) -> &[Story] {
        self.stories.get(&key(finding)).map_or(&[], Vec::as_slice)
    }

    /// Call this after `finding` has absorbed all its occurrences, since its key depends on them.
    pub fn set_stories(&mut self, finding: &Finding, mut stories: Vec<Story>) {
        stories.sort_by_key(|story| (story.process, std::cmp::Reverse(story.level)));
        stories.dedup_by_key(|story| story.process);
        stories.sort_by_key(|story| std::cmp::Reverse(story.level));
        if !stories.is_empty() {
            self.stories.insert(key(finding), stories);
        }
    }
}

/// Identifies a finding, also after the gate has moved it to another list.
fn key(finding: &Finding) -> String {
    let steps = finding.events.iter().map(|step| format!("\n{} {}", step.identity(), step.label));
    format!("{} {} {:?}{}", finding.job, finding.rule, finding.ranks, steps.collect::<String>())
}

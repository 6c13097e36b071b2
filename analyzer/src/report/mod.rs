//! The result of an analysis as plain data, and the helpers that word it.

mod finding;
mod gate;
pub mod json;
mod location;
pub mod post_mortem;
mod process;
mod repository;
mod shape;
pub mod timeline;
pub mod words;

use serde::Serialize;

pub use self::finding::{Address, BaselineState, Finding, Level, Role, Step, by_cause};
pub use self::gate::{BaselineEntry, CauseSite, GateOutcome, Suppressed, Suppression};
pub use self::location::{Location, file_name};
use self::post_mortem::PostMortem;
pub use self::process::{
    AccessWatch, CacheState, Check, LeavePinned, Process, RepairGroup, Repairs, Watch,
};
pub use self::repository::Repository;
use self::timeline::Timelines;
use self::words::counted;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub schema: u32,
    pub complete: bool,
    /// Each reason why the trace may lack a finding.
    pub incomplete: Vec<String>,
    pub notes: Vec<String>,
    /// The stack that `--as` named.
    pub judged_as: Option<String>,
    pub job_failure: Option<String>,
    /// Whether `run` has just seen its command fail. That status hides all others.
    #[serde(skip)]
    pub has_failed_now: bool,
    pub post_mortems: Vec<PostMortem>,
    pub processes: Vec<Process>,
    pub findings: Vec<Finding>,
    /// The findings that a suppression took out of `findings`.
    pub suppressed: Vec<Suppressed>,
    pub gate: GateOutcome,
    /// Empty unless a format that draws the run was asked for.
    #[serde(skip)]
    pub timelines: Timelines,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Passed = 0,
    Findings = 1,
    Unusable = 2,
    Incomplete = 3,
    JobFailed = 4,
}

impl Report {
    /// The report on a job of which there is no trace.
    pub fn of_nothing(reason: String) -> Self {
        Self { schema: SCHEMA, incomplete: vec![reason], ..Self::default() }
    }

    /// A caveat if some processes stopped early, which need not leave a gap in their traces.
    pub fn unfinished(&self) -> Option<String> {
        let count = self.processes.iter().filter(|process| !process.finished).count() as u64;
        (count > 0).then(|| {
            format!(
                "{} did not reach the end, so later code was not run",
                counted(count, "process")
            )
        })
    }

    /// Valid only after the gate has set each finding's `fails_gate`.
    pub fn status(&self) -> Status {
        if self.has_failed_now {
            Status::JobFailed
        } else if self.findings.iter().any(|finding| finding.fails_gate) {
            Status::Findings
        } else if !self.complete {
            Status::Incomplete
        } else if self.job_failure.is_some() {
            Status::JobFailed
        } else {
            Status::Passed
        }
    }
}

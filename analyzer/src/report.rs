//! The result of an analysis.

use serde::{Deserialize, Serialize};

use crate::finding::{Finding, Step};
use crate::gate::{Outcome, Suppressed};
use crate::guard::Repairs;
use crate::timeline::Timelines;

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub schema: u32,
    pub complete: bool,
    /// Each reason why the trace cannot vouch for the whole run.
    pub incomplete: Vec<String>,
    pub notes: Vec<String>,
    /// The stack that `--as` named.
    pub judged_as: Option<String>,
    /// How the job failed, where `run` saw that.
    pub job_failure: Option<String>,
    pub processes: Vec<Process>,
    pub findings: Vec<Finding>,
    /// Those that the configuration took out of `findings`.
    pub suppressed: Vec<Suppressed>,
    pub gate: Outcome,
    /// Empty unless a format that draws the run was asked for.
    #[serde(skip)]
    pub timelines: Timelines,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub job: String,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    pub program: String,
    /// The pid of the traced process that forked this one, whose rank it is listed under.
    pub forked_from: Option<u32>,
    pub mpi: Option<String>,
    pub transport: Option<String>,
    pub cache: CacheState,
    pub leave_pinned: Option<LeavePinned>,
    /// Whether it finalized MPI or, if it used none, exited.
    pub finished: bool,
    /// If it did not: its latest recorded calls, oldest first, and the transfers that were open.
    pub last_calls: Vec<Step>,
    pub in_flight: Vec<Step>,
    pub blind_spots: Vec<String>,
    /// The most host memory that was pinned at once, by a GPU driver or for a network.
    pub peak_pinned_bytes: u64,
    /// What `--guard` did, if it was on.
    pub guard: Option<Repairs>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CacheState {
    /// Nothing was registered with a network.
    #[default]
    None,
    Off,
    On,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeavePinned {
    pub value: i32,
    pub source: String,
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

    /// Of a report that has been through the gate.
    pub fn status(&self) -> Status {
        if self.job_failure.is_some() {
            Status::JobFailed
        } else if self.findings.iter().any(|finding| finding.fails_gate) {
            Status::Findings
        } else if self.complete {
            Status::Passed
        } else {
            Status::Incomplete
        }
    }
}

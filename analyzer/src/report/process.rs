//! What a report says about one traced process.

use serde::{Deserialize, Serialize};

use super::Step;
use super::post_mortem::{CurrentCall, Death};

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
    /// Whether it is known to be alive still, which takes an analysis on its own host.
    pub running: bool,
    pub death: Option<Death>,
    pub current_calls: Vec<CurrentCall>,
    /// For a process that did not finish: its latest recorded calls, oldest first, and the
    /// transfers that were open.
    pub last_calls: Vec<Step>,
    pub in_flight: Vec<Step>,
    pub blind_spots: Vec<String>,
    pub watch: Option<Watch>,
    /// What `--watch-access` could see, if it was on.
    pub access_watch: Option<AccessWatch>,
    /// The options that were off, and would have checked this process's pending buffers further.
    #[serde(default)]
    pub unused_checks: Vec<Check>,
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

/// How many buffers each means watched for releases that bypass libc.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watch {
    pub monitored: u64,
    pub by_cuda_calls: u64,
    pub sampled: u64,
    pub unwatched: u64,
    /// The buffer of a message up to this size is not counted, and judged only under a registration.
    pub above_bytes: u64,
    /// Why the kernel monitor did not run, or did not run to the end.
    pub monitor_off: Option<String>,
}

/// How many pending buffers were watched for which of the program's accesses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AccessWatch {
    pub loads: u64,
    pub loads_in_part: u64,
    pub stores_only: u64,
    pub one_word: u64,
    pub unwatched: u64,
    /// Those for which the library got a private copy, and so did not register them.
    pub copied: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    WatchAccess,
    Verify,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeavePinned {
    pub value: i32,
    pub source: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repairs {
    pub repaired: Vec<RepairGroup>,
    pub not_repaired: Vec<RepairGroup>,
    /// Why some releases may have gone past the guard unseen.
    pub limits: Vec<String>,
}

/// All the releases from one line that the guard treated alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepairGroup {
    pub remedy: String,
    pub message: String,
    /// How many registrations.
    pub count: u64,
    pub release: Step,
}

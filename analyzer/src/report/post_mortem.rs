//! What a report says about a job that crashed, hangs or was killed.

use serde::{Deserialize, Serialize};

use super::Step;

/// What began the end of a process that did not end well.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Death {
    /// Such as `SIGSEGV`.
    pub signal: Option<String>,
    /// What was given to `MPI_Abort` or `exit`.
    pub status: Option<i32>,
    /// Such as "died of SIGSEGV".
    pub message: String,
    /// Nanoseconds since the Unix epoch, by its host's clock.
    pub time: u64,
    pub step: Step,
    /// What the kernel says about the fault, and what its address was.
    pub fault: Option<String>,
    /// The calls that allocated and released that memory.
    pub memory: Vec<Step>,
}

/// A blocking MPI call that had not returned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CurrentCall {
    pub thread: u32,
    pub step: Step,
    /// How long it has been in there, if the process still runs.
    pub seconds: Option<u64>,
    pub operations: Vec<Operation>,
    /// How many more it waits for than are listed.
    pub omitted: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub part: Part,
    /// The call that began it.
    pub step: Step,
    /// A rank within the communicator. `None` stands for any, here and in the tag.
    pub peer: Option<u32>,
    /// The same peer in `MPI_COMM_WORLD`, where that is known.
    pub world_peer: Option<u32>,
    pub tag: Option<u32>,
    pub communicator: String,
    /// Identifies the communicator's processes; see [`Membership`].
    pub group: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Send,
    Receive,
    Collective,
    Other,
}

/// The group of `MPI_COMM_WORLD`.
pub const WORLD: &str = "world";

impl Operation {
    pub fn is_on_world(&self) -> bool {
        self.group.as_deref() == Some(WORLD)
    }
}

/// A group that a process belongs to, and its rank in there.
pub type Membership = (String, u32);

/// For one job.
#[derive(Clone, Debug, Serialize)]
pub struct PostMortem {
    pub job: String,
    /// Whether `record` has seen its command end.
    pub has_ended: bool,
    /// The position among the report's processes of the one that died first.
    pub first_death: Option<usize>,
    pub rows: Vec<Row>,
    /// Who holds the others up.
    pub conclusion: Option<String>,
}

/// The ranks that are in one state, at one line.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub ranks: Vec<u32>,
    pub state: String,
    pub details: Vec<String>,
    pub waits_for: Vec<u32>,
}

pub fn call_and_site(step: &Step) -> String {
    step.site.as_ref().map_or(step.api.clone(), |site| format!("{} in {site}", step.api))
}

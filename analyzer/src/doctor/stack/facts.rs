//! What was found of a stack. Profiles store these types, so no name in them may change.

use serde::{Deserialize, Serialize};

use super::routes::CONTROL;
use crate::libraries::Family;
use crate::report::LeavePinned;

#[derive(Debug, Serialize, Deserialize)]
pub struct Stack {
    pub measured_at: String,
    /// Only the launcher's name, since its arguments may hold secrets.
    pub launcher: String,
    pub job: Job,
    /// `None` if the ranks could not be traced.
    pub network: Option<Network>,
    pub as_configured: Trial,
    /// The same test with the cache turned off, if it was on.
    pub with_cache_off: Option<Trial>,
    /// The same test with the cache turned on, if it was off and that is possible.
    pub with_cache_on: Option<Trial>,
    /// `None` unless the library says that it takes device memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_reuse: Option<DeviceReuse>,
    pub notes: Vec<String>,
}

/// Sends from a device buffer that was freed and allocated again.
#[derive(Debug, Serialize, Deserialize)]
pub struct DeviceReuse {
    pub outcome: Outcome,
    /// Why it was not tested.
    pub reason: Option<String>,
    /// If it did harm: the setting that should cure that, and the outcome with it.
    pub cure: Option<(String, Outcome)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub mpi: String,
    pub library: String,
    pub ranks: u32,
    /// The hosts of the two ranks that exchanged data.
    pub hosts: Vec<String>,
    /// The lowest limit among all ranks; `None` if none has one.
    pub memlock_bytes: Option<u64>,
    /// The RDMA adapters of the first host, used or not.
    pub adapters: Vec<String>,
    #[serde(default)]
    pub is_cuda_aware: bool,
}

/// What the tracer saw while a buffer was sent and received.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Network {
    pub transport: String,
    pub buffer_registered: bool,
    /// An adapter was seen to be given the buffer. mlx5 hides that.
    pub work_request_seen: bool,
    /// Whether the network is Slingshot, whose registrations cannot be seen.
    pub slingshot: bool,
    pub caches: Vec<SeenCache>,
    pub leave_pinned: Option<LeavePinned>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeenCache {
    pub family: Family,
    pub version: String,
    pub on: bool,
    /// Whether a registration showed that, and not just the settings.
    pub observed: bool,
    /// The cache's variables that the ranks had, as `NAME=VALUE`.
    pub settings: Vec<String>,
    pub off_settings: Vec<String>,
    /// What would override `off_settings`.
    pub obstacles: Vec<String>,
}

/// Untraced transfers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    /// What was set in the ranks, as `NAME=VALUE`.
    pub settings: Vec<String>,
    pub bytes_per_second: Option<u64>,
    pub routes: Vec<RouteResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteResult {
    pub route: String,
    pub send: Outcome,
    pub recv: Outcome,
    /// A reference to an old page showed that the address came back with other pages.
    pub new_pages: bool,
    /// Why a direction was not tested.
    pub reason: Option<String>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Untested,
    Hung,
    Crashed,
    Corrupt,
}

impl Outcome {
    pub fn is_harm(self) -> bool {
        self > Self::Untested
    }
}

impl RouteResult {
    pub fn worst(&self) -> Outcome {
        self.send.max(self.recv)
    }
}

impl Trial {
    pub fn outcome(&self, route: &str) -> Outcome {
        let results = self.routes.iter().filter(|result| result.route == route);
        results.map(RouteResult::worst).max().unwrap_or(Outcome::Untested)
    }

    /// The results of the routes that release something.
    pub fn releases(&self) -> impl Iterator<Item = &RouteResult> {
        self.routes.iter().filter(|result| result.route != CONTROL)
    }

    pub fn routes_where(&self, is_wanted: impl Fn(Outcome) -> bool) -> Vec<&str> {
        self.releases().filter(|it| is_wanted(it.worst())).map(|it| it.route.as_str()).collect()
    }
}

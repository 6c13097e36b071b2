//! The facts that say whose trace this is.

use pinwatch_trace::facts;
use pinwatch_trace::job::{self, Launch};

use super::Tracker;
use crate::os::sys;

/// The settings of MPI libraries, their network layers and CUDA. Nothing else is recorded.
const SETTING_PREFIXES: [&str; 12] = [
    "OMPI_MCA_",
    "MPIR_CVAR_",
    "MPICH_",
    "MV2_",
    "MVP_",
    "I_MPI_",
    "UCX_",
    "FI_",
    "PSM3_",
    "NCCL_",
    "CUDA_",
    "RDMAV_",
];
/// Launchers pass keys, addresses, command lines and other variables under those prefixes too.
const PRIVATE_WORDS: [&str; 13] = [
    "orte_",
    "prte_",
    "ess_",
    "initial_wdir",
    "env_list",
    "hydra",
    "key",
    "token",
    "secret",
    "passw",
    "auth",
    "uri",
    "_id",
];

pub fn describe_process(tracker: &mut Tracker, host: &str, forked_from: Option<u32>) {
    let launch = Launch::of_this_process();
    let alone = || job::digest(&format!("{host} {} {}", std::process::id(), sys::now()));
    let job = launch.as_ref().map_or_else(alone, |launch| launch.job.clone());
    tracker.fact(facts::JOB, &job);
    tracker.fact(facts::HOST, host);
    let (rank, size) = launch.map_or((None, None), |launch| (launch.rank, launch.size));
    for (key, number) in [
        (facts::LAUNCHER_RANK, rank),
        (facts::LAUNCHER_SIZE, size),
        (facts::LAUNCHER_LOCAL_SIZE, job::local_size()),
        (facts::FORKED_FROM, forked_from),
    ] {
        number.inspect(|number| tracker.fact(key, &number.to_string()));
    }
    if let Ok(program) = std::env::current_exe() {
        tracker.fact(facts::PROGRAM, &program.to_string_lossy());
    }
    for (name, value) in std::env::vars_os() {
        if let Some(name) = name.to_str().filter(|name| is_setting(name)) {
            tracker.fact(&[facts::ENVIRONMENT, name].concat(), &value.to_string_lossy());
        }
    }
}

fn is_setting(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    SETTING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        && !PRIVATE_WORDS.iter().any(|word| lower.contains(word))
}

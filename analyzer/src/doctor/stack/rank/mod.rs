//! What this program does when a launcher starts it as a rank.

mod cuda;
mod library;
mod mpi;
mod observing;
mod pair;
mod probe;
mod recycling;
mod witness;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::protocol::{Message, Plan};
use crate::launch;
use crate::report::Status;

const PRELOAD: &str = "LD_PRELOAD";
const TRACE_DIRECTORY: &str = "PINWATCH_DIR";

pub fn run(plan: &str) -> Result<Status> {
    let outcome = Plan::decode(plan).and_then(|plan| match &plan.library {
        Some(library) if plan.is_loaded => take_part(&plan, library),
        _ => start_again(plan),
    });
    match outcome {
        Ok(()) => Ok(Status::Passed),
        Err(error) => Message::Failed(format!("{error:#}")).say().map(|()| Status::Unusable),
    }
}

/// Some libraries hook releases by exporting `munmap` and `malloc`, and others patch whichever
/// function comes after them. So MPI must come before libc, as it does in a linked program.
fn start_again(plan: Plan) -> Result<()> {
    let library = library::choose(plan.library.as_deref())?;
    ensure!(
        launch::library::can_be_preloaded(&library),
        "{} has a space, colon or dollar sign, which {PRELOAD} cannot hold; give --mpi-library a \
         link to it",
        library.display()
    );
    let mut command = Command::new(env::current_exe()?);
    // pinwatch's settings are removed, since the guard would repair what is to be measured.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"PINWATCH_")) {
        command.env_remove(name);
    }
    command.envs(plan.settings.iter().filter_map(|setting| setting.split_once('=')));

    let mut preloads = [others_preloads(&library), vec![library.clone().into()]].concat();
    let traces =
        plan.is_traced().then(|| tempfile::Builder::new().prefix("pinwatch-doctor-").tempdir());
    let traces = traces.transpose().context("cannot make a temporary directory")?;
    if let Some(traces) = &traces {
        preloads.insert(0, launch::library::unpack(Some(traces.path()))?.into());
        command.env(TRACE_DIRECTORY, traces.path());
    }
    let plan = Plan { library: Some(library), is_loaded: true, ..plan };
    command.args(["doctor", "--as-rank", &plan.encode()?]);
    Err(command.env(PRELOAD, preloads.join(OsStr::new(":"))).exec().into())
}

/// What the site or the user preloads is part of the stack.
fn others_preloads(library: &Path) -> Vec<OsString> {
    let list = env::var_os(PRELOAD).unwrap_or_default();
    let all = list.as_bytes().split(|byte| b": ".contains(byte));
    let is_ours =
        |path: &[u8]| path.ends_with(b"libpinwatch.so") || path == library.as_os_str().as_bytes();
    all.filter(|path| !path.is_empty() && !is_ours(path))
        .map(|it| OsString::from_vec(it.into()))
        .collect()
}

fn take_part(plan: &Plan, library: &Path) -> Result<()> {
    // SAFETY: no other thread runs yet. A daemon that MPI starts must not inherit the library.
    unsafe { env::set_var(PRELOAD, others_preloads(library).join(OsStr::new(":"))) };
    let traces = env::var_os(TRACE_DIRECTORY).filter(|_| plan.is_traced());
    let mpi = probe::run(plan, library, traces.as_deref().map(Path::new));
    // Before MPI ends, where some stacks crash.
    traces.inspect(|traces| _ = fs::remove_dir_all(traces));
    mpi?.finalize();
    Ok(())
}

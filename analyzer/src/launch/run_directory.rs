//! Gives each run a directory of its own, so that none overwrites or joins an earlier one.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use anyhow::{Context, Result};
use pinwatch_trace::DEFAULT_DIRECTORY;
use pinwatch_trace::job::Launch;

use super::environment::is_launcher;
use crate::input::runs::{MARKER, started_at};

pub fn create(asked: Option<&Path>, program: &OsStr) -> Result<PathBuf> {
    let parent = match (asked, inherited()) {
        (Some(asked), _) => asked.to_owned(),
        (None, Some(outer_run)) if started_at(&outer_run).is_some() => return Ok(outer_run),
        (None, inherited) => inherited.unwrap_or(DEFAULT_DIRECTORY.into()),
    };
    create_in(&parent, program)
        .with_context(|| format!("cannot write a trace in {}", parent.display()))
}

fn inherited() -> Option<PathBuf> {
    env::var_os("PINWATCH_DIR").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Whether [`create`] gives a directory that no other rank and no outer run shares.
pub fn is_own(asked: Option<&Path>, program: &OsStr) -> bool {
    let is_nested = asked.is_none() && inherited().is_some_and(|it| started_at(&it).is_some());
    !is_nested && job_of_this_rank(program).is_none()
}

/// A new directory under `parent`, which is the same one for all the tasks of a launcher.
pub fn shared_directory(parent: &Path) -> Result<PathBuf> {
    create_in(parent, OsStr::new("pinwatch"))
        .with_context(|| format!("cannot write in {}", parent.display()))
}

fn create_in(parent: &Path, program: &OsStr) -> io::Result<PathBuf> {
    let parent = std::path::absolute(parent)?;
    let private = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    private(&parent)?;
    let run = match job_of_this_rank(program) {
        Some(job) => parent.join(format!("run-{job}")),
        None => tempfile::Builder::new()
            .prefix(&jiff::Timestamp::now().strftime("run-%Y%m%d-%H%M%S-").to_string())
            .rand_bytes(4)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&parent)?
            .keep(),
    };
    private(&run)?;
    let marker = File::create(run.join(MARKER))?;
    marker.set_permissions(fs::Permissions::from_mode(0o600))?;
    // The file system's own clock is too coarse to order quick runs.
    let _ = marker.set_modified(SystemTime::now());
    Ok(run)
}

/// As a per-rank wrapper, all ranks must arrive at one directory without a message.
fn job_of_this_rank(program: &OsStr) -> Option<String> {
    Launch::of_this_process()
        .filter(|launch| launch.size != Some(1) && !is_launcher(program))
        .map(|launch| launch.job)
}

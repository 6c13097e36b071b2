//! Starts a job under the library.

mod environment;
mod forwarder;
mod group_listener;
pub mod library;
mod open_mpi;
mod outcome;
mod run_directory;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGXFSZ};

pub use self::environment::is_launcher;
use self::forwarder::Forwarder;
pub use self::outcome::{Outcome, signal_name};
pub use self::run_directory::shared_directory;

pub struct Job {
    command: Command,
    /// Where its traces go, or why it runs untraced.
    pub run: Result<PathBuf, String>,
    /// Whether the command is all of that run, and not one rank or one step of it.
    pub is_whole_run: bool,
}

impl Job {
    /// A job that cannot be traced still runs. `options` are the library's variables.
    pub fn prepare(words: &[OsString], directory: Option<&Path>, options: &[(&str, &str)]) -> Self {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        let run = run_directory::create(directory, &words[0]).and_then(|run| {
            command = environment::preloaded(words, &library::unpack(Some(&run))?, &run, options);
            Ok(run)
        });
        let run = run.map_err(|error| format!("{error:#}"));
        if let Err(problem) = &run {
            tracing::warn!("{problem}. The job runs untraced.");
        }
        let is_whole_run = run.is_ok() && run_directory::is_own(directory, &words[0]);
        Self { command, run, is_whole_run }
    }

    /// Becomes the job, so that its status and its signals are the job's own.
    pub fn exec(mut self) -> anyhow::Error {
        anyhow::Error::new(self.command.exec()).context(self.cannot_start())
    }

    /// Survives the signals that end the job, so that a killed job still gets its report.
    pub fn wait(&mut self) -> Result<Outcome> {
        // SAFETY: these system calls take no pointers, so they may also run between fork and exec.
        unsafe {
            // A parent that ignores SIGCHLD gets no status. The job inherits what pinwatch did.
            let inherited = libc::signal(SIGCHLD, libc::SIG_DFL);
            self.command.pre_exec(move || {
                libc::signal(SIGCHLD, inherited);
                // Whoever kills pinwatch means the job.
                libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL);
                Ok(())
            })
        };
        let mut child = self.command.spawn().with_context(|| self.cannot_start())?;
        // SAFETY: takes no pointers. Under `ulimit -f`, writing the status must not end pinwatch.
        unsafe { libc::signal(SIGXFSZ, libc::SIG_IGN) };
        // This comes after the spawn, so that the job inherits ignored signals.
        let forwarder = Forwarder::start(child.id() as libc::pid_t).inspect_err(|error| {
            tracing::warn!("signals will not be passed on to the job: {error}")
        });
        let outcome = Outcome::new(child.wait()?, forwarder.ok().and_then(Forwarder::end));
        for signal in [SIGINT, SIGQUIT, SIGTERM] {
            // SAFETY: restores the default action, so that the analysis can be interrupted.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        if let Ok(run) = &self.run
            && self.is_whole_run
            && let Err(error) = outcome.write(run)
        {
            tracing::debug!("cannot keep the job's status in {}: {error}", run.display());
        }
        Ok(outcome)
    }

    fn cannot_start(&self) -> String {
        format!("cannot start {}", self.command.get_program().display())
    }
}

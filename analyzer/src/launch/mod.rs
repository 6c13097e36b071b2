//! Starts a job under the library.

mod environment;
mod group_listener;
pub mod library;
mod open_mpi;
mod run_directory;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;

pub use self::environment::is_launcher;
use self::group_listener::GroupListener;
pub use self::run_directory::shared_directory;

const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

pub struct Job {
    command: Command,
    /// Where its traces go, or why it runs untraced.
    pub run: Result<PathBuf, String>,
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
        Self { command, run }
    }

    /// Becomes the job, so that its status and its signals are the job's own.
    pub fn exec(mut self) -> anyhow::Error {
        anyhow::Error::new(self.command.exec()).context(self.cannot_start())
    }

    /// Survives the signals that end the job, so that a killed job still gets its report.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let mut child = self.command.spawn().with_context(|| self.cannot_start())?;
        // The handlers are installed after the spawn, so that the job inherits ignored signals.
        let mut signals = SignalsInfo::<WithOrigin>::new(FORWARDED)?;
        let (handle, pid) = (signals.handle(), child.id() as libc::pid_t);
        let mut group = GroupListener::start(&FORWARDED)?;
        let forwarder = std::thread::spawn(move || {
            // What the terminal sends has reached the job already.
            for origin in signals.forever() {
                let has_arrived = group.has_reached(pid, origin.signal);
                if matches!(origin.cause, Cause::Sent(_)) && !has_arrived {
                    // SAFETY: takes no pointers.
                    unsafe { libc::kill(pid, origin.signal) };
                }
            }
        });
        let status = child.wait();
        handle.close();
        let _ = forwarder.join();
        for signal in [SIGINT, SIGQUIT, SIGTERM] {
            // SAFETY: restores the default action, so that the analysis can be interrupted.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(status?)
    }

    fn cannot_start(&self) -> String {
        format!("cannot start {}", self.command.get_program().display())
    }
}

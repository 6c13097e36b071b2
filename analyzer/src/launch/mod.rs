//! Starts a job under the library.

mod environment;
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
use signal_hook::consts::signal::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;

pub use self::environment::is_launcher;
use self::group_listener::GroupListener;
pub use self::outcome::{Outcome, signal_name};
pub use self::run_directory::shared_directory;

const FORWARDED: [i32; 11] = [
    SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU, SIGTSTP, SIGCONT,
];
const INTERRUPTING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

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
        // SAFETY: the closure makes one system call. With it, a kill of pinwatch ends the job too.
        unsafe {
            self.command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL);
                Ok(())
            })
        };
        let mut child = self.command.spawn().with_context(|| self.cannot_start())?;
        // The handlers are installed after the spawn, so that the job inherits ignored signals.
        let mut signals = SignalsInfo::<WithOrigin>::new(FORWARDED)?;
        // SAFETY: takes no pointers. Under `ulimit -f`, writing the status must not end pinwatch.
        unsafe { libc::signal(SIGXFSZ, libc::SIG_IGN) };
        let (handle, pid) = (signals.handle(), child.id() as libc::pid_t);
        let mut group = GroupListener::start(&FORWARDED)?;
        let forwarder = std::thread::spawn(move || {
            let mut interrupted_by = None;
            // What the terminal sends has reached the job already.
            for origin in signals.forever() {
                let has_arrived = group.has_reached(pid, origin.signal);
                if matches!(origin.cause, Cause::Sent(_)) && !has_arrived {
                    // SAFETY: takes no pointers.
                    unsafe { libc::kill(pid, origin.signal) };
                }
                if origin.signal == SIGTSTP {
                    let _ = signal_hook::low_level::emulate_default_handler(SIGTSTP);
                }
                interrupted_by =
                    Some(origin.signal).filter(|it| INTERRUPTING.contains(it)).or(interrupted_by);
            }
            interrupted_by
        });
        let status = child.wait();
        handle.close();
        let outcome = Outcome::new(status?, forwarder.join().ok().flatten());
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

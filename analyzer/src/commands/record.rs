//! `pinwatch record` and `pinwatch run`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use anyhow::Result;

use super::judging::Judging;
use super::reporting::{Reporting, Stream};
use crate::analysis;
use crate::input::Selection;
use crate::launch::Job;
use crate::report::{Report, Status};

#[derive(clap::Args)]
pub struct Record {
    /// Keep the traces in a new run-* directory under DIR [default: pinwatch-trace]
    #[arg(short = 'o', long = "dir", value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Also take checksums, to catch changed sources and corrupt messages. Slower
    #[arg(long)]
    verify: bool,
    /// Also watch the program's own loads and stores, to catch the use of a pending buffer. Slower
    #[arg(long)]
    watch_access: bool,
    /// Repair stale registrations as they arise, so that the job computes right results with its cache on
    #[arg(long)]
    guard: bool,
    /// Also measure resident memory around each call, for `pinwatch memory`
    #[arg(long)]
    memory: bool,
    /// The job, such as `mpirun -n 2 ./app`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    reporting: Reporting,
    #[command(flatten)]
    record: Record,
}

impl Record {
    /// Returns only if the job could not be started.
    pub fn execute(self) -> anyhow::Error {
        self.prepare().exec()
    }

    fn prepare(&self) -> Job {
        let options = [
            ("PINWATCH_VERIFY", self.verify),
            ("PINWATCH_WATCH_ACCESS", self.watch_access),
            ("PINWATCH_GUARD", self.guard),
            ("PINWATCH_MEMORY", self.memory),
        ];
        let options: Vec<_> = options.iter().filter(|it| it.1).map(|it| (it.0, "1")).collect();
        let job = Job::prepare(&self.command, self.directory.as_deref(), &options);
        if self.guard && job.run.is_err() {
            tracing::warn!("the job is NOT GUARDED, since the guard depends on the trace");
        }
        job
    }
}

impl Run {
    pub fn execute(self) -> Result<Status> {
        let options = self.judging.options(&self.reporting)?;
        self.reporting.check()?;
        let mut job = self.record.prepare();
        let status = job.wait()?;
        let analyze = |run: PathBuf| {
            let mut report = analysis::analyze(&Selection::find(&run, false)?, &options)?;
            let here = std::env::current_dir().unwrap_or_default();
            report.notes.push(format!(
                "the trace is in {}",
                run.strip_prefix(here).unwrap_or(&run).display()
            ));
            anyhow::Ok(report)
        };
        let report = job.run.and_then(|run| analyze(run).map_err(|error| format!("{error:#}")));
        let report =
            Report { job_failure: failure(status), ..report.unwrap_or_else(Report::of_nothing) };
        self.reporting.deliver(report, Stream::Error)
    }
}

fn failure(status: ExitStatus) -> Option<String> {
    match (status.code(), status.signal()) {
        (Some(0), _) => None,
        (_, Some(signal)) => {
            let name = signal_hook::low_level::signal_name(signal).unwrap_or("unnamed");
            Some(format!("the job was ended by signal {signal} ({name})"))
        }
        (code, None) => Some(format!("the job failed with exit status {}", code.unwrap_or(-1))),
    }
}

//! `pinwatch record` and `pinwatch run`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::judging::Judging;
use super::reporting::{Reporting, Stream};
use crate::analysis;
use crate::input::Selection;
use crate::launch::Job;
use crate::report::{Report, Status, words};

#[derive(clap::Args)]
pub struct Record {
    /// Keep the traces in a new run-* directory under DIR [default: pinwatch-trace]
    #[arg(short = 'o', long = "dir", value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Also take checksums of buffers, to find data that changed in flight or arrived corrupt. Slower
    #[arg(long)]
    verify: bool,
    /// Also watch the program's loads and stores, to find a buffer that is used before its wait. Slower
    #[arg(long)]
    watch_access: bool,
    /// Repair stale registrations as they arise, so that the job computes right results with its cache on
    #[arg(long)]
    guard: bool,
    /// Also measure resident memory around each call, for `pinwatch memory`
    #[arg(long)]
    memory: bool,
    /// Act as soon as a process detects a hazard, and not only in the report
    #[arg(long, value_name = "ACTION")]
    on_hazard: Option<OnHazard>,
    /// The job, such as `mpirun -n 2 ./app`
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum OnHazard {
    /// Print one line for each cause, and go on
    Warn,
    /// Pause that rank, and print how to attach a debugger
    Stop,
    /// End that rank with a core dump
    Abort,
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
        let mut job = self.prepare();
        match job.is_whole_run {
            true => job.wait().map_or_else(|error| error, |outcome| outcome.imitate()),
            false => job.exec(),
        }
    }

    fn prepare(&self) -> Job {
        let options = [
            ("PINWATCH_VERIFY", self.verify),
            ("PINWATCH_WATCH_ACCESS", self.watch_access),
            ("PINWATCH_GUARD", self.guard),
            ("PINWATCH_MEMORY", self.memory),
        ];
        let action = self.on_hazard.map(words::name_of);
        let options = options.iter().filter(|it| it.1).map(|it| (it.0, "1"));
        let options: Vec<_> =
            options.chain(action.as_deref().map(|it| ("PINWATCH_ON_HAZARD", it))).collect();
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
        self.reporting.check(None)?;
        let mut job = self.record.prepare();
        let failure = job.wait()?.failure();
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
        let mut report = report.unwrap_or_else(Report::of_nothing);
        report.has_failed_now = failure.is_some();
        report.job_failure = report.job_failure.or(failure);
        self.reporting.deliver(report, Stream::Error)
    }
}

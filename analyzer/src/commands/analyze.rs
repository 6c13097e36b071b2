//! `pinwatch analyze`.

use std::path::PathBuf;

use anyhow::Result;

use super::judging::Judging;
use super::reporting::{Reporting, Stream};
use crate::analysis::{self, distributed};
use crate::input::{Selection, bundle};
use crate::launch;
use crate::report::Status;

#[derive(clap::Args)]
pub struct Analyze {
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    reporting: Reporting,
    /// Analyze in parallel under mpirun or srun: each task writes its results to the directory PARTS, for `merge`
    #[arg(long, value_name = "PARTS", conflicts_with_all = ["format", "output", "fail_on"])]
    parts: Option<PathBuf>,
    /// With --parts: also save the timelines that `merge` needs for --format html or perfetto
    #[arg(long, requires = "parts")]
    pictures: bool,
}

#[derive(clap::Args)]
pub struct Traces {
    /// A trace directory, or a file from `pinwatch bundle`. Only the newest run in it is read
    #[arg(value_name = "DIR", default_value = pinwatch_trace::DEFAULT_DIRECTORY)]
    directory: PathBuf,
    /// Read the earlier runs in DIR too
    #[arg(long)]
    all_runs: bool,
}

impl Traces {
    pub fn find(&self) -> Result<Selection> {
        Selection::find(&self.directory, self.all_runs)
    }
}

impl Analyze {
    pub fn execute(self) -> Result<Status> {
        let mut options = self.judging.options(&self.reporting)?;
        options.with_timelines |= self.pictures;
        if let Some(parts) = &self.parts {
            let selection = match self.traces.find() {
                // This host may have had no rank. If it had one, `merge` reports the missing trace.
                Err(error) if !bundle::is_bundle(&self.traces.directory) => {
                    tracing::warn!("{error:#}");
                    Selection::default()
                }
                found => found?,
            };
            let directory = launch::shared_directory(parts)?;
            distributed::write(&selection, &options, &directory)?;
            return Ok(Status::Passed);
        }
        self.reporting.check(Some(&self.traces.directory))?;
        self.reporting.deliver(analysis::analyze(&self.traces.find()?, &options)?, Stream::Output)
    }
}

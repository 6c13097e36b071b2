//! `pinwatch doctor`.

use std::path::PathBuf;

use anyhow::Result;

use super::Format;
use super::reporting::check_writable;
use crate::doctor::Report;
use crate::doctor::machine::{self, Machine};
use crate::doctor::profile::Profile;
use crate::doctor::stack::{self, Stack};
use crate::report::{Status, json};

const STATUSES: &str = "Exit status:
  0  no problem
  1  a problem, such as an MPI stack that corrupts data
  2  bad usage, or the launcher could not start the ranks
  3  no problem, but nothing was proved about the launcher's MPI stack";

#[derive(clap::Args)]
#[command(after_help = STATUSES)]
pub struct Doctor {
    /// The format of the report
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// Save the results in the file PROFILE, for --load and `analyze --as`
    #[arg(long, value_name = "PROFILE")]
    save: Option<PathBuf>,
    /// Report on a saved PROFILE instead of testing this machine
    #[arg(long, value_name = "PROFILE")]
    load: Option<PathBuf>,
    #[command(flatten)]
    machine: machine::Options,
    #[command(flatten)]
    stack: stack::Options,
    /// Be a rank of the test that PLAN describes
    #[arg(long, value_name = "PLAN", hide = true)]
    as_rank: Option<String>,
}

impl Doctor {
    pub fn execute(self) -> Result<Status> {
        if let Some(plan) = &self.as_rank {
            return stack::rank::run(plan);
        }
        self.save.as_deref().map(check_writable).transpose()?;
        let profile = match &self.load {
            Some(path) => Profile::load(path)?,
            None => {
                // First, so that a launcher's mistake shows at once and the GPU is still free.
                let stack = Stack::collect(&self.stack)?;
                Profile::new(Machine::collect(&self.machine), stack)
            }
        };
        // If one of the two cannot be written, the other still is.
        let saved = self.save.as_deref().map_or(Ok(()), |path| profile.save(path));
        let report = Report::of(&profile);
        super::print(|out| match self.format {
            Format::Text => report.write_text(out),
            Format::Json => json::write(out, &report),
        })?;
        saved.map(|()| report.status())
    }
}

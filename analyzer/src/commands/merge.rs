//! `pinwatch merge`.

use std::path::PathBuf;

use anyhow::Result;

use super::reporting::{Reporting, Stream};
use crate::analysis::distributed;
use crate::input::Selection;
use crate::report::Status;

#[derive(clap::Args)]
pub struct Merge {
    /// The directory that `analyze --parts` wrote to. Only the newest analysis in it is read
    #[arg(value_name = "PARTS")]
    directory: PathBuf,
    /// Read every analysis in PARTS. Use this if the tasks were not all started by one mpirun or srun
    #[arg(long)]
    all_runs: bool,
    #[command(flatten)]
    reporting: Reporting,
}

impl Merge {
    pub fn execute(self) -> Result<Status> {
        self.reporting.check(None)?;
        let selection = Selection::find_parts(&self.directory, self.all_runs)?;
        self.reporting.deliver(distributed::merge(&selection)?, Stream::Output)
    }
}

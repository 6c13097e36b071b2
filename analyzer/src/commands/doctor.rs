//! `pinwatch doctor`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::check_directory;
use crate::doctor::Report;
use crate::doctor::machine::{self, Machine};
use crate::doctor::profile::Profile;
use crate::report::Status;

#[derive(clap::Args)]
pub struct Doctor {
    /// The format of the report
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// Write what was found to PROFILE, for --load and `analyze --as`
    #[arg(long, value_name = "PROFILE")]
    save: Option<PathBuf>,
    /// Judge a saved PROFILE in place of this machine
    #[arg(long, value_name = "PROFILE")]
    load: Option<PathBuf>,
    #[command(flatten)]
    machine: machine::Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Doctor {
    pub fn execute(self) -> Result<Status> {
        self.save.as_deref().map_or(Ok(()), check_destination)?;
        let profile = match &self.load {
            Some(path) => Profile::load(path)?,
            None => Profile::new(Machine::collect(&self.machine)),
        };
        // If one of the two cannot be written, the other still is.
        let saved = self.save.as_deref().map_or(Ok(()), |path| profile.save(path));
        let report = Report::of(&profile);
        super::print(|out| match self.format {
            Format::Text => report.write_text(out),
            Format::Json => report.write_json(out),
        })?;
        saved.map(|()| report.status())
    }
}

/// Finds the mistakes that would otherwise show only after all the measuring.
fn check_destination(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "--save takes a file, and {} is a directory", path.display());
    path.parent().filter(|parent| *parent != Path::new("")).map_or(Ok(()), check_directory)
}

//! `pinwatch memory`.

use std::path::PathBuf;

use anyhow::Result;

use super::analyze::Traces;
use super::{Format, check_directory};
use crate::memory;
use crate::report::{Status, json};

#[derive(clap::Args)]
pub struct Memory {
    #[command(flatten)]
    traces: Traces,
    /// The format of the report
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// Show only this rank's memory
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// In each table, show the N largest calls by reserved, resident, pinned and device memory
    #[arg(long, value_name = "N", default_value = "8")]
    top: usize,
    /// Also look for programs, libraries and their debug files in DIR
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
}

impl Memory {
    pub fn execute(self) -> Result<Status> {
        self.symbols.iter().try_for_each(|directory| check_directory(directory))?;
        let selection = self.traces.find()?;
        let report = memory::analyze(&selection, &selection.symbols(&self.symbols), self.rank)?;
        super::print(|out| match self.format {
            Format::Text => memory::text::write(out, &report, self.top),
            Format::Json => json::write(out, &report),
        })?;
        Ok(if report.complete { Status::Passed } else { Status::Incomplete })
    }
}

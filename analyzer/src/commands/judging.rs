//! The options that say how traces are judged.

use std::path::PathBuf;

use anyhow::Result;

use super::check_directory;
use super::reporting::Reporting;
use crate::analysis::Options;
use crate::caches::Cache;

#[derive(clap::Args)]
pub struct Judging {
    #[arg(long = "as", value_name = "STACK", value_parser = known_stack, help = as_help())]
    assumed: Option<Cache>,
    /// Also look for programs, libraries and their debug files in DIR
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
}

fn stack_names() -> String {
    Cache::names().collect::<Vec<_>>().join(", ")
}

fn as_help() -> String {
    format!("Judge as if the job had run on STACK over RDMA: {}", stack_names())
}

fn known_stack(name: &str) -> Result<Cache, String> {
    Cache::named(name).ok_or_else(|| format!("the known stacks are {}", stack_names()))
}

impl Judging {
    pub fn options(&self, reporting: &Reporting) -> Result<Options> {
        self.symbols.iter().try_for_each(|directory| check_directory(directory))?;
        Ok(Options {
            assumed: self.assumed.clone(),
            symbol_directories: self.symbols.clone(),
            with_timelines: reporting.needs_timelines(),
        })
    }
}

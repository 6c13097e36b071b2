//! The options that say how traces are judged.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::check_directory;
use super::reporting::Reporting;
use crate::analysis::Options;
use crate::doctor::profile::Profile;
use crate::libraries::Cache;

#[derive(clap::Args)]
pub struct Judging {
    #[arg(long = "as", value_name = "STACK|PROFILE", help = as_help())]
    assumed: Option<PathBuf>,
    /// Also look for programs, libraries and their debug files in DIR
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
}

fn stack_names() -> String {
    Cache::names().collect::<Vec<_>>().join(", ")
}

fn as_help() -> String {
    format!(
        "Report what would go wrong over RDMA with another MPI library. Name the library ({}), or a \
         PROFILE that `doctor --save` wrote on the other cluster",
        stack_names()
    )
}

fn assumed(name: &Path) -> Result<Cache> {
    if let Some(known) = name.to_str().and_then(Cache::named) {
        return Ok(known);
    }
    let (shown, stacks) = (name.display(), stack_names());
    ensure!(name.exists(), "--as {shown} is neither a file nor one of the known stacks: {stacks}");
    let stack = Profile::load_stack(name)?.with_context(|| {
        format!(
            "{shown} has no MPI stack; make it with `pinwatch doctor --save PROFILE -- LAUNCHER`"
        )
    })?;
    let source = name.file_name().unwrap_or_default().to_string_lossy();
    let cache = stack.as_cache(&source).with_context(|| format!("cannot judge by {shown}"))?;
    let unmeasured = stack.unmeasured_routes();
    if !unmeasured.is_empty() && cache.measured.as_ref().is_some_and(|it| !it.is_off) {
        tracing::warn!(
            "{shown} has no result for {}. Such a release is judged by the route that it took in \
             the trace, and failing that by the stack's version",
            unmeasured.join(", ")
        );
    }
    Ok(cache)
}

impl Judging {
    pub fn options(&self, reporting: &Reporting) -> Result<Options> {
        self.symbols.iter().try_for_each(|directory| check_directory(directory))?;
        Ok(Options {
            assumed: self.assumed.as_deref().map(assumed).transpose()?,
            symbol_directories: self.symbols.clone(),
            with_timelines: reporting.needs_timelines(),
        })
    }
}

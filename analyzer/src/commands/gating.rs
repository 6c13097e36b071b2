//! The options that say what fails the gate.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};

use super::check_directory;
use crate::gate::baseline::Baseline;
use crate::gate::config::{self, Config};
use crate::gate::{FailOn, Gate};
use crate::report::{Report, Repository};

pub const FILE_OPTIONS: [&str; 4] = ["config", "baseline", "write_baseline", "source_root"];

#[derive(clap::Args)]
pub struct Gating {
    /// The lowest level of finding that gives exit status 1 [default: likely]
    #[arg(long, value_enum, value_name = "LEVEL", ignore_case = true)]
    fail_on: Option<FailOn>,
    /// Suppressions, levels and a budget [default: the nearest pinwatch.toml in the repository]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Fail only on findings that are not in FILE, or have risen in level
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Accept this run's findings, and keep them in FILE for --baseline
    #[arg(long, value_name = "FILE")]
    pub write_baseline: Option<PathBuf>,
    /// Give paths relative to DIR [default: the git repository around the working directory]
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    source_root: Option<PathBuf>,
}

/// The files that [`Gating`] names, parsed.
pub struct Loaded {
    gate: Gate,
    baseline: Option<Baseline>,
    /// The files that were read, and must not be written over.
    pub inputs: Vec<PathBuf>,
}

impl Gating {
    pub fn load(&self) -> Result<Loaded> {
        self.source_root.as_deref().map_or(Ok(()), check_directory)?;
        let repository = Repository::find(self.source_root.as_deref())?;
        let config = self.config.clone().or_else(|| repository.search(config::FILE_NAME));
        let gate = Gate {
            repository,
            fail_on: self.fail_on,
            config: config.as_deref().map(Config::read).transpose()?.unwrap_or_default(),
        };
        let baseline = self.baseline.as_deref().map(Baseline::read).transpose()?;
        // A baseline that is being renewed is both read and written.
        let kept = self.baseline.clone().filter(|_| self.baseline != self.write_baseline);
        Ok(Loaded { gate, baseline, inputs: config.into_iter().chain(kept).collect() })
    }

    /// Returns the report as the gate sees it, and whether a baseline that was due is on disk.
    pub fn judge(&self, loaded: &Loaded, analysis: &Report) -> (Report, Result<()>) {
        let Loaded { gate, baseline, .. } = loaded;
        let mut report = analysis.clone();
        let mut accepted = gate.apply(&mut report, baseline.as_ref());
        let Some(path) = &self.write_baseline else { return (report, Ok(())) };
        accepted.name = path.display().to_string();

        let gap = (!report.complete).then(|| "the trace is incomplete".to_owned());
        if let Some(reason) = report.job_failure.clone().or(gap) {
            let refusal = anyhow!("the baseline {} was not written: {reason}", accepted.name);
            return (report, Err(refusal));
        }
        let written =
            accepted.write(path).with_context(|| format!("cannot write {}", accepted.name));
        if written.is_ok() {
            accepted.caveat.iter().for_each(|it| tracing::warn!("the baseline may be short: {it}"));
            if baseline.is_none() {
                report = analysis.clone();
                gate.apply(&mut report, Some(&accepted));
            }
            report.notes.push(format!("wrote the baseline {}", accepted.name));
        }
        (report, written)
    }
}

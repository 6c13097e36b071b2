//! `pinwatch analyze`, and the options that `run` shares with it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::analysis::{self, Options};
use crate::caches::Cache;
use crate::finding::Level;
use crate::output::{self, Format};
use crate::parts;
use crate::report::{Report, Status};
use crate::runs::Selection;

#[derive(clap::Args)]
pub struct Analyze {
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    judging: Judging,
    #[command(flatten)]
    reporting: Reporting,
    /// As one of a launcher's tasks: judge a share of the traces, and leave that in PARTS for `merge`
    #[arg(long, value_name = "PARTS", conflicts_with_all = ["format", "output", "fail_on"])]
    parts: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Traces {
    /// A trace directory. Its newest run is read
    #[arg(value_name = "DIR", default_value = pinwatch_trace::DEFAULT_DIRECTORY)]
    directory: PathBuf,
    /// Read the earlier runs in DIR too
    #[arg(long)]
    all_runs: bool,
}

#[derive(clap::Args)]
pub struct Reporting {
    /// The format of the report
    #[arg(long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// Write the report to FILE
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The lowest level of finding that gives exit status 1
    #[arg(long, value_enum, default_value = "likely", value_name = "LEVEL", ignore_case = true)]
    fail_on: FailOn,
}

#[derive(clap::Args)]
pub struct Judging {
    #[arg(long = "as", value_name = "STACK", value_parser = known_stack, help = as_help())]
    assumed: Option<Cache>,
    /// Also look for programs, libraries and their debug files in DIR
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FailOn {
    Confirmed,
    Likely,
    Latent,
    Never,
}

/// Where a report goes if no file is named.
#[derive(Clone, Copy)]
pub enum Stream {
    Output,
    Error,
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

impl Traces {
    pub fn find(&self) -> Result<Selection> {
        Selection::find(&self.directory, self.all_runs)
    }
}

impl Analyze {
    pub fn execute(self) -> Result<Status> {
        let options = self.judging.options()?;
        if let Some(parts) = &self.parts {
            // This host may have had no rank. If it had, `merge` will miss that.
            let selection = self.traces.find().inspect_err(|error| tracing::warn!("{error:#}"));
            parts::write(&selection.unwrap_or_default(), &options, parts)?;
            return Ok(Status::Passed);
        }
        self.reporting.check()?;
        self.reporting.deliver(&analysis::analyze(&self.traces.find()?, &options)?, Stream::Output)
    }
}

fn check_directory(directory: &Path) -> Result<()> {
    ensure!(directory.is_dir(), "there is no directory {}", directory.display());
    Ok(())
}

impl Judging {
    pub fn options(&self) -> Result<Options> {
        self.symbols.iter().try_for_each(|directory| check_directory(directory))?;
        Ok(Options { assumed: self.assumed.clone(), symbol_directories: self.symbols.clone() })
    }
}

impl Reporting {
    /// Finds the mistakes that would otherwise show only after the job has run.
    pub fn check(&self) -> Result<()> {
        let parent = self.output.as_deref().and_then(Path::parent);
        parent.filter(|parent| *parent != Path::new("")).map_or(Ok(()), check_directory)
    }

    pub fn deliver(&self, report: &Report, stream: Stream) -> Result<Status> {
        let write = |out: &mut dyn Write, is_terminal: bool| {
            let colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
            let mut out = io::BufWriter::new(out);
            output::write(&mut out, report, self.format, colour).and_then(|()| out.flush())
        };
        match (&self.output, stream) {
            (Some(path), _) => File::create(path)
                .and_then(|mut file| write(&mut file, false))
                .with_context(|| format!("cannot write {}", path.display()))?,
            (None, Stream::Output) => super::print(|out| write(out, io::stdout().is_terminal()))?,
            (None, Stream::Error) => write(&mut io::stderr(), io::stderr().is_terminal())?,
        }
        Ok(report.status(match self.fail_on {
            FailOn::Confirmed => Some(Level::Confirmed),
            FailOn::Likely => Some(Level::Likely),
            FailOn::Latent => Some(Level::Latent),
            FailOn::Never => None,
        }))
    }
}

//! `pinwatch analyze`, and the options that `run` shares with it.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::analysis::{self, Options};
use crate::caches::Cache;
use crate::finding::Level;
use crate::output::{self, Format};
use crate::report::{Report, Status};
use crate::runs::Selection;

#[derive(clap::Args)]
pub struct Analyze {
    #[command(flatten)]
    traces: Traces,
    #[command(flatten)]
    reporting: Reporting,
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
        self.reporting.check()?;
        self.reporting.deliver(&self.reporting.analyze(&self.traces.find()?)?, Stream::Output)
    }
}

impl Reporting {
    /// Finds the mistakes that would otherwise show only after the job has run.
    pub fn check(&self) -> Result<()> {
        let parent =
            self.output.as_deref().and_then(Path::parent).filter(|it| *it != Path::new(""));
        for directory in self.symbols.iter().map(PathBuf::as_path).chain(parent) {
            ensure!(directory.is_dir(), "there is no directory {}", directory.display());
        }
        Ok(())
    }

    pub fn analyze(&self, selection: &Selection) -> Result<Report> {
        let options =
            Options { assumed: self.assumed.clone(), symbol_directories: self.symbols.clone() };
        analysis::analyze(selection, &options)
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

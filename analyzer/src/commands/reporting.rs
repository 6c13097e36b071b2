//! The options that say where a report goes, and what fails the gate.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::check_directory;
use crate::finding::Level;
use crate::output::{self, Format};
use crate::report::{Report, Status};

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

impl Reporting {
    /// Finds the mistakes that would otherwise show only after the job has run.
    pub fn check(&self) -> Result<()> {
        let parent = self.output.as_deref().and_then(Path::parent);
        parent.filter(|parent| *parent != Path::new("")).map_or(Ok(()), check_directory)
    }

    pub fn needs_timelines(&self) -> bool {
        self.format.needs_timelines()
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

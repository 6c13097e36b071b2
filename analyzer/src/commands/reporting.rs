//! Takes an analysis through the gate, and writes it wherever it was asked for.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::check_directory;
use super::destinations::{Destination, Destinations};
use super::gating::{Gating, Loaded};
use crate::output::{self, Format, Style, overview};
use crate::report::words::printable;
use crate::report::{Report, Status};

#[derive(clap::Args)]
pub struct Reporting {
    #[command(flatten)]
    destinations: Destinations,
    /// Print the whole call stack of each step in the text report
    #[arg(long)]
    stacks: bool,
    #[command(flatten)]
    gating: Gating,
    /// Read once, before the job, which may run for hours.
    #[arg(skip)]
    loaded: OnceCell<Loaded>,
}

/// Where a report goes if no file is named.
#[derive(Clone, Copy)]
pub enum Stream {
    Output,
    Error,
}

impl Reporting {
    /// Finds the mistakes that would otherwise show only after the job has run.
    /// No report may overwrite the `input`.
    pub fn check(&self, input: Option<&Path>) -> Result<()> {
        let inputs = self.loaded()?.inputs.iter().map(PathBuf::as_path).chain(input);
        let mut taken: Vec<PathBuf> = inputs.filter_map(|it| it.canonicalize().ok()).collect();
        let reports = self.destinations.0.iter().filter_map(|it| it.file.as_ref());
        for path in reports.chain(&self.gating.write_baseline) {
            let real = check_writable(path)?;
            ensure!(
                real.as_ref().is_none_or(|real| !taken.contains(real)),
                "{} has two uses: give each report a file of its own",
                path.display()
            );
            taken.extend(real);
        }
        Ok(())
    }

    pub fn needs_timelines(&self) -> bool {
        self.destinations.0.iter().any(|it| it.format.needs_timelines())
    }

    pub fn deliver(&self, mut analysis: Report, stream: Stream) -> Result<Status> {
        // The gate copies the report, and these are large.
        let timelines = std::mem::take(&mut analysis.timelines);
        let (report, baseline) = self.gating.judge(self.loaded()?, &analysis);
        let report = Report { timelines, ..report };
        let outcomes = self.destinations.0.iter().map(|it| write(&report, it, stream, self.stacks));
        let failures: Vec<_> = outcomes.filter_map(Result::err).collect();
        let status = report.status();
        if self.destinations.0.iter().all(|it| it.file.is_some()) {
            if !failures.is_empty() {
                // A file could not be written, so the report is printed in its place.
                let text = Destination { format: Format::Text, file: None };
                let _ = write(&report, &text, stream, self.stacks);
            } else if status != Status::Passed {
                // A log should say why its step failed.
                let lines = [overview::verdict(&report)].into_iter().chain(report.job_failure);
                lines.for_each(|line| _ = writeln!(io::stderr(), "pinwatch: {}", printable(&line)));
            }
        }
        failures
            .iter()
            .chain(baseline.as_ref().err())
            .for_each(|error| tracing::error!("{error:#}"));
        Ok(match status {
            _ if !failures.is_empty() => Status::Unusable,
            Status::Passed | Status::Findings if baseline.is_err() => Status::Unusable,
            status => status,
        })
    }

    fn loaded(&self) -> Result<&Loaded> {
        match self.loaded.get() {
            Some(loaded) => Ok(loaded),
            None => self.gating.load().map(|loaded| self.loaded.get_or_init(|| loaded)),
        }
    }
}

fn write(report: &Report, destination: &Destination, stream: Stream, stacks: bool) -> Result<()> {
    let write = |out: &mut dyn Write, is_terminal: bool| {
        let colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        let mut out = io::BufWriter::new(out);
        output::write(&mut out, report, destination.format, Style { colour, stacks })
            .and_then(|()| out.flush())
    };
    match (&destination.file, stream) {
        (Some(path), _) => File::create(path)
            .and_then(|mut file| write(&mut file, false))
            .with_context(|| cannot_write(path)),
        (None, Stream::Output) => Ok(super::print(|out| write(out, io::stdout().is_terminal()))?),
        (None, Stream::Error) => Ok(write(&mut io::stderr(), io::stderr().is_terminal())?),
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Changes nothing. Returns the file's real path, unless it is a device or a pipe.
pub fn check_writable(path: &Path) -> Result<Option<PathBuf>> {
    try_writing(path).with_context(|| cannot_write(path))
}

fn try_writing(path: &Path) -> Result<Option<PathBuf>> {
    let names_directory = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!path.is_dir() && !names_directory, "it is a directory");
    if path.is_file() {
        File::options().write(true).open(path)?;
        return Ok(Some(path.canonicalize()?));
    } else if path.exists() {
        return Ok(None);
    }
    let parent = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    check_directory(parent)?;
    tempfile::tempfile_in(parent)?;
    Ok(Some(parent.canonicalize()?.join(path.file_name().unwrap_or_default())))
}

//! `pinwatch bundle`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use pinwatch_trace::EXTENSION;

use super::analyze::Traces;
use super::check_directory;
use super::reporting::check_writable;
use crate::input::bundle::{self, Contents};
use crate::report::Status;
use crate::report::words::{bytes, counted, printable};

/// A job of many ranks would bury the rest of the list under its traces.
const MAX_LISTED_FILES: usize = 16;

#[derive(clap::Args)]
pub struct Bundle {
    #[command(flatten)]
    traces: Traces,
    /// The file to write
    #[arg(short, long, value_name = "FILE.tar.gz")]
    output: PathBuf,
    /// Leave out the text of source lines. Function names, file names and line numbers stay
    #[arg(long)]
    no_source: bool,
    /// Also look for programs, libraries and their debug files in DIR
    #[arg(long, value_name = "DIR")]
    symbols: Vec<PathBuf>,
}

impl Bundle {
    pub fn execute(self) -> Result<Status> {
        self.symbols.iter().try_for_each(|directory| check_directory(directory))?;
        let cannot_write = format!("cannot write {}", self.output.display());
        let output = check_writable(&self.output)?
            .filter(|_| self.output.as_os_str() != "-")
            .with_context(|| format!("{cannot_write}: a bundle must be a regular file"))?;
        let selection = self.traces.find()?;
        let symbols = selection.symbols(&self.symbols);
        let contents =
            bundle::write(&selection, &symbols, !self.no_source, &output).context(cannot_write)?;
        for problem in contents.problems.iter().chain(&selection.notes).chain(&symbols.notes()) {
            tracing::warn!("{problem}");
        }
        super::print(|out| self.list(out, &contents))?;
        Ok(Status::Passed)
    }

    fn list(&self, out: &mut dyn Write, contents: &Contents) -> io::Result<()> {
        let Contents { packed_bytes, files, symbols, .. } = contents;
        let mut line = |text: String| writeln!(out, "{}", printable(&text));
        let count = |number: usize, noun| counted(number as u64, noun);
        line(format!("wrote {} ({}), which holds:", self.output.display(), bytes(*packed_bytes)))?;

        let traces = files.iter().filter(|(name, _)| name.ends_with(&format!(".{EXTENSION}")));
        line(format!(
            "  {}, with host names, paths and MPI settings, but no message data",
            count(traces.count(), "trace")
        ))?;
        for (name, size) in files.iter().take(MAX_LISTED_FILES) {
            line(format!("    {name} ({})", bytes(*size)))?;
        }
        if files.len() > MAX_LISTED_FILES {
            line(format!("    and {}", count(files.len() - MAX_LISTED_FILES, "more file")))?;
        }

        line(
            "  function names, file names and line numbers from these files, but not the files"
                .into(),
        )?;
        for binary in &symbols.binaries {
            line(format!("    {} ({})", binary.name.path, count(binary.frames.len(), "address")))?;
        }

        match symbols.sources.values().map(|source| source.lines.len()).sum() {
            0 => line("  no source lines".into())?,
            lines => {
                line(format!("  {} (--no-source leaves them out)", count(lines, "source line")))?
            }
        }
        for (file, source) in &symbols.sources {
            line(format!("    {file} ({})", count(source.lines.len(), "line")))?;
        }
        Ok(())
    }
}

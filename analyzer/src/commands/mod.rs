//! The command line, a file for each command.

mod analyze;
mod bundle;
mod destinations;
mod doctor;
mod dump;
mod explain;
mod gating;
mod judging;
mod log;
mod manual;
mod memory;
mod merge;
mod record;
mod reporting;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::launch::library;
use crate::report::Status;

const STATUSES: &str = "\
Exit status:
  0  no finding at or above the --fail-on level
  1  at least one finding at or above that level
  2  a wrong option, or a trace or other file that cannot be read or written
  3  no findings, but the trace is incomplete
  4  the job itself failed (run always; analyze and merge when they would otherwise give 0)

record exits as the job does.";

/// Finds buffers that an MPI or CUDA job frees or changes while they are in use or registered
#[derive(Parser)]
#[command(name = "pinwatch", version, after_help = STATUSES)]
enum Command {
    /// Run a job, record its calls, and print a report on standard error
    Run(record::Run),
    /// Only record a job. Put this before mpirun, or before the program of each rank
    Record(record::Record),
    /// Report the bugs in a recorded job, and where it crashed or hangs
    #[command(mut_arg("parts", |parts| parts.conflicts_with_all(gating::FILE_OPTIONS)))]
    Analyze(analyze::Analyze),
    /// Combine the partial results of `analyze --parts` into one report
    Merge(merge::Merge),
    /// Show which calls allocated, used and pinned host memory
    Memory(memory::Memory),
    /// List the recorded events, or the history of one address
    Dump(dump::Dump),
    /// Pack a recorded job into one file, to analyze without its program or source
    Bundle(bundle::Bundle),
    /// Explain a rule, a level of finding, or mpi_leave_pinned
    Explain(explain::Explain),
    /// Check this machine's GPU setup, and whether its MPI library can corrupt messages
    Doctor(doctor::Doctor),
    /// Print the path of libpinwatch.so, for LD_PRELOAD
    Lib,
    /// Print a tab-completion script for a shell
    Completions(manual::Completions),
    /// Print the man page: pinwatch man | man -l -
    Man,
}

/// For the commands that have no other formats.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn main() -> ExitCode {
    log::install();
    let outcome = match Command::parse() {
        Command::Run(run) => run.execute(),
        Command::Record(record) => Err(record.execute()),
        Command::Analyze(analyze) => analyze.execute(),
        Command::Merge(merge) => merge.execute(),
        Command::Memory(memory) => memory.execute(),
        Command::Doctor(doctor) => doctor.execute(),
        Command::Dump(dump) => dump.execute(),
        Command::Bundle(bundle) => bundle.execute(),
        Command::Explain(explain) => explain.execute(),
        Command::Lib => print_library(),
        Command::Completions(completions) => completions.execute(),
        Command::Man => manual::print_man_page(),
    };
    let status = outcome.unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        Status::Unusable
    });
    ExitCode::from(status as u8)
}

fn check_directory(directory: &Path) -> Result<()> {
    ensure!(directory.is_dir(), "there is no directory {}", directory.display());
    Ok(())
}

fn print_library() -> Result<Status> {
    let library = library::unpack(None)?;
    print(|out| out.write_all(&[library.as_os_str().as_bytes(), b"\n"].concat()))?;
    Ok(Status::Passed)
}

/// Writes to standard output. A reader that stops early, as `head` does, is no error.
fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

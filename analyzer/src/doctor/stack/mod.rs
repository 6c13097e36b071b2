//! Whether an MPI stack corrupts data.
//!
//! [`survey`] has the site's launcher start this program as the ranks of a few short jobs, and
//! [`facts`] is what they find. [`verdicts`], [`diagnose`] and [`assumed`] judge those facts.

mod assumed;
mod device;
mod diagnose;
mod facts;
mod launching;
mod protocol;
pub mod rank;
mod routes;
mod survey;
mod text;
mod trial;
mod verdicts;

use std::ffi::OsString;
use std::path::PathBuf;

pub use self::facts::Stack;
pub use self::verdicts::Verdicts;

#[derive(clap::Args)]
#[group(id = "stack")]
pub struct Options {
    /// The MPI library that the ranks load [default: the launcher's own]
    #[arg(long, value_name = "FILE", requires = "launcher")]
    mpi_library: Option<PathBuf>,
    /// Treat a transfer that takes longer than this as a hang
    #[arg(long, value_name = "SECONDS", default_value = "20", value_parser = seconds())]
    transfer_timeout: u32,
    /// How long the launcher, MPI and CUDA may each take to start
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = seconds())]
    start_timeout: u32,
    /// A command that starts two ranks, with no program: `mpirun -n 2` or `srun -N 2 -n 2`
    #[arg(last = true, value_name = "LAUNCHER", conflicts_with = "load")]
    launcher: Vec<OsString>,
}

fn seconds() -> impl clap::builder::TypedValueParser<Value = u32> {
    const WEEK: i64 = 7 * 24 * 3600;
    clap::value_parser!(u32).range(1..=WEEK)
}

//! The path between a machine's GPUs.
//!
//! [`collect`] fills in the [`facts`]. [`judge`] and [`text`] read nothing else, so they work on
//! a profile from anywhere.

mod address;
mod collect;
mod facts;
mod judge;
mod matrix;
mod pair;
mod text;
mod tree;

use std::io::{self, Write};
use std::path::PathBuf;

pub use self::facts::Machine;
use super::Diagnosis;

#[derive(clap::Args)]
#[group(id = "machine")]
pub struct Options {
    /// Which GPUs to run transfers on
    #[arg(long, value_enum, value_name = "GPUS", default_value = "idle", ignore_case = true)]
    measure: Measure,
    /// Give up on a CUDA, NVML or Vulkan driver that makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    driver_timeout: u32,
    /// Where /sys and /proc are looked for
    #[arg(long, hide = true, default_value = "/")]
    system_root: PathBuf,
    /// Be the child process that asks this driver
    #[arg(long, hide = true, value_enum)]
    ask_driver: Option<collect::Driver>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Measure {
    /// Only GPUs that no other process is using
    Idle,
    /// Busy GPUs too, which takes memory and bandwidth from their jobs
    All,
    /// Run no transfers, and only read the topology
    None,
}

impl Machine {
    /// In the child process that asks a driver, this does not return.
    pub fn collect(options: &Options) -> Self {
        collect::machine(options)
    }

    pub fn diagnose(&self) -> Vec<Diagnosis> {
        judge::diagnose(self)
    }

    /// The facts, without the diagnoses.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        text::write(self, out)
    }
}

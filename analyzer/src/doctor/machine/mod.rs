//! The path between a machine's GPUs.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::Diagnosis;

#[derive(clap::Args)]
#[group(id = "machine")]
pub struct Options {}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Machine {}

impl Machine {
    pub fn collect(_options: &Options) -> Self {
        Self {}
    }

    pub fn diagnose(&self) -> Vec<Diagnosis> {
        Vec::new()
    }

    /// The facts, without the diagnoses.
    pub fn write_text(&self, _out: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

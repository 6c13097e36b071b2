//! `pinwatch memory`.

use anyhow::{Result, bail};

use crate::report::Status;

#[derive(clap::Args)]
pub struct Memory {}

impl Memory {
    pub fn execute(self) -> Result<Status> {
        bail!("not built yet")
    }
}

//! `pinwatch doctor`.

use std::path::PathBuf;

use anyhow::Result;

use crate::doctor::machine::{self, Machine};
use crate::report::Status;

#[derive(clap::Args)]
pub struct Doctor {
    /// The format of the report
    #[arg(long, value_parser = ["text", "json"], default_value = "text", ignore_case = true)]
    format: String,
    /// Write what was found to PROFILE
    #[arg(long, value_name = "PROFILE")]
    save: Option<PathBuf>,
    /// Judge a saved PROFILE in place of this machine
    #[arg(long, value_name = "PROFILE")]
    load: Option<PathBuf>,
    #[command(flatten)]
    machine: machine::Options,
}

impl Doctor {
    pub fn execute(self) -> Result<Status> {
        let machine: Machine = match &self.load {
            Some(path) => {
                let mut profile: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
                serde_json::from_value(profile["machine"].take())?
            }
            None => Machine::collect(&self.machine),
        };
        if let Some(path) = &self.save {
            let profile = serde_json::json!({"pinwatch_profile": 1, "machine": machine});
            std::fs::write(path, serde_json::to_vec_pretty(&profile)?)?;
        }
        let diagnoses = machine.diagnose();
        super::print(|out| match self.format.eq_ignore_ascii_case("json") {
            true => {
                let all =
                    serde_json::json!({"schema": 1, "machine": machine, "diagnoses": diagnoses});
                writeln!(out, "{all:#}")
            }
            false => {
                machine.write_text(out)?;
                diagnoses.iter().try_for_each(|it| writeln!(out, "{it:?}"))
            }
        })?;
        Ok(Status::Passed)
    }
}

//! The file in which `doctor` keeps what it found. It holds facts, and no judgement.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::machine::Machine;
use super::stack::Stack;
use crate::input::text_file;

const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pinwatch_profile: u64,
    pub machine: Machine,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<Stack>,
}

impl Profile {
    pub fn new(machine: Machine, stack: Option<Stack>) -> Self {
        Self { pinwatch_profile: VERSION, machine, stack }
    }

    pub fn load(path: &Path) -> Result<Self> {
        read(path)
    }

    pub fn load_stack(path: &Path) -> Result<Option<Stack>> {
        #[derive(Deserialize)]
        struct OnlyStack {
            stack: Option<Stack>,
        }
        Ok(read::<OnlyStack>(path)?.stack)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        fs::write(path, serde_json::to_string_pretty(self)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn read<Parts: DeserializeOwned>(path: &Path) -> Result<Parts> {
    let read = || parse(&text_file::read(path)?);
    read().with_context(|| format!("cannot read the profile {}", path.display()))
}

fn parse<Parts: DeserializeOwned>(text: &str) -> Result<Parts> {
    let whole: Value = serde_json::from_str(text).context("it is not JSON in UTF-8")?;
    match whole.get("pinwatch_profile").map(Value::as_u64) {
        Some(Some(VERSION)) => serde_json::from_str(text).context("it is damaged"),
        Some(Some(newer @ VERSION..)) => {
            bail!("it has version {newer}, and this pinwatch reads {VERSION}; upgrade pinwatch")
        }
        Some(_) => bail!("its pinwatch_profile is not a version number"),
        None => bail!("it has no pinwatch_profile; make one with `pinwatch doctor --save PROFILE`"),
    }
}

//! What `--guard` repaired in a process, and what it could not.

use serde::{Deserialize, Serialize};

use crate::rules::Context;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repairs {}

impl Repairs {
    pub fn of(_context: &Context) -> Option<Self> {
        None
    }

    pub fn lines(&self) -> Vec<String> {
        Vec::new()
    }
}

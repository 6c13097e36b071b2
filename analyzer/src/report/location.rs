//! A place in a program.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The path of the executable or library. A line of a script has none.
    pub module: Option<String>,
    /// In hexadecimal, as `addr2line -e MODULE` takes it.
    pub offset: Option<String>,
    #[serde(skip)]
    pub column: Option<u32>,
    /// A source file that is newer than this may no longer be the one that ran.
    #[serde(skip)]
    pub built: Option<SystemTime>,
}

pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(function) = &self.function {
            write!(out, "{function} at ")?;
        }
        match (&self.file, self.line, &self.module, &self.offset) {
            (Some(file), Some(line), ..) => write!(out, "{}:{line}", file_name(file)),
            (_, _, Some(module), Some(offset)) => write!(out, "{}+{offset}", file_name(module)),
            (Some(file), ..) => out.write_str(file_name(file)),
            (.., Some(address)) => out.write_str(address),
            _ => out.write_str("an unknown place"),
        }
    }
}

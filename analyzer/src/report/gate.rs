//! What the configuration and the baseline did to a report.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Finding, Level, Repository};

/// What a report says about the gate that it went through.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GateOutcome {
    pub config: Option<String>,
    pub baseline: Option<String>,
    pub unused_suppressions: Vec<Suppression>,
    /// The baseline's entries that did not occur.
    pub absent: Vec<BaselineEntry>,
    #[serde(skip)]
    pub repository: Repository,
}

#[derive(Clone, Debug, Serialize)]
pub struct Suppressed {
    #[serde(flatten)]
    pub finding: Finding,
    pub suppression: Suppression,
}

impl AsRef<Finding> for Suppressed {
    fn as_ref(&self) -> &Finding {
        &self.finding
    }
}

/// A `[[suppress]]` table of the configuration, as it was written.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Suppression {
    /// Where the table begins in the configuration file.
    pub line: u32,
    pub reason: String,
    pub rule: Option<String>,
    pub function: Option<String>,
    pub file: Option<String>,
    pub library: Option<String>,
}

impl fmt::Display for Suppression {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [&self.rule, &self.function, &self.file, &self.library];
        let all = ["rule", "function", "file", "library"].into_iter().zip(all);
        let patterns: Vec<_> =
            all.filter_map(|(key, text)| Some(format!("{key} {}", text.as_ref()?))).collect();
        write!(out, "{} ({})", patterns.join(", "), self.reason)
    }
}

/// One accepted cause, as a baseline file stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineEntry {
    pub rule: String,
    pub level: Level,
    pub fingerprint: String,
    pub places: Vec<CauseSite>,
    /// The frames that led to the places, and tell this cause from others at the same places.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<CauseSite>,
}

impl fmt::Display for BaselineEntry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.rule, self.fingerprint)?;
        let places = self.places.iter().map(|place| ("at", place));
        for (lead, place) in places.chain(self.callers.iter().map(|caller| ("from", caller))) {
            write!(out, ", {lead} {}", place.code.as_ref().unwrap_or(&place.call))?;
            place.function.iter().try_for_each(|function| write!(out, " in {function}"))?;
            place.file.iter().try_for_each(|file| write!(out, " of {file}"))?;
        }
        Ok(())
    }
}

/// A call without its address, line number or directory, which change from run to run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CauseSite {
    pub call: String,
    pub function: Option<String>,
    /// The name of the source file, or else of the binary.
    pub file: Option<String>,
    /// The line with no spaces or comment, if the source was at hand.
    pub code: Option<String>,
}

impl CauseSite {
    /// Whether the two are equal, apart from a source line that only one of them has.
    pub fn could_be(&self, other: &Self) -> bool {
        (&self.call, &self.function, &self.file) == (&other.call, &other.function, &other.file)
            && (self.code.is_none() || other.code.is_none() || self.code == other.code)
    }
}

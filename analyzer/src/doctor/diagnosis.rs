//! One thing that `doctor` concludes.

use serde::Serialize;

use crate::report::words::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Could not be determined. The message says why, and never stands for "sound".
    Unknown,
    /// Sound, but could be better.
    Advice,
    /// Corrupts data or costs much. Gives exit status 1.
    Problem,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// Stable, for scripts.
    pub code: &'static str,
    pub severity: Severity,
    pub message: String,
    pub fixes: Vec<String>,
}

pub fn diagnosis(
    code: &'static str,
    severity: Severity,
    message: &str,
    fixes: &[&str],
) -> Diagnosis {
    let fixes = fixes.iter().map(|fix| printable(fix).into()).collect();
    Diagnosis { code, severity, message: printable(message).into(), fixes }
}

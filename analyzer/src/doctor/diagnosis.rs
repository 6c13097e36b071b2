//! One thing that `doctor` concludes.

use serde::Serialize;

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

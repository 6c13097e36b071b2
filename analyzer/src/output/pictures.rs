//! Prepares findings and text for the HTML and Perfetto formats.

use serde_json::Value;

use crate::report::{BaselineState, Finding, Report, words};

#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub finding: &'a Finding,
    /// Why it is suppressed, if it is.
    pub reason: Option<&'a str>,
}

impl Listed<'_> {
    /// "suppressed" or "known", for a finding that a team has set aside.
    pub fn exemption(self) -> Option<&'static str> {
        let known = (self.finding.baseline == Some(BaselineState::Known)).then_some("known");
        self.reason.map(|_| "suppressed").or(known)
    }
}

/// All findings, with those that fail the gate first.
pub fn listed(report: &Report) -> Vec<Listed<'_>> {
    let open = report.findings.iter().map(|finding| Listed { finding, reason: None });
    let suppressed = report.suppressed.iter();
    let suppressed =
        suppressed.map(|it| Listed { finding: &it.finding, reason: Some(&it.suppression.reason) });
    let mut all: Vec<_> = open.chain(suppressed).collect();
    all.sort_by_key(|it| (it.exemption(), !it.finding.fails_gate));
    all
}

/// A browser hides escape codes, and obeys direction marks.
pub fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(words::is_unprintable) => {
            *text = words::printable(&text.replace('\t', "    ")).into_owned();
        }
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}

//! SARIF's locations and code flows.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::message;
use crate::report::words::printable;
use crate::report::{Finding, Location, Report, Step};
use crate::rules;

const ROOT: &str = "%SRCROOT%";
const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub struct Locations<'a> {
    report: &'a Report,
}

impl<'a> Locations<'a> {
    pub fn of(report: &'a Report) -> Self {
        Self { report }
    }

    pub fn bases(&self) -> Value {
        let root = self.report.gate.repository.root().join("");
        json!({ROOT: {"uri": format!("file://{}", encoded(&root))}})
    }

    /// A code host shows only the repository's files, so a frame there is preferred to one outside.
    /// It also rejects a result with no file, so the last resort is the program itself.
    pub fn main(&self, finding: &Finding) -> Value {
        let steps = rules::main_step(finding).into_iter().chain(finding.events.iter().rev());
        let steps = steps.flat_map(|step| [step].into_iter().chain(&step.between));
        let frames: Vec<&Location> = steps.flat_map(own_frames).collect();
        let is_inside = |frame: &&&Location| {
            frame.file.as_ref().is_some_and(|it| self.report.gate.repository.relative(it).is_some())
        };
        let process = self.report.processes.iter().find(|process| process.job == finding.job);
        let program = process.map_or("unknown", |process| &process.program);
        let program = Location { module: Some(program.into()), ..Location::default() };
        let frame = (frames.iter().find(is_inside))
            .or_else(|| frames.iter().find(|frame| path_of(frame).is_some()));
        let mut location = self.location(frame.copied().unwrap_or(&program));
        let line = &mut location["physicalLocation"]["region"]["startLine"];
        *line = json!(line.as_u64().unwrap_or(1));
        location
    }

    pub fn other_uses(&self, finding: &Finding) -> Value {
        let related = |(id, site): (u32, &Location)| {
            let mut location = self.labelled(Some(site), "this call met the same hazard");
            location["id"] = json!(id);
            location
        };
        (1..).zip(&finding.other_uses).map(related).collect()
    }

    pub fn code_flows(&self, finding: &Finding) -> Value {
        let steps: Vec<Value> = finding.events.iter().flat_map(|step| self.flow(step)).collect();
        match steps.is_empty() {
            true => json!([]),
            false => json!([{"threadFlows": [{"locations": steps}]}]),
        }
    }

    /// A release that no hook saw has no place of its own, and is shown at the calls around it.
    fn flow(&self, step: &Step) -> Vec<Value> {
        let entry = |at: &Step, label: &str| {
            let frames = at.stack.iter().map(|frame| json!({"location": self.location(frame)}));
            json!({
                "location": self.labelled(own_frames(at).next(), label),
                "stack": {"frames": frames.collect::<Value>()},
                "kinds": [step.role],
            })
        };
        let bound = |bound: &Step| entry(bound, &format!("{}, {}", step.label, bound.label));
        match step.between.is_empty() {
            true => vec![entry(step, &step.label)],
            false => step.between.iter().map(bound).collect(),
        }
    }

    fn labelled(&self, frame: Option<&Location>, label: &str) -> Value {
        let mut location = frame.map_or(json!({}), |frame| self.location(frame));
        location["message"] = message(&[label]);
        location
    }

    fn location(&self, frame: &Location) -> Value {
        let mut location = json!({});
        if let Some(path) = path_of(frame) {
            location["physicalLocation"] = json!({"artifactLocation": self.artifact(path)});
            if let Some(line) = frame.line.filter(|_| frame.file.is_some()) {
                location["physicalLocation"]["region"] = json!({"startLine": line});
            }
        }
        if let Some(function) = &frame.function {
            location["logicalLocations"] =
                json!([{"fullyQualifiedName": printable(function), "kind": "function"}]);
        }
        location
    }

    fn artifact(&self, path: &str) -> Value {
        match self.report.gate.repository.relative(path) {
            Some(inside) => json!({"uri": encoded(inside.as_ref()), "uriBaseId": ROOT}),
            None if path.starts_with('/') => {
                json!({"uri": format!("file://{}", encoded(path.as_ref()))})
            }
            None => json!({"uri": encoded(path.as_ref())}),
        }
    }
}

/// The user's own frame and its callers, or all frames if there is none.
fn own_frames(step: &Step) -> impl Iterator<Item = &Location> {
    let site = step.site.as_ref();
    site.into_iter()
        .chain(step.stack.iter().skip_while(move |&it| site.is_some_and(|site| it != site)))
}

fn path_of(frame: &Location) -> Option<&str> {
    [&frame.file, &frame.module].into_iter().flatten().map(String::as_str).find(|it| !it.is_empty())
}

fn encoded(path: &Path) -> String {
    percent_encode(path.as_os_str().as_encoded_bytes(), RESERVED).to_string()
}

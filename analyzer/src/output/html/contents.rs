//! What the page carries: the report at large, and each process's picture packed on its own.

use std::io;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::packing;
use crate::finding::Finding;
use crate::output::overview;
use crate::report::Report;
use crate::timeline::{self, Story};
use crate::words;

pub fn of(report: &Report) -> io::Result<Value> {
    let findings: Vec<&Finding> = report.findings.iter().collect();
    let mut stories: Vec<Vec<(usize, &Story)>> = vec![Vec::new(); report.processes.len()];
    for (number, finding) in findings.iter().enumerate() {
        for story in report.timelines.stories(finding) {
            stories[story.process].push((number, story));
        }
    }
    let process = |(position, stories): (usize, &Vec<_>)| {
        let (process, timeline) = (&report.processes[position], report.timelines.of(position));
        Ok(json!({
            "job": process.job,
            "rank": process.rank,
            "host": process.host,
            "pid": process.pid,
            "isChild": process.forked_from.is_some(),
            "peak": process.peak_pinned_bytes,
            "leftOut": report.timelines.left_out(position),
            "packed": timeline.map(|timeline| packing::pack(timeline, stories)).transpose()?,
        }))
    };
    let processes: io::Result<Vec<Value>> = stories.par_iter().enumerate().map(process).collect();
    let mut contents = json!({
        "verdict": overview::verdict(report),
        "incomplete": report.incomplete,
        "notes": report.notes,
        "jobFailure": report.job_failure,
        "jobs": overview::jobs(report),
        "neverDrawn": timeline::NEVER_DRAWN,
        "budget": null,
        "findings": findings.iter().map(|it| finding(report, it)).collect::<Vec<_>>(),
    });
    contents["processes"] = processes?.into();
    make_printable(&mut contents);
    Ok(contents)
}

fn finding(report: &Report, finding: &Finding) -> Value {
    let mut value = json!(finding);
    let (times, ranks) = (words::counted(finding.count, "time"), words::ranks(&finding.ranks));
    value["seen"] = format!("{times} in {ranks}").into();
    value["places"] = finding.events.iter().map(timeline::place).collect();
    value["drawnIn"] = report.timelines.stories(finding).iter().map(|it| it.process).collect();
    value
}

/// A browser hides escape codes, and obeys direction marks.
pub fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(words::is_unprintable) => {
            *text = words::printable(text).into_owned();
        }
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        _ => {}
    }
}

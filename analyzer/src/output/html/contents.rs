//! The data in the page: the report, and each process's picture packed on its own.

use std::io;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::packing;
use crate::output::overview;
use crate::output::pictures::{self, Listed, make_printable};
use crate::report::timeline::{NEVER_DRAWN, Story};
use crate::report::{Report, Step, words};

pub fn of(report: &Report) -> io::Result<Value> {
    let findings = pictures::listed(report);
    let mut stories: Vec<Vec<(usize, &Story)>> = vec![Vec::new(); report.processes.len()];
    for (number, listed) in findings.iter().enumerate() {
        for story in report.timelines.stories(listed.finding) {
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
        "neverDrawn": NEVER_DRAWN,
        "findings": findings.iter().map(|&it| finding(report, it)).collect::<Vec<_>>(),
    });
    contents["processes"] = processes?.into();
    make_printable(&mut contents);
    Ok(contents)
}

fn finding(report: &Report, listed: Listed) -> Value {
    let finding = listed.finding;
    let mut value = json!(finding);
    (value["standing"], value["reason"]) = (listed.exemption().into(), listed.reason.into());
    value["baseline"] = overview::baseline_state(finding).into();
    let (times, ranks) = (words::counted(finding.count, "time"), words::ranks(&finding.ranks));
    value["seen"] = format!("{times} in {ranks}").into();
    value["places"] = finding.events.iter().map(Step::site_text).collect();
    value["drawnIn"] = report.timelines.stories(finding).iter().map(|it| it.process).collect();
    value
}

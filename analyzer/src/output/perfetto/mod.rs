//! A report in the JSON trace format that Perfetto and Chrome read: a process for each rank.

mod slices;
mod writer;

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde_json::json;

use self::slices::{Slice, facts, headline, instant, slice, story_slices};
use self::writer::Writer;
use super::overview;
use crate::output::pictures::{self, Listed};
use crate::report::timeline::{NEVER_DRAWN, Story};
use crate::report::{Process, Report, words};

/// The pseudo-process that holds the run's overview. Hosts reuse pids, so ranks are numbered from
/// the next.
const RUN_PID: usize = 1;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut writer = Writer::begin(out, RUN_PID)?;
    let mut stories: BTreeMap<usize, Vec<(Listed, &Story)>> = BTreeMap::new();
    for listed in pictures::listed(report) {
        for story in report.timelines.stories(listed.finding) {
            stories.entry(story.process).or_default().push((listed, story));
        }
    }
    writer.process("pinwatch", overview_of(report))?;
    let origin = report.timelines.processes.iter().flatten().map(|it| it.started).min();
    for (position, process) in report.processes.iter().enumerate() {
        let Some(timeline) = report.timelines.of(position) else { continue };
        (writer.pid, writer.offset) =
            (RUN_PID + 1 + position, timeline.started - origin.unwrap_or(0));
        let findings = stories.remove(&position).unwrap_or_default();
        let findings = findings.into_iter().flat_map(|(listed, story)| story_slices(listed, story));
        let drawn = timeline.shapes.iter().map(|shape| slice(timeline, shape));
        writer.process(&title(process), findings.chain(drawn).collect())?;
        for &(time, bytes) in &timeline.pinned {
            writer.event("C", "pinned", time, json!({ "args": { "bytes": bytes } }))?;
        }
    }
    writer.finish()
}

fn title(process: &Process) -> String {
    let Process { job, rank, host, pid, .. } = process;
    format!("rank {rank} (job {job}, pid {pid} on {host})")
}

/// Every finding, drawn or not, and all that the run's traces do not show.
fn overview_of(report: &Report) -> Vec<Slice<'_>> {
    let mut lines = vec![overview::verdict(report)];
    lines.extend(report.job_failure.clone());
    lines.extend(report.incomplete.iter().map(|gap| format!("incomplete: {gap}")));
    lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    for (heading, facts) in overview::jobs(report) {
        lines.extend([heading].into_iter().chain(facts));
    }
    lines.push(format!("not drawn: {}", NEVER_DRAWN));
    let mut left_out = Vec::new();
    for (position, process) in report.processes.iter().enumerate() {
        let reasons = report.timelines.left_out(position).into_iter();
        left_out.extend(reasons.map(|reason| format!("{}: {reason}", title(process))));
    }
    let name = format!("not drawn: more, for {}", words::counted(left_out.len() as u64, "reason"));
    let left_out = (!left_out.is_empty()).then(|| (name, json!({ "reasons": left_out })));
    let lines = lines.into_iter().map(|line| (line, json!({}))).chain(left_out);
    let findings = pictures::listed(report)
        .into_iter()
        .map(|it| instant("findings", 0, headline(it), facts(it)));
    findings.chain(lines.map(|(name, args)| instant("events", 0, name, args))).collect()
}

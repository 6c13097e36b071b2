//! The lines on a job that crashed, hangs or was killed, for the formats that people read.

use crate::report::post_mortem::{Death, PostMortem, call_and_site};
use crate::report::{Process, Report, words};

/// Each is a heading and its lines.
pub fn sections(report: &Report, post_mortem: &PostMortem) -> Vec<(String, Vec<String>)> {
    let first = post_mortem.first_death.map(|at| &report.processes[at]);
    let death = first.and_then(|process| Some(death(process, process.death.as_ref()?)));
    let rows = post_mortem.rows.iter().flat_map(|row| {
        let details = row.details.iter().map(|detail| format!("    {detail}"));
        [format!("{} {}", words::ranks(&row.ranks), row.state)].into_iter().chain(details)
    });
    let rows: Vec<String> = rows.chain(post_mortem.conclusion.clone()).collect();
    let is_running = report.processes.iter().any(|it| it.job == post_mortem.job && it.running);
    let heading = match first {
        Some(_) => "the other ranks:",
        None if is_running => "the job is still running:",
        None if post_mortem.has_ended => {
            "these ranks recorded no crash, so they were killed, called _exit or overflowed a stack:"
        }
        None => "these ranks did not finish. They were killed, or still run on another host:",
    };
    death.into_iter().chain((!rows.is_empty()).then(|| (heading.into(), rows))).collect()
}

fn death(process: &Process, death: &Death) -> (String, Vec<String>) {
    let Process { rank, pid, host, .. } = process;
    let heading = format!("rank {rank} {} (process {pid} on {host})", death.message);
    let memory = death.memory.iter().map(|step| match step.site {
        Some(_) => format!("    {}: {}", words::name_of(step.role), call_and_site(step)),
        None => format!("    {}", step.label),
    });
    let step = &death.step;
    // What called `main` is the same in every program.
    let main = step.stack.iter().rposition(|it| it.function.as_deref() == Some("main"));
    let has_returned = death.status.is_some() && step.site.is_none();
    let shown = if has_returned { 0 } else { main.map_or(usize::MAX, |at| at + 1) };
    let frames = step.stack.iter().take(shown).enumerate();
    let frames = frames.flat_map(|(number, frame)| {
        let source = step.source.as_ref().filter(|_| step.site.as_ref() == Some(frame));
        [format!("#{number} {frame}")]
            .into_iter()
            .chain(source.map(|it| format!("    {}", it.trim())))
    });
    (heading, death.fault.clone().into_iter().chain(memory).chain(frames).collect())
}

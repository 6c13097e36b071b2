//! The lines that say what ran and what was found, for the formats that people read.

use std::collections::BTreeSet;

use super::post_mortem;
use crate::report::post_mortem::call_and_site;
use crate::report::words::{self, counted};
use crate::report::{
    AccessWatch, BaselineState, CacheState, Check, Finding, Level, Process, RepairGroup, Repairs,
    Report, Step, Watch,
};

/// A heading for each job, and what is known of its processes. A line that all ranks share appears
/// once.
pub fn jobs(report: &Report) -> Vec<(String, Vec<String>)> {
    let jobs = report.processes.chunk_by(|a, b| a.job == b.job);
    let sections = |processes: &[Process]| {
        let stop = report.post_mortems.iter().find(|it| it.job == processes[0].job);
        let overview = job(processes, report.judged_as.is_some(), stop.is_some());
        [overview]
            .into_iter()
            .chain(stop.into_iter().flat_map(|it| post_mortem::sections(report, it)))
    };
    jobs.flat_map(sections).collect()
}

fn job(processes: &[Process], assumes_cache: bool, has_post_mortem: bool) -> (String, Vec<String>) {
    let distinct = |of: fn(&Process) -> &str| processes.iter().map(of).collect::<BTreeSet<_>>();
    let heading = format!(
        "job {}: {} of {} on {}",
        processes[0].job,
        counted(processes.len() as u64, "process"),
        words::list_at_most(3, distinct(|it| it.program.rsplit('/').next().unwrap_or_default())),
        words::list_at_most(3, distinct(|it| &it.host)),
    );
    let mut lines: Vec<(String, Vec<u32>)> = Vec::new();
    for process in processes {
        for line in describe(process, has_post_mortem) {
            match lines.iter_mut().find(|(known, _)| *known == line) {
                Some((_, ranks)) => ranks.push(process.rank),
                None => lines.push((line, vec![process.rank])),
            }
        }
    }
    let qualify = |(line, ranks): (String, Vec<u32>)| match ranks.len() == processes.len() {
        true => line,
        false => format!("{line} [{}]", words::ranks(&ranks)),
    };
    let has_cache = assumes_cache || processes.iter().any(|it| it.cache == CacheState::On);
    let watches: Vec<&Watch> = processes.iter().filter_map(|it| it.watch.as_ref()).collect();
    let matters = has_cache || watches.iter().any(|it| it.sampled > 0);
    let watch = (matters && !watches.is_empty()).then(|| watch_line(&watches));
    (heading, lines.into_iter().map(qualify).chain(watch).chain(access_lines(processes)).collect())
}

/// As "3 this; 2 that", without the counts that are zero in the whole job.
fn tally<T>(items: &[&T], parts: &[(Count<T>, &str)]) -> String {
    let part = |(count, how): &(Count<T>, &str)| {
        let total = items.iter().map(|it| count(it)).fold(0, u64::saturating_add);
        (total > 0).then(|| format!("{total} {how}"))
    };
    parts.iter().filter_map(part).collect::<Vec<_>>().join("; ")
}

type Count<T> = fn(&T) -> u64;

fn access_lines(processes: &[Process]) -> Vec<String> {
    let watches: Vec<&AccessWatch> = processes.iter().flat_map(|it| &it.access_watch).collect();
    let watched = tally(
        &watches,
        &[
            (|it| it.loads, "watched for loads and stores"),
            (|it| it.loads_in_part, "watched for stores and some of the loads"),
            (|it| it.stores_only, "watched for stores only"),
            (|it| it.one_word, "in managed memory, watched at one word"),
            (|it| it.unwatched, "not watched"),
        ],
    );
    let copied = tally(&watches, &[(|it| it.copied, "of them")]);
    let lines = [
        (!watches.is_empty()).then(|| {
            format!("pending buffers: {}", if watched.is_empty() { "none" } else { &watched })
        }),
        (!copied.is_empty()).then(|| {
            format!(
                "MPI got a private copy for {copied}, so that pinwatch could watch the original. Such \
                 a buffer is not checked for stale registrations; a run without --watch-access checks it"
            )
        }),
    ];
    lines.into_iter().flatten().collect()
}

/// What a clean report leaves open, if the job had pending buffers.
pub fn unused_checks(report: &Report) -> Option<String> {
    let is_clean = report.findings.is_empty()
        && report.complete
        && report.job_failure.is_none()
        && report.unfinished().is_none();
    let unused: BTreeSet<_> = report.processes.iter().flat_map(|it| &it.unused_checks).collect();
    let adds = unused.iter().map(|check| match check {
        Check::WatchAccess => "--watch-access would find early use of pending buffers",
        Check::Verify => "--verify would find changed or corrupt data",
    });
    (is_clean && !unused.is_empty()).then(|| adds.collect::<Vec<_>>().join("; "))
}

/// The counts are those of the whole job, since no two ranks have the same.
fn watch_line(watches: &[&Watch]) -> String {
    let parts = tally(
        watches,
        &[
            (|it| it.monitored, "watched by the kernel monitor"),
            (|it| it.by_cuda_calls, "watched through CUDA's calls"),
            (|it| it.sampled, "only sampled, at two pages each"),
            (|it| it.unwatched, "watched only for releases through libc"),
        ],
    );
    let reason = watches.iter().find_map(|it| it.monitor_off.as_ref());
    format!(
        "buffers of messages over {}: {parts}{}",
        words::bytes(watches[0].above_bytes),
        reason.map_or(String::new(), |reason| format!(". The kernel monitor was off: {reason}"))
    )
}

fn describe(process: &Process, has_post_mortem: bool) -> impl Iterator<Item = String> {
    let cache = match process.cache {
        CacheState::None => "",
        CacheState::Off => "; the registration cache was off",
        CacheState::On => "; the registration cache was on",
    };
    let stack = process.mpi.as_ref().zip(process.transport.as_ref());
    // UCX and libfabric keep caches of their own, whatever that setting says.
    let is_own_cache = process.transport.as_ref().is_some_and(|it| it.starts_with("ob1"));
    let leave_pinned =
        process.leave_pinned.as_ref().filter(|_| is_own_cache && process.cache != CacheState::None);
    // Where a rank's current call is known, that says more than its last ones.
    let is_placed = !process.current_calls.is_empty();
    let lines = [
        stack.map(|(mpi, transport)| format!("{mpi} over {transport}{cache}")),
        leave_pinned.map(|it| format!("mpi_leave_pinned = {}, from {}", it.value, it.source)),
        (!process.finished && !has_post_mortem).then(|| {
            "did not finish: it crashed, was killed, aborted or is still running".to_owned()
        }),
        calls("last calls", &process.last_calls).filter(|_| !is_placed),
        calls("in flight", &process.in_flight).filter(|_| !is_placed),
    ];
    lines
        .into_iter()
        .flatten()
        .chain(process.guard.iter().flat_map(guard_lines))
        .chain(process.blind_spots.iter().map(|spot| format!("blind spot: {spot}")))
}

/// The line has no addresses or sizes, so that ranks which stopped at one place share it.
fn calls(lead: &str, steps: &[Step]) -> Option<String> {
    let mut calls: Vec<String> = steps.iter().map(call_and_site).collect();
    calls.dedup();
    (!calls.is_empty()).then(|| format!("{lead}: {}", calls.join("; ")))
}

pub fn baseline_state(finding: &Finding) -> Option<&'static str> {
    Some(match finding.baseline? {
        BaselineState::New => "new: it is not in the baseline",
        BaselineState::Known => "known: it is in the baseline",
        BaselineState::Risen => "risen: the baseline has it at a lower level",
    })
}

/// The last line of a report. It never calls an incomplete trace clean.
pub fn verdict(report: &Report) -> String {
    let at = |level: Level| {
        let count = report.findings.iter().filter(|finding| finding.level == level).count();
        (count > 0).then(|| format!("{count} {}", level.name()))
    };
    let levels: Vec<_> =
        [Level::Confirmed, Level::Likely, Level::Latent].into_iter().filter_map(at).collect();
    let found = match report.findings.len() as u64 {
        0 => "no findings".to_owned(),
        count => format!("{} ({})", counted(count, "finding"), levels.join(", ")),
    };
    let stack = report.judged_as.as_ref().map_or(String::new(), |it| format!(", judged as {it}"));
    let unfinished = report.processes.iter().filter(|it| !it.finished).count() as u64;
    let caveat = match (report.complete, unfinished) {
        (true, 0) if report.job_failure.is_some() => ", but the job failed".into(),
        (true, 0) => String::new(),
        (true, count) => format!(", but {} did not finish", counted(count, "process")),
        (false, _) => ", but the trace is incomplete".into(),
    };
    format!("{found}{}{stack}{caveat}{}", set_aside(report), gate(report))
}

fn set_aside(report: &Report) -> String {
    let known =
        report.findings.iter().filter(|it| it.baseline == Some(BaselineState::Known)).count();
    let parts = [(known, " of them in the baseline"), (report.suppressed.len(), " suppressed")];
    parts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!(", {count}{how}"))
        .collect()
}

/// With a configuration or a baseline, levels alone do not show what fails, so the count is given.
fn gate(report: &Report) -> String {
    let has_files = report.gate.config.is_some() || report.gate.baseline.is_some();
    match report.findings.iter().filter(|finding| finding.fails_gate).count() {
        _ if !has_files || report.findings.is_empty() => String::new(),
        0 => "; none fails the gate".into(),
        1 => "; 1 fails the gate".into(),
        count => format!("; {count} fail the gate"),
    }
}

/// The lines have no addresses or counts, so that ranks which did the same share them.
fn guard_lines(repairs: &Repairs) -> Vec<String> {
    let line = |lead: &str, entry: &RepairGroup| {
        format!("guard {lead} {}: {}", release(&entry.release), entry.message)
    };
    let repaired = repairs.repaired.iter().map(|entry| line("repaired", entry));
    let failed = repairs.not_repaired.iter().map(|entry| line("could NOT repair", entry));
    let limits = repairs.limits.iter().map(|limit| format!("guard: {limit}"));
    let lines: Vec<String> = repaired.chain(failed).chain(limits).collect();
    if lines.is_empty() { vec!["guard: on, and saw nothing to repair".into()] } else { lines }
}

fn release(step: &Step) -> String {
    match (&step.site, &step.between[..]) {
        (None, [after, before]) => format!(
            "a release that bypassed libc between {} and {}",
            call_and_site(after),
            call_and_site(before)
        ),
        _ => call_and_site(step),
    }
}

//! Joins the summaries of one job's processes into its part of a report.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{Summary, post_mortem};
use crate::report::timeline::Story;
use crate::report::{Finding, Process, Report, words};
use crate::rules::cross_rank::{FetchAccesses, JobContext, Peers, Source};
use crate::{rules, timeline};

struct Occurrence {
    finding: Finding,
    /// Empty unless a picture is to be drawn.
    stories: Vec<Story>,
}

/// `missing` has the runs of ranks that left no trace.
pub fn add(
    report: &mut Report,
    job: &str,
    members: &[&Summary],
    missing: &[(u32, u32)],
    fetch: FetchAccesses,
    whole_run: Peers,
) {
    let participants: Vec<_> = members.iter().map(|summary| &summary.participant).collect();
    let (context, first_process) = (JobContext::new(&participants), report.processes.len());
    for summary in members {
        let mut process = Process { job: job.to_owned(), ..summary.process.clone() };
        process.blind_spots.extend(context.blind_spots(&summary.participant).map(String::from));
        report.processes.push(process);
    }
    for (rank, group) in context.not_repaired() {
        let processes = report.processes[first_process..].iter_mut().filter(|it| it.rank == rank);
        if let Some(repairs) = processes.filter_map(|it| it.guard.as_mut()).next() {
            repairs.not_repaired.push(group);
        }
    }
    post_mortem::add(report, job, members, first_process);
    if !missing.is_empty() {
        report.incomplete.push(format!(
            "job {job} has no trace of {}. If hosts do not share the trace directory, use `pinwatch \
             record` once per rank and copy their directories together",
            words::rank_ranges(missing)
        ));
    }
    let mut gaps: BTreeMap<&str, Vec<u32>> = context.gaps().collect();
    for summary in members {
        summary.gaps.iter().for_each(|gap| gaps.entry(gap).or_default().push(summary.process.rank));
    }
    report.incomplete.extend(
        gaps.iter().map(|(gap, ranks)| format!("job {job}, {}: {gap}", words::ranks(ranks))),
    );

    let peers = [Peers { participants: &participants, fetch }, whole_run];
    let occurrences = context.findings(!missing.is_empty(), peers).map(|(source, finding)| {
        Occurrence { stories: stories(members, first_process, source, &finding), finding }
    });
    add_findings(report, job, occurrences);
}

/// `first_process` is the position of the first member among the report's processes.
fn stories(
    members: &[&Summary],
    first_process: usize,
    source: Source,
    finding: &Finding,
) -> Vec<Story> {
    match source {
        Source::Process { participant, candidate } => {
            let (drawn, process) =
                (members[participant].timeline.iter(), first_process + participant);
            drawn.map(|it| timeline::story_of_candidate(it, process, candidate, finding)).collect()
        }
        Source::Job => {
            let story = |(process, summary): (usize, &&Summary)| {
                let (drawn, rank) = (summary.timeline.as_ref()?, summary.process.rank);
                timeline::story_across_ranks(drawn, process, rank, finding)
            };
            (first_process..).zip(members).filter_map(story).collect()
        }
    }
}

/// Adds one finding for each cause, however many ranks and iterations met it.
fn add_findings(report: &mut Report, job: &str, occurrences: impl Iterator<Item = Occurrence>) {
    let mut by_cause: BTreeMap<(String, String), (usize, Vec<Story>)> = BTreeMap::new();
    for Occurrence { finding, stories } in occurrences {
        let finding = Finding { job: job.to_owned(), ..finding };
        match by_cause.entry((finding.rule.clone(), rules::identity(&finding))) {
            Entry::Occupied(known) => {
                let (position, all) = known.into_mut();
                report.findings[*position].absorb(finding);
                all.extend(stories);
            }
            Entry::Vacant(new) => {
                new.insert((report.findings.len(), stories));
                report.findings.push(finding);
            }
        }
    }
    for (position, stories) in by_cause.into_values() {
        report.timelines.set_stories(&report.findings[position], stories);
    }
}

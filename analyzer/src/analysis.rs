//! Judges each trace on its own, and then joins the verdicts job by job.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use anyhow::Result;
use pinwatch_trace::ReadError;
use rayon::prelude::*;

use crate::caches::Cache;
use crate::finding::Finding;
use crate::jobs::{self, Job};
use crate::peers::{Answer, Testimony};
use crate::report::{Process, Report, SCHEMA};
use crate::rules::{Candidate, JobContext, RULES};
use crate::runs::{self, Selection};
use crate::summary::Summary;
use crate::symbols::Symbols;
use crate::{coverage, messages, words};

const NOTHING_TRACED: &str = "no MPI or CUDA call was traced. The command made none, is linked \
    statically, or ran on hosts that do not share the trace directory: then use `pinwatch record` \
    once per rank";

#[derive(Default)]
pub struct Options {
    /// Judge as if the job had run on this stack, over RDMA.
    pub assumed: Option<Cache>,
    pub symbol_directories: Vec<PathBuf>,
}

pub fn analyze(selection: &Selection, options: &Options) -> Result<Report> {
    let symbols = Symbols::new(&options.symbol_directories);
    let summarize = |path| Ok(Summary::of(&runs::read(path)?, &symbols, options.assumed.as_ref()));
    let outcomes: Vec<Result<Summary>> =
        selection.files.par_iter().map(|path| summarize(path)).collect();

    let mut report = Report {
        schema: SCHEMA,
        notes: [selection.notes.clone(), symbols.notes()].concat(),
        judged_as: options.assumed.as_ref().map(|cache| cache.title.clone()),
        ..Report::default()
    };
    let (mut paths, mut summaries, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for (path, outcome) in selection.files.iter().zip(outcomes) {
        match outcome {
            Ok(summary) => {
                paths.push(path);
                summaries.push(summary);
            }
            Err(error) => errors.push(error),
        }
    }
    // A file that a job could create but not write is a gap in its run, not a foreign file.
    let is_unwritten = |error: &&anyhow::Error| error.downcast_ref() == Some(&ReadError::Unwritten);
    if summaries.is_empty()
        && let Some(error) =
            errors.iter().find(|error| !(selection.is_marked && is_unwritten(error)))
    {
        return Err(selection.unreadable(&format!("{error:#}")));
    }
    report.incomplete.extend(errors.iter().map(|error| format!("{error:#}")));
    report.incomplete.extend(selection.files.is_empty().then(|| NOTHING_TRACED.to_owned()));

    let testify = |index: usize| runs::read(paths[index]).ok().map(|trace| Testimony::of(&trace));
    let jobs = jobs::group(&summaries.iter().map(|summary| &summary.member).collect::<Vec<_>>());
    if jobs.len() > 1 && !selection.is_marked {
        report.notes.push(
            "a bare preload cannot tell runs apart, so every job in the directory was read".into(),
        );
    }
    jobs.iter().for_each(|job| add_job(&mut report, job, &summaries, &testify));
    report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    report.complete = report.incomplete.is_empty();
    Ok(report)
}

type Testify<'a> = &'a (dyn Fn(usize) -> Option<Testimony> + Sync);

fn add_job(report: &mut Report, job: &Job, summaries: &[Summary], testify: Testify) {
    let members = || job.members.iter().map(|&index| &summaries[index]);
    let missing = job.missing_ranks(&summaries.iter().map(|it| &it.member).collect::<Vec<_>>());
    if !missing.is_empty() {
        report.incomplete.push(format!(
            "job {} has no trace of {}. If hosts do not share the trace directory, use `pinwatch \
             record` once per rank and copy their directories together",
            job.name,
            words::rank_ranges(&missing)
        ));
    }
    let mut gaps: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    for summary in members() {
        summary.gaps.iter().for_each(|gap| gaps.entry(gap).or_default().push(summary.member.rank));
    }
    report.incomplete.extend(
        gaps.iter().map(|(gap, ranks)| format!("job {}, {}: {gap}", job.name, words::ranks(ranks))),
    );

    let hides_work_requests = !members().any(|summary| summary.has_work_requests);
    for summary in members() {
        let mut process = Process { job: job.name.clone(), ..summary.process.clone() };
        if hides_work_requests && summary.has_registered_buffers {
            process.blind_spots.push(coverage::HIDDEN_WORK_REQUESTS.into());
        }
        report.processes.push(process);
    }

    let candidates: Vec<(&Summary, &Candidate)> = members()
        .flat_map(|summary| summary.candidates.iter().map(move |it| (summary, it)))
        .collect();
    let unheard = if missing.is_empty() { Answer::default() } else { Answer::in_doubt() };
    let answers = ask_peers(job, summaries, &candidates, testify);
    let matching =
        messages::match_up(members().map(|summary| (summary.member.rank, &summary.mail)));
    if !matching.unchecked.is_empty() {
        report.incomplete.push(format!(
            "job {}, {}: --verify reached its cap, and later messages could not be checked; raise PINWATCH_VERIFY_MIB",
            job.name,
            words::ranks(&matching.unchecked)
        ));
    }
    let corrupt = matching.corrupt_by_rank();
    let within_ranks =
        candidates.into_iter().zip(answers).filter_map(|((summary, candidate), answer)| {
            let (rank, mut answer) = (summary.member.rank, answer.and(unheard));
            if let Some((question, corrupt)) = candidate.question.as_ref().zip(corrupt.get(&rank)) {
                answer = answer.and(Answer::by_checksums(question, corrupt));
            }
            Some((
                candidate.identity.clone(),
                Finding { ranks: vec![rank], ..candidate.settle(answer)? },
            ))
        });
    let context = JobContext { members: &members().collect::<Vec<_>>(), matching: &matching };
    let across_ranks = RULES.iter().flat_map(|rule| rule.apply_to_job(&context));
    add_findings(report, job, within_ranks.chain(across_ranks.map(|it| (it.identity, it.finding))));
}

/// One for each cause, however many ranks and iterations met it.
fn add_findings(report: &mut Report, job: &Job, findings: impl Iterator<Item = (String, Finding)>) {
    let mut by_cause: BTreeMap<(String, String), usize> = BTreeMap::new();
    for (identity, finding) in findings {
        let finding = Finding { job: job.name.clone(), ..finding };
        match by_cause.entry((finding.rule.clone(), identity)) {
            Entry::Occupied(known) => report.findings[*known.get()].absorb(finding),
            Entry::Vacant(new) => {
                new.insert(report.findings.len());
                report.findings.push(finding);
            }
        }
    }
}

/// Reads the traces again, and only if there is a question: all of them would not fit in memory.
fn ask_peers(
    job: &Job,
    summaries: &[Summary],
    candidates: &[(&Summary, &Candidate)],
    testify: Testify,
) -> Vec<Answer> {
    let silence = || vec![Answer::default(); candidates.len()];
    if candidates.iter().all(|(_, candidate)| candidate.question.is_none()) {
        return silence();
    }
    let hear = |&index: &usize| {
        let (witness, testimony) = (&summaries[index].member, testify(index));
        let answer =
            |(asker, candidate): &(&Summary, &Candidate)| match (&candidate.question, &testimony) {
                (Some(question), Some(testimony)) => Answer::hear(
                    question,
                    testimony,
                    witness.rank,
                    witness.host == asker.member.host,
                ),
                _ => Answer::in_doubt(),
            };
        candidates.iter().map(answer).collect::<Vec<_>>()
    };
    job.members
        .par_iter()
        .filter(|&&index| summaries[index].has_work_requests)
        .map(hear)
        .reduce(silence, |all, these| all.into_iter().zip(these).map(|(a, b)| a.and(b)).collect())
}

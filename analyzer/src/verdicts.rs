//! Joins the summaries of one job's processes into its part of a report.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::finding::Finding;
use crate::peers::{Answer, Question, Testimony};
use crate::report::{Process, Report};
use crate::rules::{self, Candidate, JobContext, RULES};
use crate::summary::Summary;
use crate::timeline::Story;
use crate::{coverage, messages, words};

/// Fetches what the process at some position can tell about its peers.
pub type Testify<'a> = &'a (dyn Fn(usize) -> Option<Testimony> + Sync);

struct Occurrence {
    finding: Finding,
    /// Empty unless a picture is to be drawn.
    stories: Vec<Story>,
}

/// `missing` has the runs of ranks that left no trace.
pub fn add_job(
    report: &mut Report,
    job: &str,
    members: &[&Summary],
    missing: &[(u32, u32)],
    testify: Testify,
) {
    let first_process = report.processes.len();
    add_processes(report, job, members);
    if !missing.is_empty() {
        report.incomplete.push(format!(
            "job {job} has no trace of {}. If hosts do not share the trace directory, use `pinwatch \
             record` once per rank and copy their directories together",
            words::rank_ranges(missing)
        ));
    }
    let matching = messages::match_up(members.iter().map(|it| (it.member.rank, &it.mail)));
    let mut gaps: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    for summary in members {
        summary.gaps.iter().for_each(|gap| gaps.entry(gap).or_default().push(summary.member.rank));
    }
    gaps.extend(
        (!matching.unchecked.is_empty())
            .then(|| (coverage::PAST_VERIFY_CAP, matching.unchecked.clone())),
    );
    report.incomplete.extend(
        gaps.iter().map(|(gap, ranks)| format!("job {job}, {}: {gap}", words::ranks(ranks))),
    );

    let candidates: Vec<(&Summary, &Candidate)> = members
        .iter()
        .flat_map(|&summary| summary.candidates.iter().map(move |it| (summary, it)))
        .collect();
    let (answers, corrupt) =
        (ask_peers(members, &candidates, !missing.is_empty(), testify), matching.corrupt_by_rank());
    let processes = || (first_process..).zip(members);
    let in_order = processes().flat_map(|(process, summary)| {
        summary.candidates.iter().enumerate().map(move |it| (process, summary, it))
    });
    let within_ranks = in_order.zip(answers).filter_map(|(origin, mut answer)| {
        let (process, summary, (position, candidate)) = origin;
        let rank = summary.member.rank;
        if let Some((question, corrupt)) = candidate.question.as_ref().zip(corrupt.get(&rank)) {
            answer = answer.and(Answer::by_checksums(question, corrupt));
        }
        let finding = Finding { ranks: vec![rank], ..candidate.settle(answer)? };
        let stories = summary.timeline.iter().map(|it| it.story(process, position, &finding));
        Some(Occurrence { stories: stories.collect(), finding })
    });

    let context = JobContext { members, matching: &matching };
    let across_ranks = RULES.iter().flat_map(|rule| rule.apply_to_job(&context)).map(|candidate| {
        let finding = candidate.finding;
        let stories = processes().filter_map(|(process, summary)| {
            summary.timeline.as_ref()?.share_of(process, summary.member.rank, &finding)
        });
        Occurrence { stories: stories.collect(), finding }
    });
    add_findings(report, job, within_ranks.chain(across_ranks));
}

fn add_processes(report: &mut Report, job: &str, members: &[&Summary]) {
    let hides_work_requests = !members.iter().any(|summary| summary.has_work_requests);
    for summary in members {
        let mut process = Process { job: job.to_owned(), ..summary.process.clone() };
        if hides_work_requests && summary.has_registered_buffers {
            process.blind_spots.push(coverage::HIDDEN_WORK_REQUESTS.into());
        }
        report.processes.push(process);
    }
}

/// One for each cause, however many ranks and iterations met it.
fn add_findings(report: &mut Report, job: &str, occurrences: impl Iterator<Item = Occurrence>) {
    let mut by_cause: BTreeMap<(String, String), (usize, Vec<Story>)> = BTreeMap::new();
    for Occurrence { finding, stories } in occurrences {
        let finding = Finding { job: job.to_owned(), ..finding };
        match by_cause.entry((finding.rule.clone(), rules::identity(&finding))) {
            Entry::Occupied(known) => {
                let (position, told) = known.into_mut();
                report.findings[*position].absorb(finding);
                told.extend(stories);
            }
            Entry::Vacant(new) => {
                new.insert((report.findings.len(), stories));
                report.findings.push(finding);
            }
        }
    }
    for (position, stories) in by_cause.into_values() {
        report.timelines.tell(&report.findings[position], stories);
    }
}

/// An answer for each candidate. A peer is asked only about the keys that it used.
fn ask_peers(
    members: &[&Summary],
    candidates: &[(&Summary, &Candidate)],
    lacks_ranks: bool,
    testify: Testify,
) -> Vec<Answer> {
    let mut by_key: FxHashMap<u32, Vec<(usize, &Question)>> = FxHashMap::default();
    for (index, (_, candidate)) in candidates.iter().enumerate() {
        candidate
            .question
            .as_ref()
            .inspect(|&it| by_key.entry(it.access.key).or_default().push((index, it)));
    }
    let hear = |(position, witness): (usize, &&Summary)| {
        let Some(testimony) = testify(position) else { return (false, Vec::new()) };
        let questions = testimony.keys().filter_map(|key| by_key.get(&key)).flatten();
        let answers = questions.map(|&(index, question)| {
            let same_host = witness.member.host == candidates[index].0.member.host;
            (index, Answer::hear(question, &testimony, witness.member.rank, same_host))
        });
        (testimony.is_whole, answers.collect::<Vec<_>>())
    };
    let can_tell =
        |(_, witness): &(usize, &&Summary)| witness.has_work_requests && !by_key.is_empty();
    let heard: Vec<_> = members.par_iter().enumerate().filter(can_tell).map(hear).collect();

    let is_in_doubt = lacks_ranks || heard.iter().any(|(is_whole, _)| !is_whole);
    let mut answers =
        vec![if is_in_doubt { Answer::in_doubt() } else { Answer::default() }; candidates.len()];
    for (index, answer) in heard.into_iter().flat_map(|(_, answers)| answers) {
        answers[index] = answers[index].and(answer);
    }
    answers
}

//! The rules. Each is one file, which holds its check, its wording and its reference page.

mod corrupt_message;
mod fork_with_registrations;
mod freed_in_flight;
mod memlock_limit;
mod memory_kind_changed;
mod modified_in_flight;
mod out_of_bounds;
mod overlapping_buffers;
mod pinned_growth;
mod retained_by_peer;
mod stale_cuda_registration;
mod stale_ipc_handle;
mod stale_registration;
mod story;
mod unfinished_request;
mod unsynchronized_gpu_work;
mod use_after_release;
mod wrong_release;

use pinwatch_trace::Trace;
use serde::{Deserialize, Serialize};

use crate::caches::Cache;
use crate::finding::{Finding, Level};
use crate::messages::Matching;
use crate::model::History;
use crate::peers::{Answer, Question};
use crate::report::CacheState;
use crate::summary::Summary;
use crate::symbols::Symbols;

pub static RULES: &[&Rule] = &[
    &stale_registration::RULE,
    &stale_cuda_registration::RULE,
    &stale_ipc_handle::RULE,
    &memory_kind_changed::RULE,
    &freed_in_flight::RULE,
    &use_after_release::RULE,
    &out_of_bounds::RULE,
    &overlapping_buffers::RULE,
    &unsynchronized_gpu_work::RULE,
    &wrong_release::RULE,
    &unfinished_request::RULE,
    &pinned_growth::RULE,
    &retained_by_peer::RULE,
    &memlock_limit::RULE,
    &fork_with_registrations::RULE,
    &modified_in_flight::RULE,
    &corrupt_message::RULE,
];

pub struct Rule {
    pub name: &'static str,
    /// One sentence.
    pub summary: &'static str,
    /// Markdown that also reads well in a terminal: a faulty example, the cure and the blind spots.
    pub explanation: &'static str,
    check: fn(&Context) -> Vec<Candidate>,
    check_job: fn(&JobContext) -> Vec<Candidate>,
}

/// What a rule that joins ranks may look at.
pub struct JobContext<'a> {
    /// By rank, with MPI's own process first.
    pub members: &'a [&'a Summary],
    pub matching: &'a Matching,
}

impl JobContext<'_> {
    fn rank(&self, rank: u32) -> Option<&Summary> {
        let first = self.members.partition_point(|summary| summary.member.rank < rank);
        self.members.get(first).copied().filter(|summary| summary.member.rank == rank)
    }
}

/// What a rule may look at: one process.
pub struct Context<'a> {
    pub trace: &'a Trace,
    pub history: &'a History<'a>,
    pub symbols: &'a Symbols,
    pub cache: CacheState,
    /// The stack that `--as` named.
    pub assumed: Option<&'a Cache>,
}

/// A finding in one process, before the rest of the job is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub finding: Finding,
    /// Findings of one rule with the same identity have one cause, and are merged.
    pub identity: String,
    pub question: Option<Question>,
}

impl Rule {
    const fn new(
        name: &'static str,
        summary: &'static str,
        explanation: &'static str,
        check: fn(&Context) -> Vec<Candidate>,
    ) -> Self {
        Self { name, summary, explanation, check, check_job: |_| Vec::new() }
    }

    /// Its findings name their ranks themselves.
    const fn across_ranks(
        name: &'static str,
        summary: &'static str,
        explanation: &'static str,
        check_job: fn(&JobContext) -> Vec<Candidate>,
    ) -> Self {
        Self { name, summary, explanation, check: |_| Vec::new(), check_job }
    }

    pub fn apply_to_job(&self, job: &JobContext) -> Vec<Candidate> {
        self.merged((self.check_job)(job))
    }

    pub fn apply(&self, context: &Context) -> Vec<Candidate> {
        self.merged((self.check)(context))
    }

    fn merged(&self, candidates: Vec<Candidate>) -> Vec<Candidate> {
        let mut merged: Vec<Candidate> = Vec::new();
        let mut settled = rustc_hash::FxHashMap::<String, usize>::default();
        for mut candidate in candidates {
            candidate.finding.rule = self.name.to_owned();
            if candidate.question.is_none() {
                let first = *settled.entry(candidate.identity.clone()).or_insert(merged.len());
                if let Some(first) = merged.get_mut(first) {
                    first.finding.absorb(candidate.finding);
                    continue;
                }
            }
            merged.push(candidate);
        }
        merged
    }
}

impl Candidate {
    /// `cause` has the roles of the steps at which the fault lies.
    fn new(finding: Finding, cause: &[&str]) -> Self {
        let steps = finding.events.iter().filter(|step| cause.contains(&step.role.as_str()));
        Self { identity: steps.map(|step| step.identity()).collect(), finding, question: None }
    }

    pub fn settle(&self, answer: Answer) -> Option<Finding> {
        let Some(question) = &self.question else { return Some(self.finding.clone()) };
        let key = question.access.key;
        let proof = match (answer.used_by, answer.was_corrupt) {
            (Some(rank), _) => format!("rank {rank} gave its adapter the stale registration's key, {key:#x}, during this transfer"),
            (None, true) => "the registration outlived its pages, and --verify shows that this message arrived wrong".into(),
            _ => return (question.stands_unanswered && !answer.clears(question)).then(|| self.finding.clone()),
        };
        Some(Finding {
            level: Level::Confirmed,
            evidence: proof,
            missing_link: None,
            ..self.finding.clone()
        })
    }
}

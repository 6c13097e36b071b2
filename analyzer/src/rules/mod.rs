//! The rules. Each is one file, which holds its check, its wording and its reference page.

mod stale_cuda_registration;
mod stale_registration;
mod story;

use pinwatch_trace::Trace;
use serde::{Deserialize, Serialize};

use crate::caches::Cache;
use crate::finding::{Finding, Level};
use crate::model::History;
use crate::peers::{Answer, Question};
use crate::report::CacheState;
use crate::symbols::Symbols;

pub static RULES: &[&Rule] = &[&stale_registration::RULE, &stale_cuda_registration::RULE];

pub struct Rule {
    pub name: &'static str,
    /// One sentence.
    pub summary: &'static str,
    /// Markdown that also reads well in a terminal: a faulty example, the cure and the blind spots.
    pub explanation: &'static str,
    check: fn(&Context) -> Vec<Candidate>,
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
    pub fn apply(&self, context: &Context) -> Vec<Candidate> {
        let mut merged: Vec<Candidate> = Vec::new();
        let mut settled = rustc_hash::FxHashMap::<String, usize>::default();
        for mut candidate in (self.check)(context) {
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
    /// `cause` is the role of the step at which the fault lies.
    fn new(finding: Finding, cause: &str) -> Self {
        let steps = finding.events.iter().filter(|step| step.role == cause);
        Self { identity: steps.map(|step| step.identity()).collect(), finding, question: None }
    }

    pub fn settle(&self, answer: Answer) -> Option<Finding> {
        let Some(question) = &self.question else { return Some(self.finding.clone()) };
        match answer.used_by {
            Some(rank) => Some(Finding {
                level: Level::Confirmed,
                evidence: format!(
                    "rank {rank} gave its adapter the stale registration's key, {:#x}, during this transfer",
                    question.access.key
                ),
                missing_link: None,
                ..self.finding.clone()
            }),
            None => (question.stands_unanswered && !answer.clears(question))
                .then(|| self.finding.clone()),
        }
    }
}

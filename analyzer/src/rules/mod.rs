//! The rules. Each is one file, which holds its check, its wording and its reference page.

mod access_in_flight;
mod cause;
mod corrupt_message;
pub mod cross_rank;
mod fork_with_registrations;
mod freed_in_flight;
mod growth;
mod ipc_export_refused;
mod library_blame;
mod memlock_limit;
mod memory_kind_changed;
mod modified_in_flight;
mod out_of_bounds;
mod overlapping_buffers;
mod patterns;
mod pinned_growth;
mod queued_work;
mod related;
mod retained_by_peer;
mod stale_cuda_registration;
mod stale_ipc_handle;
mod stale_registration;
mod story;
mod unfinished_request;
mod unsynchronized_gpu_work;
mod use_after_release;
mod wrong_release;

use std::sync::Mutex;

use pinwatch_trace::Trace;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

pub use self::cause::{cause_callers, cause_steps, identity, main_step};
use self::cross_rank::JobContext;
use self::cross_rank::remote_access::{Question, Unanswered};
pub use self::library_blame::hidden_library_frames;
pub use self::related::link_related;
use crate::libraries::Cache;
use crate::model::{History, cache_state};
use crate::report::{CacheState, Finding, Location, Role};
use crate::symbols::Symbols;

pub static RULES: &[&Rule] = &[
    &stale_registration::RULE,
    &stale_cuda_registration::RULE,
    &stale_ipc_handle::RULE,
    &ipc_export_refused::RULE,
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
    &access_in_flight::RULE,
    &modified_in_flight::RULE,
    &corrupt_message::RULE,
];

pub struct Rule {
    pub name: &'static str,
    /// One sentence.
    pub summary: &'static str,
    /// The roles of the steps at which the fault lies. Findings that agree in these steps are
    /// merged. Fingerprints are made from them, so a change invalidates stored baselines.
    cause: &'static [Role],
    /// The step that a format with room for one location shows.
    shown_at: Role,
    check: Check,
    /// Markdown that also reads well in a terminal: a faulty example, the cure and the blind spots.
    pub explanation: &'static str,
}

enum Check {
    /// Judges one process.
    Process(fn(&Context) -> Vec<Finding>),
    /// Judges one process, and may leave a question for its peers.
    WithPeers(fn(&Context) -> Vec<Candidate>),
    /// Judges a whole job. Each finding names its ranks itself.
    Job(for<'a> fn(&'a JobContext) -> Findings<'a>),
}

/// A job can have very many occurrences, so they are made one by one and merged at once.
type Findings<'a> = Box<dyn Iterator<Item = Finding> + 'a>;

/// What a rule may look at: one process.
pub struct Context<'a> {
    pub trace: &'a Trace,
    pub history: &'a History<'a>,
    pub symbols: &'a Symbols,
    pub cache: CacheState,
    /// The stack that `--as` named.
    pub assumed: Option<&'a Cache>,
    /// The source lines read so far. Many stacks share their outer frames.
    lines: Mutex<FxHashMap<Location, Option<String>>>,
}

/// A finding in one process, before the rest of the job is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub finding: Finding,
    question: Option<Question>,
}

impl Candidate {
    fn unanswered(&self) -> Option<Unanswered> {
        self.question.as_ref().map(|it| it.unanswered)
    }

    fn only_if_confirmed(&mut self) {
        self.question.iter_mut().for_each(|it| it.unanswered = Unanswered::Dropped);
    }
}

impl<'a> Context<'a> {
    pub fn new(
        trace: &'a Trace,
        history: &'a History<'a>,
        symbols: &'a Symbols,
        assumed: Option<&'a Cache>,
    ) -> Self {
        let cache = cache_state(&trace.catalog, history);
        Self { trace, history, symbols, cache, assumed, lines: Mutex::default() }
    }
}

/// Rewords a merged finding of any rule, if its stacks show a library's bug or a known mistake.
pub fn name_culprit(finding: &mut Finding) {
    if !library_blame::apply(finding) {
        patterns::apply(finding);
    }
}

impl Rule {
    pub fn named(name: &str) -> Option<&'static Self> {
        RULES.iter().copied().find(|rule| rule.name == name)
    }

    fn apply(&self, context: &Context) -> Vec<Candidate> {
        match self.check {
            Check::Process(check) => self.merged(check(context)),
            Check::WithPeers(check) => self.merged(check(context)),
            Check::Job(_) => Vec::new(),
        }
    }

    fn apply_to_job(&self, job: &JobContext) -> Vec<Candidate> {
        match self.check {
            Check::Job(check) => self.merged(check(job)),
            Check::Process(_) | Check::WithPeers(_) => Vec::new(),
        }
    }

    /// One candidate for each cause. Those with a question stay apart, since answers may differ.
    fn merged(&self, found: impl IntoIterator<Item = impl Into<Candidate>>) -> Vec<Candidate> {
        let mut merged: Vec<Candidate> = Vec::new();
        let mut positions = FxHashMap::<String, usize>::default();
        for mut candidate in found.into_iter().map(Into::into) {
            candidate.finding.rule = self.name.to_owned();
            if candidate.question.is_none() {
                let first = *positions.entry(identity(&candidate.finding)).or_insert(merged.len());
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

impl From<Finding> for Candidate {
    fn from(finding: Finding) -> Self {
        Self { finding, question: None }
    }
}

//! Decides a stale registration by what other processes did with its key.
//!
//! When a peer reads a message in place, the sender posts no work request. Only the peer's trace
//! then shows that the stale key was used.

use pinwatch_trace::{Event, Gauge, Record, Span, Trace, WorkRequest};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::messages::Message;
use super::{JobContext, Participant};
use crate::input::jobs::Member;
use crate::report::{Finding, Level};
use crate::rules::Candidate;

/// Loads the remote accesses of the participant at a position. `None` if they cannot be read.
pub type FetchAccesses<'a> = &'a (dyn Fn(usize) -> Option<RemoteAccesses> + Sync);

/// Processes that can be asked what they accessed.
#[derive(Clone, Copy)]
pub struct Peers<'a> {
    pub participants: &'a [&'a Participant],
    pub fetch: FetchAccesses<'a>,
}

/// The clocks of two hosts are taken to agree this well, in nanoseconds.
const CLOCK_SKEW: u64 = 1_000_000_000;

/// Did a peer reach these bytes through this key, at this time?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub access: RemoteAccess,
    /// The sequence number of the transfer.
    pub transfer: u64,
    /// The finding's message if the answer is yes.
    pub message: String,
    pub unanswered: Unanswered,
    /// Whether any process may hold the key, and not only those of the same job.
    pub is_for_whole_run: bool,
    /// Whether this process has seen the registration in work requests of its own.
    pub is_key_visible: bool,
    /// Whether a fresh registration on another adapter has the same key, so that its use proves nothing.
    pub is_key_shared: bool,
    /// Whether the transfer ended, so that a peer would have had to act, and stands for no others.
    pub can_be_cleared: bool,
}

/// What becomes of the finding if the peers can neither confirm nor clear it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Unanswered {
    Dropped,
    Latent,
    /// As the next, unless the job's work requests were visible.
    LikelyIfHidden,
    /// A match on another host is also believed then, although the clocks may differ.
    Likely,
}

/// Times are nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RemoteAccess {
    pub key: u32,
    pub addresses: (u64, u64),
    pub times: (u64, u64),
}

/// One process's RDMA reads and writes of other processes' memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RemoteAccesses {
    /// Sorted by key.
    accesses: Vec<RemoteAccess>,
    /// Whether the trace has every access that the process made.
    is_complete: bool,
}

/// What the job's traces say to a question.
#[derive(Clone, Copy, Default)]
struct Answer {
    /// The position of the peer that used the key, and of one that did if the clocks agree.
    used_by: Option<usize>,
    likely_used_by: Option<usize>,
    is_key_visible: bool,
    is_in_doubt: bool,
}

impl RemoteAccesses {
    pub fn of(trace: &Trace) -> Self {
        let access = |record: &Record| match record.event {
            Event::WorkRequest(request) if request.remote => {
                let span = Span::new(request.remote_address, record.span.len());
                let started = trace.identity.started;
                let last = record.get(WorkRequest::LATEST).map_or(started, |it| it.after(started));
                let (addresses, times) =
                    ((span.start, span.end), (record.time, last.max(record.time)));
                Some(RemoteAccess { key: request.remote_key, addresses, times })
            }
            _ => None,
        };
        let mut accesses: Vec<_> = trace.records.iter().filter_map(access).collect();
        accesses.sort_by_key(|access| access.key);
        let dropped = [Gauge::Evicted, Gauge::Lost, Gauge::Stopped].map(|gauge| trace.gauge(gauge));
        Self { accesses, is_complete: dropped == [0; 3] && trace.damaged == 0 }
    }

    /// Whether a list of this size can stay in memory for every process of a job.
    pub fn is_short(&self) -> bool {
        self.accesses.len() <= 512
    }
}

/// The finding that each candidate becomes, or `None` if the peers clear it.
pub(super) fn resolve<'a>(
    job: &JobContext,
    candidates: Vec<(&'a Participant, &'a Candidate)>,
    lacks_ranks: bool,
    [of_job, of_run]: [Peers<'a>; 2],
) -> impl Iterator<Item = Option<Finding>> + use<'a> {
    let answers = ask_peers(of_job, &candidates, lacks_ranks, false);
    let answers = answers.into_iter().zip(ask_peers(of_run, &candidates, lacks_ranks, true));
    let (corrupt, is_hidden) = (job.matching.corrupt_by_rank(), !job.has_work_requests);
    candidates.into_iter().zip(answers).map(move |((owner, candidate), answers)| {
        let rank = owner.member.rank;
        let finding = || Finding { ranks: vec![rank], ..candidate.finding.clone() };
        let Some(question) = &candidate.question else { return Some(finding()) };
        let key = question.access.key;
        let answer = if question.is_for_whole_run { answers.1 } else { answers.0 };
        let used_after_release = |peer: usize| {
            let Member { pid, host, .. } = &of_run.participants[peer].member;
            format!(
                "process {pid} on {host} gave its adapter the stale registration's key, \
                     {key:#x}, for these bytes after their release"
            )
        };
        let evidence = if let Some(peer) = answer.used_by {
            match question.is_for_whole_run {
                true => used_after_release(peer),
                false => format!(
                    "rank {} gave its adapter the stale registration's key, {key:#x}, during this \
                     transfer",
                    of_job.participants[peer].member.rank
                ),
            }
        } else if let Some(peer) = answer.likely_used_by {
            let missing_link = Some(
                "the access was on another host, so it came after the release only if the two \
                 clocks agree"
                    .into(),
            );
            let (message, evidence) = (question.message.clone(), used_after_release(peer));
            return Some(Finding {
                level: Level::Likely,
                message,
                evidence,
                missing_link,
                ..finding()
            });
        } else if corrupt.get(&rank).is_some_and(|messages| question.is_about_any(messages)) {
            "the registration was still cached after its pages were released, and --verify shows \
             that this message was corrupted"
                .into()
        } else {
            let stands = match question.unanswered {
                Unanswered::Dropped => false,
                Unanswered::LikelyIfHidden => is_hidden,
                Unanswered::Latent | Unanswered::Likely => !answer.clears(question),
            };
            return stands.then(finding);
        };
        let message = question.message.clone();
        Some(Finding {
            level: Level::Confirmed,
            message,
            evidence,
            missing_link: None,
            ..finding()
        })
    })
}

/// An answer for each candidate. A peer is asked only about the keys that it used.
fn ask_peers(
    Peers { participants: peers, fetch }: Peers,
    candidates: &[(&Participant, &Candidate)],
    lacks_ranks: bool,
    is_whole_run: bool,
) -> Vec<Answer> {
    let mut by_key: FxHashMap<u32, Vec<(usize, &Question)>> = FxHashMap::default();
    for (index, (_, candidate)) in candidates.iter().enumerate() {
        if let Some(question) = &candidate.question
            && question.is_for_whole_run == is_whole_run
        {
            by_key.entry(question.access.key).or_default().push((index, question));
        }
    }
    let ask = |(position, peer): (usize, &&Participant)| {
        let Some(all) = fetch(position) else { return (false, Vec::new()) };
        let mut answers = Vec::new();
        for accesses in all.accesses.chunk_by(|a, b| a.key == b.key) {
            for &(index, question) in by_key.get(&accesses[0].key).into_iter().flatten() {
                let same_host = peer.member.host == candidates[index].0.member.host;
                answers.push((index, Answer::of_peer(question, accesses, position, same_host)));
            }
        }
        (all.is_complete, answers)
    };
    let can_answer =
        |(_, peer): &(usize, &&Participant)| peer.has_work_requests && !by_key.is_empty();
    let replies: Vec<_> = peers.par_iter().enumerate().filter(can_answer).map(ask).collect();

    let is_in_doubt = lacks_ranks || replies.iter().any(|(is_complete, _)| !is_complete);
    let mut answers = vec![Answer { is_in_doubt, ..Answer::default() }; candidates.len()];
    for (index, answer) in replies.into_iter().flat_map(|(_, answers)| answers) {
        answers[index] = answers[index].and(answer);
    }
    answers
}

impl Question {
    /// Whether its transfer carried one of `messages`, which are in the order of their posting.
    fn is_about_any(&self, messages: &[Message]) -> bool {
        let (start, end) = self.access.addresses;
        let earlier = &messages[..messages.partition_point(|it| it.posted.0 < self.transfer)];
        let mut meanwhile = earlier.iter().rev().take_while(|it| self.transfer <= it.posted.1);
        meanwhile.any(|it| it.span().overlaps(Span { start, end }))
    }
}

impl Answer {
    /// `accesses` are those that the `peer` made with the question's key.
    fn of_peer(
        question: &Question,
        accesses: &[RemoteAccess],
        peer: usize,
        same_host: bool,
    ) -> Self {
        let RemoteAccess { addresses: (start, end), times: (from, until), .. } = question.access;
        let mut answer = Self { is_key_visible: true, ..Self::default() };
        for access in accesses.iter().filter(|it| start < it.addresses.1 && it.addresses.0 < end) {
            let is_meanwhile = access.times.1 >= from && access.times.0 <= until;
            if question.is_key_shared {
                answer.is_in_doubt |= is_meanwhile;
            } else if is_meanwhile
                && (same_host || question.unanswered >= Unanswered::LikelyIfHidden)
            {
                answer.used_by = Some(peer);
            } else if question.is_for_whole_run
                && access.times.1 >= from.saturating_add(CLOCK_SKEW)
                && access.times.0 <= until.saturating_sub(CLOCK_SKEW)
            {
                answer.likely_used_by = Some(peer);
            }
            // Another host's clock cannot prove that the access came at another time.
            answer.is_in_doubt |= !same_host;
        }
        answer
    }

    fn and(self, other: Self) -> Self {
        Self {
            used_by: self.used_by.or(other.used_by),
            likely_used_by: self.likely_used_by.or(other.likely_used_by),
            is_key_visible: self.is_key_visible || other.is_key_visible,
            is_in_doubt: self.is_in_doubt || other.is_in_doubt,
        }
    }

    /// Whether the peers would have been seen using the key, and were not. Other work requests
    /// prove nothing: NCCL's can be visible in a job where MPI's are hidden.
    fn clears(self, question: &Question) -> bool {
        question.can_be_cleared
            && !self.is_in_doubt
            && (self.is_key_visible || question.is_key_visible)
    }
}

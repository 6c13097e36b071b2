//! The part of the rules that needs more than one process of a job.
//!
//! Traces are read one at a time, so each leaves a [`Participant`] behind. A [`JobContext`] joins them.

pub(super) mod ipc;
pub(super) mod messages;
pub(super) mod remote_access;
mod windows;

use pinwatch_trace::Event;
use serde::{Deserialize, Serialize};

use self::ipc::IpcRecords;
use self::messages::{Matching, Messages};
pub use self::remote_access::{FetchAccesses, Peers, RemoteAccesses};
use self::windows::WindowRecords;
use super::{Candidate, Context, RULES};
use crate::input::jobs::Member;
use crate::report::{CacheState, Finding, RepairGroup};

const UNREADABLE_MESSAGES: &str =
    "--verify could not read some messages, so they were not compared";
const HIDDEN_WORK_REQUESTS: &str = "pinwatch saw none of the job's RDMA operations (UCX's mlx5 \
    transports, EFA and Slingshot hide them), so it can report a send through a stale \
    registration only as likely";
const PAST_VERIFY_CAP: &str = "--verify ran out of room for checksums, so later messages could \
    not be checked; raise PINWATCH_VERIFY_MIB";

/// What the rules keep of one process until the rest of its job has been read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Participant {
    pub member: Member,
    pub candidates: Vec<Candidate>,
    pub(super) messages: Messages,
    pub(super) ipc: IpcRecords,
    windows: WindowRecords,
    has_work_requests: bool,
    /// Whether the network registered any buffer that was being transferred.
    has_registered_buffers: bool,
    pub(super) has_registration_cache: bool,
}

/// What a rule that joins ranks may look at.
pub struct JobContext<'a> {
    /// By rank, with MPI's own process first.
    pub(super) participants: &'a [&'a Participant],
    pub(super) matching: Matching,
    has_work_requests: bool,
}

/// Where a finding came from.
#[derive(Clone, Copy)]
pub enum Source {
    /// Positions among the job's participants, and among that one's candidates.
    Process {
        participant: usize,
        candidate: usize,
    },
    Job,
}

impl Participant {
    /// Applies every rule that judges one process.
    pub fn of(context: &Context) -> Self {
        let records = &context.trace.records;
        Self {
            member: Member::of(context.trace),
            candidates: RULES.iter().flat_map(|rule| rule.apply(context)).collect(),
            messages: Messages::of(context),
            ipc: IpcRecords::of(context),
            windows: WindowRecords::of(context),
            has_work_requests: records.iter().any(|it| matches!(it.event, Event::WorkRequest(_))),
            has_registered_buffers: !context.history.buffer_registrations.is_empty(),
            has_registration_cache: context.cache == CacheState::On,
        }
    }
}

impl<'a> JobContext<'a> {
    pub fn new(participants: &'a [&'a Participant]) -> Self {
        Self {
            participants,
            matching: messages::match_up(
                participants.iter().map(|it| (it.member.rank, &it.messages)),
            ),
            has_work_requests: participants.iter().any(|it| it.has_work_requests),
        }
    }

    /// What the comparison of ranks could not see of one process.
    pub fn blind_spots(&self, of: &Participant) -> impl Iterator<Item = &'static str> {
        let is_hidden = of.has_registered_buffers && !self.has_work_requests;
        let unreadable = of.messages.has_unreadable().then_some(UNREADABLE_MESSAGES);
        unreadable.into_iter().chain(is_hidden.then_some(HIDDEN_WORK_REQUESTS))
    }

    /// What a limit kept the comparison from judging, and for which ranks.
    pub fn gaps(&self) -> impl Iterator<Item = (&'static str, Vec<u32>)> {
        let ranks = &self.matching.unchecked;
        (!ranks.is_empty()).then(|| (PAST_VERIFY_CAP, ranks.clone())).into_iter()
    }

    /// What `--guard` left that only the comparison of ranks shows, each with a rank.
    pub fn not_repaired(&self) -> Vec<(u32, RepairGroup)> {
        super::stale_ipc_handle::not_repaired(self)
    }

    /// The candidates that stand once their peers have answered, and then the job's own findings.
    /// The peers are those of the job, and those of the whole run.
    pub fn findings(
        &self,
        lacks_ranks: bool,
        peers: [Peers<'a>; 2],
    ) -> impl Iterator<Item = (Source, Finding)> {
        let mut all = Vec::new();
        for (participant, &owner) in self.participants.iter().enumerate() {
            let sources = (0..).map(|candidate| Source::Process { participant, candidate });
            all.extend(sources.zip(&owner.candidates).map(|(source, it)| (source, (owner, it))));
        }
        let (sources, candidates): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        let owners: Vec<_> = candidates.iter().map(|&(owner, _)| owner).collect();
        let resolved = remote_access::resolve(self, candidates, lacks_ranks, peers)
            .zip(owners)
            .map(|(finding, owner)| Some(windows::with_access(self, owner, finding?)));
        let of_processes =
            sources.into_iter().zip(resolved).filter_map(|(source, it)| Some((source, it?)));
        let of_job = RULES.iter().flat_map(|rule| rule.apply_to_job(self));
        of_processes.chain(of_job.map(|it| (Source::Job, it.finding)))
    }

    pub(super) fn rank(&self, rank: u32) -> Option<&Participant> {
        let first = self.participants.partition_point(|it| it.member.rank < rank);
        self.participants.get(first).copied().filter(|it| it.member.rank == rank)
    }
}

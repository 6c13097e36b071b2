//! A stale sender posts no work request: only its peer's read names the stale key. So part of a
//! verdict has to wait until the other processes of the job have been heard.

use pinwatch_trace::{Event, Gauge, Span, Trace, WorkRequest};
use serde::{Deserialize, Serialize};

use crate::messages::Message;

/// Did a peer reach these bytes through this key, at this time?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub access: RemoteAccess,
    /// The sequence number of the transfer.
    pub transfer: u64,
    /// Whether the message was large enough to be moved in place. If so, a match on another host
    /// can be believed although the clocks may differ.
    pub is_plausible: bool,
    /// Whether this process has seen the registration in work requests of its own.
    pub is_key_visible: bool,
    /// Whether the transfer ended, so that a peer would have had to act.
    pub has_ended: bool,
    /// Whether the finding stands, as likely, if the peers cannot tell.
    pub stands_unanswered: bool,
}

/// Times are nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RemoteAccess {
    pub key: u32,
    pub addresses: (u64, u64),
    pub times: (u64, u64),
}

/// What one process can tell about the others' memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Testimony {
    /// By key.
    accesses: Vec<RemoteAccess>,
    /// Whether the process recorded, and still has, every access that it made.
    pub is_whole: bool,
}

/// What the peers that have been heard so far say to a question.
#[derive(Clone, Copy, Default)]
pub struct Answer {
    /// The rank that did it.
    pub used_by: Option<u32>,
    /// Whether `--verify` found the message damaged.
    pub was_corrupt: bool,
    is_key_visible: bool,
    is_in_doubt: bool,
}

impl Testimony {
    pub fn of(trace: &Trace) -> Self {
        let access = |record: &pinwatch_trace::Record| match record.event {
            Event::WorkRequest(request) if request.remote => {
                let span = Span::new(request.remote_address, record.span.len());
                let started = trace.identity.started;
                let last = record.get(WorkRequest::LATEST).map_or(started, |it| it.after(started));
                let times = (record.time, last.max(record.time));
                Some(RemoteAccess {
                    key: request.remote_key,
                    addresses: (span.start, span.end),
                    times,
                })
            }
            _ => None,
        };
        let mut accesses: Vec<_> = trace.records.iter().filter_map(access).collect();
        accesses.sort_by_key(|access| access.key);
        let dropped = [Gauge::Evicted, Gauge::Lost, Gauge::Stopped].map(|gauge| trace.gauge(gauge));
        Self { accesses, is_whole: dropped == [0; 3] && trace.damaged == 0 }
    }

    pub fn is_short(&self) -> bool {
        self.accesses.len() <= 512
    }

    pub fn keys(&self) -> impl Iterator<Item = u32> {
        self.accesses.chunk_by(|a, b| a.key == b.key).map(|alike| alike[0].key)
    }
}

impl Answer {
    /// For a job some of whose processes cannot be asked.
    pub fn in_doubt() -> Self {
        Self { is_in_doubt: true, ..Self::default() }
    }

    pub fn hear(question: &Question, testimony: &Testimony, rank: u32, same_host: bool) -> Self {
        let RemoteAccess { key, addresses: (start, end), times: (from, until) } = question.access;
        let first = testimony.accesses.partition_point(|access| access.key < key);
        let mut answer = Self::default();
        for access in testimony.accesses[first..].iter().take_while(|access| access.key == key) {
            answer.is_key_visible = true;
            if start <= access.addresses.0 && access.addresses.1 <= end {
                let is_meanwhile = access.times.1 >= from && access.times.0 <= until;
                if is_meanwhile && (same_host || question.is_plausible) {
                    answer.used_by = Some(rank);
                }
                // Another host's clock cannot prove that it was not meanwhile.
                answer.is_in_doubt |= !same_host;
            }
        }
        answer
    }

    /// `corrupt` has the asking process's damaged messages, in the order in which they were posted.
    pub fn by_checksums(question: &Question, corrupt: &[Message]) -> Self {
        let (start, end) = question.access.addresses;
        let earlier = &corrupt[..corrupt.partition_point(|it| it.posted.0 < question.transfer)];
        let mut meanwhile = earlier.iter().rev().take_while(|it| question.transfer <= it.posted.1);
        Self {
            was_corrupt: meanwhile.any(|it| it.span().overlaps(Span { start, end })),
            ..Self::default()
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            used_by: self.used_by.or(other.used_by),
            was_corrupt: self.was_corrupt || other.was_corrupt,
            is_key_visible: self.is_key_visible || other.is_key_visible,
            is_in_doubt: self.is_in_doubt || other.is_in_doubt,
        }
    }

    /// Whether the peers would have been seen using the key, and were not. Other work requests
    /// prove nothing: NCCL's can be visible in a job where MPI's are hidden.
    pub fn clears(self, question: &Question) -> bool {
        question.has_ended && !self.is_in_doubt && (self.is_key_visible || question.is_key_visible)
    }
}

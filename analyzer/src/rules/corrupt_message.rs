//! A message that arrived with other bytes than it left with.

use super::cross_rank::JobContext;
use super::cross_rank::messages::{Corruption, Message};
use super::{Check, Findings, Rule};
use crate::report::{Address, Finding, Level, Role, Step, words};

pub static RULE: Rule = Rule {
    name: "corrupt-message",
    summary: "What a rank received is not what was sent to it. Needs --verify.",
    cause: &[Role::Send, Role::Receive],
    shown_at: Role::Receive,
    check: Check::Job(check),
    explanation: "\
With `record --verify`, each rank takes the checksum of every point-to-point message as it is sent
and as it is received, and the analysis matches the two. That needs no knowledge of the network, so
it works on closed stacks too. This rule proves that data was corrupted, and another finding usually
names the cause. If a likely stale-registration finding concerns the same message, it becomes
confirmed.

## Example

    rank 0: MPI_Send(halo, ...);   // the buffer holds step 7, but its registration is stale
    rank 1: MPI_Recv(halo, ...);   // gets step 6

## Cure

Fix the other findings on the same buffers first. If there are none and the job has a registration
cache, run again with the cache off (`pinwatch explain leave-pinned`). If the data is still wrong,
suspect the MPI library or the hardware.

## Levels

- confirmed: between two ranks, no send of that tag and size has the checksum that arrived.

## Blind spots

Collective, one-sided and partitioned transfers are not matched, nor is a message that the library
packs without the padding of its long doubles.
The first 131,072 messages of a rank are kept one by one (PINWATCH_VERIFY_MIB, 16 by default, and
at most a quarter of the trace). After those, a running sum still proves corruption between two
ranks, but cannot name the message. If the sums cannot be compared, as in a job that was killed,
the report says that it is incomplete.
",
};

fn check<'a>(job: &'a JobContext) -> Findings<'a> {
    Box::new(job.matching.corruptions.iter().map(|corruption| judge(job, corruption)))
}

fn judge(job: &JobContext, corruption: &Corruption) -> Finding {
    let &Corruption { sender, receiver, message } = corruption;
    let step = |role: Role, verb: &str, rank: u32, message: Message| {
        let step = job
            .rank(rank)
            .and_then(|it| it.messages.steps.get(message.step))
            .cloned()
            .unwrap_or_default();
        let label = format!(
            "in rank {rank}, {} {verb} {} at {:#x}, with tag {}",
            step.api,
            words::bytes(message.bytes),
            message.address,
            message.tag
        );
        Step { role, label, address: Address(message.address), length: message.bytes, ..step }
    };
    let events: Vec<Step> = message
        .iter()
        .flat_map(|&(sent, got)| {
            [step(Role::Send, "sent", sender, sent), step(Role::Receive, "received", receiver, got)]
        })
        .collect();
    let ends = || [sender, receiver].into_iter().filter_map(|rank| job.rank(rank));
    let has_cache = ends().any(|it| it.has_registration_cache);
    let causes = [
        Some("a buffer was changed during the transfer"),
        has_cache.then_some("the transfer used a stale registration"),
        ends().any(|it| it.ipc.has_mappings()).then_some("the transfer used a stale IPC handle"),
        Some("the data was damaged on the way"),
    ];
    let fixes = [
        Some("fix any other findings on these buffers first"),
        has_cache.then_some(
            "run again with the registration cache off; `pinwatch explain leave-pinned` lists the \
             settings",
        ),
    ];
    let mut finding = Finding {
        level: Level::Confirmed,
        ranks: if sender == receiver {
            vec![sender]
        } else {
            vec![sender.min(receiver), sender.max(receiver)]
        },
        count: 1,
        cause: causes.into_iter().flatten().collect::<Vec<_>>().join(", or "),
        fault: "another finding on these buffers usually names the bug. If there is none, suspect \
                the MPI library or the hardware"
            .into(),
        fixes: fixes.into_iter().flatten().map(String::from).collect(),
        addresses: events.iter().map(|step| step.address).collect(),
        events,
        ..Finding::default()
    };
    if message.is_some() {
        finding.message = format!(
            "{} received different data from what {} sent",
            finding.api(Role::Receive),
            finding.api(Role::Send)
        );
        finding.evidence = format!(
            "the checksum of the received data matches no message that rank {sender} sent with \
             this tag and size"
        );
    } else {
        finding.message =
            format!("a message from rank {sender} to rank {receiver} was corrupted on the way");
        finding.evidence =
            "every message that was sent also arrived, but the sums of their checksums differ"
                .into();
        finding.fixes.push(
            "raise PINWATCH_VERIFY_MIB and PINWATCH_MAX_MIB to learn which message it was".into(),
        );
    }
    finding
}

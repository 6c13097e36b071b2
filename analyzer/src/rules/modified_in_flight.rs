//! A buffer whose bytes changed before its transfer had completed.

use pinwatch_trace::{Hold, Intrusion};

use super::{Check, Context, Rule};
use crate::model::Conflict;
use crate::report::{Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "modified-in-flight",
    summary: "The buffer of a pending transfer or a queued upload was changed. Needs --verify.",
    cause: &[Role::Transfer],
    shown_at: Role::Transfer,
    check: Check::Process(check),
    explanation: "\
A pending send, or an asynchronous upload from pinned memory, may read its source at any time
until it completes. Small messages are usually copied at once, so a program that refills the buffer
too early works until they grow. With `record --verify`, pinwatch compares the source's checksum at
the start and at the completion. In the buffer of a pending receive or MPI_Get it looks for a byte
that changes twice, since the arriving data writes each only once.

## Example

    for (int peer = 1; peer < ranks; peer++) {
        fill(buffer, peer);   // the last send may not have read it yet
        MPI_Isend(buffer, n, MPI_INT, peer, 0, comm, &requests[peer]);
    }

## Cure

Use a buffer for each pending transfer, or complete the transfer before the buffer is refilled.

## Levels

- confirmed: the checksum differed, or a byte changed twice.

## Blind spots

pinwatch does not see the store itself, only the two calls around it; --watch-access gives its line.
A change that is undone before the completion is missed. In device or managed memory, only the
sources of MPI calls are compared. A store into the buffer of a pending receive is found only within
its first 512 bytes, for 32 receives at a time, and if the message changes the same byte.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let judge = |conflict: &Conflict| {
        let story = context.conflict_story(conflict, Role::Completion, "found changed data in");
        let (began, ended) = (story.api(Role::Transfer), story.api(Role::Completion));
        let wait = if conflict.in_flight.1.hold == Hold::Queue {
            "synchronize with its stream"
        } else {
            "complete it"
        };
        let (buffer, evidence, cause) = match conflict.in_flight.1.access.writes() {
            true => (
                "destination buffer",
                "a byte of the buffer changed twice, but an arriving message writes each byte \
                 only once",
                "data may arrive at any time until its transfer completes, so either write can be \
                 lost",
            ),
            false => (
                "source buffer",
                "the buffer's checksum changed between the start of the transfer and its \
                 completion",
                "the buffer may be read at any time until the transfer completes, so the new data \
                 may be sent in place of the old",
            ),
        };
        Finding {
            level: Level::Confirmed,
            message: match began == ended {
                // The repeat of a queued copy takes over from it, and so makes the comparison.
                true => {
                    format!("the {buffer} of {began} was changed while the copy was still queued")
                }
                false => format!(
                    "the {buffer} of {began} was changed before {ended} completed the transfer"
                ),
            },
            evidence: evidence.into(),
            cause: cause.into(),
            fault: "the bug is in the program, which wrote to the buffer between these two calls. \
                    Record with --watch-access to find the line"
                .into(),
            fixes: vec![format!(
                "give each pending {began} a buffer of its own, or {wait} before the buffer is \
                 written"
            )],
            ..story
        }
    };
    context
        .history
        .conflicts
        .iter()
        .filter(|conflict| conflict.how == Intrusion::Write)
        .map(judge)
        .collect()
}

//! A transfer or a request that nothing had completed when MPI was finalized.

use pinwatch_trace::{BareRequest, Event, Gauge, Hold, Intrusion, Note, Record, Transfer, facts};

use super::{Check, Context, Rule};
use crate::model::Conflict;
use crate::report::words::counted;
use crate::report::{Address, Finding, Level, Role, Step};

pub static RULE: Rule = Rule {
    name: "unfinished-request",
    summary: "A nonblocking call was never completed.",
    cause: &[Role::Transfer],
    shown_at: Role::Transfer,
    check: Check::Process(check),
    explanation: "\
Every request must be completed or freed before MPI_Finalize. Until then nothing says that a
receive's data has arrived, or that a send's buffer may be used again. The usual cause is a request
variable that is overwritten, or a count in MPI_Waitall that is too small. This holds for requests
with no buffer too: MPI_Ibarrier's, MPI_Comm_idup's, and those of empty messages.

## Example

    MPI_Irecv(from_left, n, MPI_INT, left, 0, comm, &request);
    MPI_Irecv(from_right, n, MPI_INT, right, 0, comm, &request);   // the first request is lost
    MPI_Wait(&request, MPI_STATUS_IGNORE);

## Cure

Keep each request, and complete it with MPI_Wait or MPI_Test. A receive that is no longer wanted
needs MPI_Cancel and then MPI_Wait.

## Levels

- confirmed: the process finalized MPI and exited with the request or transfer still open.
- latent: the request of an active receive was freed, and no other transfer ended after that
  receive began, so no message can have told the program that the data had arrived.

## Blind spots

Generalized requests are not followed. MPI libraries return the same handle for all calls that
complete immediately. If one of those is lost, the report may name the oldest of them rather than
the lost one.
",
};

const COMPLETE_IT: &str = "keep the request and complete it with MPI_Wait or MPI_Test";

fn check(context: &Context) -> Vec<Finding> {
    let (trace, catalog) = (context.trace, &context.trace.catalog);
    let is_every_completion_seen = trace.stopped().is_none()
        && catalog.facts_under(facts::BLIND_SPOT).all(|(name, _)| name != "requests");
    if catalog.fact(facts::FINALIZED).is_none()
        || trace.gauge(Gauge::Exited) == 0
        || !is_every_completion_seen
    {
        return Vec::new();
    }
    let judge = |record: &Record| {
        let Event::Transfer(transfer) = record.event else { return None };
        (record.unfinished() > 0).then_some(())?;
        let cure = match transfer.hold {
            Hold::Request | Hold::Partitioned if transfer.access.writes() => {
                "keep the request and complete it with MPI_Wait; if no message will come, call \
                 MPI_Cancel first"
            }
            Hold::Request | Hold::Partitioned => COMPLETE_IT,
            Hold::Epoch => {
                "complete its request, or close the epoch or the file operation that it belongs to"
            }
            Hold::Call | Hold::Exposure | Hold::Queue | Hold::Kernel => return None,
        };
        let step = context.step(Role::Transfer, "began a transfer of", record);
        let counts = (record.get(Transfer::STARTED), record.get(Transfer::FINISHED));
        Some(Finding {
            addresses: vec![Address(record.span.start)],
            ..never_completed(step, record.unfinished(), counts, cure)
        })
    };
    let bare = trace.notes.iter().filter_map(|note| bare_request(context, note));
    trace.records.iter().filter_map(judge).chain(bare).chain(abandoned_receive(context)).collect()
}

fn bare_request(context: &Context, note: &Record<Note>) -> Option<Finding> {
    let Note::BareRequest(_) = note.event else { return None };
    (note.unfinished() > 0).then_some(())?;
    let step = context.step_at(Role::Transfer, note.site, note.span);
    let step = Step { label: format!("{} began a request with no buffer", step.api), ..step };
    let counts = (note.get(BareRequest::STARTED), note.get(BareRequest::FINISHED));
    Some(never_completed(step, note.unfinished(), counts, COMPLETE_IT))
}

fn never_completed(step: Step, open: u64, (started, finished): (u64, u64), cure: &str) -> Finding {
    let (started, finished) = (counted(started, "time"), counted(finished, "time"));
    Finding {
        level: Level::Confirmed,
        count: open,
        message: format!("{} was never completed", step.api),
        evidence: format!(
            "the operation was started {started} and completed {finished} before MPI_Finalize"
        ),
        cause: "the request variable was overwritten, left out of an MPI_Waitall, or never waited \
                for"
        .into(),
        fault: "the bug is in the program, which must complete every nonblocking call before \
                MPI_Finalize"
            .into(),
        fixes: vec![cure.into()],
        events: vec![step],
        ..Finding::default()
    }
}

/// Reported only for a process's last transfer. A later one could be a reply that proves arrival.
fn abandoned_receive(context: &Context) -> Option<Finding> {
    let is_abandonment = |conflict: &&Conflict| conflict.how == Intrusion::Abandonment;
    let conflict = context.history.conflicts.iter().rfind(is_abandonment)?;
    let receive = conflict.in_flight.0;
    let is_later = |it: &Record| {
        matches!(it.event, Event::Transfer(_))
            && it.seq != receive.seq
            && it.get(Transfer::LATEST).is_some_and(|latest| latest > receive.seq)
    };
    if context.trace.records.iter().any(is_later) {
        return None;
    }
    let story = context.conflict_story(conflict, Role::Abandonment, "freed the request for");
    Some(Finding {
        level: Level::Latent,
        message: format!(
            "the request of {} was freed instead of completed",
            story.api(Role::Transfer)
        ),
        evidence: "the receive was active and not cancelled, and no later message could have told \
                   the program that its data had arrived"
            .into(),
        missing_link: Some(
            "the trace does not show whether the program read the buffer before the message \
             arrived"
                .into(),
        ),
        cause: "once the request is freed, the program cannot know when the data has arrived"
            .into(),
        fault: "the bug is in the program: the MPI standard says never to free an active receive"
            .into(),
        fixes: vec![
            "complete the request with MPI_Wait; if no message will come, call MPI_Cancel first"
                .into(),
        ],
        ..story
    })
}

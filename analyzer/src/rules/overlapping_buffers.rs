//! Two transfers that share bytes at one time, when one of them writes.

use pinwatch_trace::{Hold, Intrusion, Record, Transfer};

use super::{Check, Context, Rule};
use crate::model::Conflict;
use crate::report::{Finding, Level, Role, words};

pub static RULE: Rule = Rule {
    name: "overlapping-buffers",
    summary: "Bytes that one transfer writes were in use by another at the same time.",
    cause: &[Role::Transfer, Role::Use],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
From the start of a receive until its completion, its buffer is the library's, and the buffer of a
send may be read at any time until then. If two transfers share bytes and one writes them, the
result depends on timing. Bytes are compared, so interleaved datatypes are fine, and so are several
sends from one buffer.

## Example

    MPI_Irecv(field, n, MPI_DOUBLE, left, 0, comm, &request);
    MPI_Send(field, n, MPI_DOUBLE, right, 0, comm);   // old values, new ones or a mixture
    MPI_Wait(&request, MPI_STATUS_IGNORE);

## Cure

Give each transfer its own buffer, or complete the first before the second begins. Within one
call, use MPI_IN_PLACE or MPI_Sendrecv_replace.

## Levels

- confirmed: the two shared bytes.
- latent: a receive had room that reached into the other buffer, but its messages were shorter.

## Blind spots

The program's own loads and stores are not seen; `--verify` catches stores to a pending send. Nor
are accesses to a window's memory. If a datatype is too scattered to be followed byte by byte, a
transfer within its bounds makes the report incomplete.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let judge = |conflict: &Conflict| match (conflict.how, conflict.intruder) {
        (Intrusion::Itself, _) => Some(with_itself(context, conflict)),
        (Intrusion::Transfer, Some(intruder)) if !conflict.in_flight.1.is_stream_ordered() => {
            Some(with_another(context, conflict, intruder))
        }
        _ => None,
    };
    context.history.conflicts.iter().filter_map(judge).collect()
}

fn with_another(context: &Context, conflict: &Conflict, intruder: (&Record, Transfer)) -> Finding {
    let story = context.conflict_story(conflict, Role::Use, "used");
    let (first, second, shared) =
        (story.api(Role::Transfer), story.api(Role::Use), conflict.record.span);
    let stops_short = |(record, transfer): (&Record, Transfer)| {
        let received = record.get(Transfer::RECEIVED).filter(|_| transfer.layout == 0);
        received.is_some_and(|bytes| record.span.start.saturating_add(bytes) <= shared.start)
    };
    let is_harmless = stops_short(conflict.in_flight) || stops_short(intruder);
    let is_one_call = conflict.in_flight.0.site == intruder.0.site
        && conflict.in_flight.1.access != intruder.1.access;
    Finding {
        level: if is_harmless { Level::Latent } else { Level::Confirmed },
        message: match is_one_call {
            true => format!("{second} was given the same bytes to read and to write"),
            false => {
                format!("{second} was given bytes that an earlier {first} still had in flight")
            }
        },
        evidence: format!(
            "the two buffers share {} at {:#x}, and {}",
            words::bytes(shared.len()),
            shared.start,
            match (conflict.in_flight.1.access.writes(), intruder.1.access.writes()) {
                (true, true) => "both are written",
                (true, false) => "the first is written while the second is read",
                (false, _) => "the second is written while the first is read",
            }
        ),
        missing_link: is_harmless.then(|| {
            "a message long enough to reach the shared bytes, so this run was unharmed".into()
        }),
        cause: "MPI may read or write a buffer at any time until its transfer completes".into(),
        fault: "the program's: a buffer that is being written must not be in any other use".into(),
        fixes: vec![match (is_one_call, conflict.in_flight.1.hold) {
            (true, _) => "use separate buffers, or MPI_IN_PLACE, or MPI_Sendrecv_replace".into(),
            (_, Hold::Epoch) => {
                "use a separate buffer, or flush or synchronise between the two calls".into()
            }
            (_, Hold::Call) => {
                format!("use a separate buffer, or wait for the thread that is in {first}")
            }
            _ => format!("use a separate buffer, or complete the earlier {first} first"),
        }],
        ..story
    }
}

fn with_itself(context: &Context, conflict: &Conflict) -> Finding {
    let mut story = context.conflict_story(conflict, Role::Use, "used");
    story.events.pop();
    Finding {
        level: Level::Confirmed,
        message: format!("{} was to write some bytes twice", story.api(Role::Transfer)),
        evidence: "its elements add up to more bytes than they cover".into(),
        cause: "the blocks of its datatype, or its counts and displacements, overlap".into(),
        fault: "the program's: only a buffer that is sent may name a byte twice".into(),
        fixes: vec![
            "make each stride or displacement at least as large as the block before it".into(),
        ],
        ..story
    }
}

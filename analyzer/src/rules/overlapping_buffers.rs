//! Two transfers that share bytes at one time, when one of them writes.

use pinwatch_trace::{Hold, Intrusion, Record, Transfer};

use super::{Check, Context, Rule, queued_work};
use crate::model::Conflict;
use crate::report::{Finding, Level, Role, words};

pub static RULE: Rule = Rule {
    name: "overlapping-buffers",
    summary: "Bytes that one transfer, copy or kernel writes were in use by another at the same time.",
    cause: &[Role::Transfer, Role::Use],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
From the start of a receive until its completion, its buffer is the library's, and the buffer of a
send may be read at any time until then. If two transfers share bytes and one writes them, the
result depends on timing. Bytes are compared, so interleaved datatypes are fine, and so are several
sends from one buffer. The same holds for GPU work that is queued while a transfer is pending, and for
work in two streams that no event orders.

## Example

    MPI_Irecv(field, n, MPI_DOUBLE, left, 0, comm, &request);
    MPI_Send(field, n, MPI_DOUBLE, right, 0, comm);   // old values, new ones or a mixture
    MPI_Wait(&request, MPI_STATUS_IGNORE);

## Cure

Give each transfer its own buffer, or complete the first before the second begins. Within one
call, use MPI_IN_PLACE or MPI_Sendrecv_replace. Order two streams with cudaStreamWaitEvent. If a
pool gave the memory out again, tell it of the other stream, as with record_stream in PyTorch.

## Levels

- confirmed: the two shared bytes. For a kernel, `--verify` saw it write them.
- likely: a kernel was given a block of which the other side writes every byte. With `--verify`,
  also a kernel whose input is overwritten.
- latent: a receive had room that reached into the other buffer, but its messages were shorter. Also
  a kernel whose writes only `--verify` would show, and two kernels that both wrote one byte.

## Blind spots

The program's own loads and stores are not seen; `--verify` catches stores to a pending send. Nor
are accesses to a window's memory. If a datatype is too scattered to be followed byte by byte, a
transfer within its bounds makes the report incomplete. Two kernels are compared only with
`--verify`, and the limits of unsynchronized-gpu-work hold here too.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let judge = |conflict: &Conflict| match (conflict.how, conflict.intruder) {
        (Intrusion::Itself, _) => Some(with_itself(context, conflict)),
        (Intrusion::Transfer, Some(intruder)) if !conflict.in_flight.1.is_stream_ordered() => {
            Some(queued_work::graded(with_another(context, conflict, intruder), conflict))
        }
        (Intrusion::Transfer, Some(intruder)) if intruder.1.is_stream_ordered() => {
            Some(queued_work::graded(across_streams(context, conflict, intruder), conflict))
        }
        _ => None,
    };
    context.history.conflicts.iter().filter_map(judge).collect()
}

fn with_another(context: &Context, conflict: &Conflict, intruder: (&Record, Transfer)) -> Finding {
    let story = context.conflict_story(conflict, Role::Use, "used");
    let (first, second, shared) =
        (story.api(Role::Transfer), story.api(Role::Use), conflict.record.span);
    let is_harmless = conflict.stops_short();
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

fn across_streams(
    context: &Context,
    conflict: &Conflict,
    intruder: (&Record, Transfer),
) -> Finding {
    let finding = with_another(context, conflict, intruder);
    let (first, second) = (finding.api(Role::Transfer), finding.api(Role::Use));
    Finding {
        message: format!("{second} was given bytes that an earlier {first} in another stream may still have been using"),
        cause: "work in two streams runs in any order, unless an event or a wait orders it".into(),
        fixes: vec![
            format!("record an event after the earlier {first}, and make the second stream wait for it with cudaStreamWaitEvent"),
            "if a pool gave the memory out again, tell it of the first stream: in PyTorch, call record_stream on the tensor".into(),
        ],
        ..finding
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

//! Two transfers that share bytes at one time, when one of them writes.

use pinwatch_trace::{Hold, Intrusion, Record, Transfer};

use super::{Check, Context, Rule, queued_work};
use crate::libraries::setup;
use crate::model::Conflict;
use crate::report::{Finding, Level, Role, words};

pub static RULE: Rule = Rule {
    name: "overlapping-buffers",
    summary: "Bytes that one transfer, copy or kernel writes were in use by another at the same \
              time.",
    cause: &[Role::Transfer, Role::Use],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
From the start of a receive until its completion, its buffer belongs to the library, and the buffer
of a send may be read at any time until then. If two transfers share bytes and one writes them, the
result depends on timing. Bytes are compared, so interleaved datatypes are fine, and so are several
sends from one buffer. The same holds for GPU work that is queued while a transfer is pending, and
for work in two streams that no event orders.

## Example

    MPI_Irecv(field, n, MPI_DOUBLE, left, 0, comm, &request);
    MPI_Send(field, n, MPI_DOUBLE, right, 0, comm);   // old values, new ones or a mixture
    MPI_Wait(&request, MPI_STATUS_IGNORE);

## Cure

Give each transfer its own buffer, or complete the first before the second begins. Within one call,
use MPI_IN_PLACE or MPI_Sendrecv_replace. Order two streams with cudaStreamWaitEvent. If a memory
pool reused the block, tell the pool about the other stream, as with record_stream in PyTorch.

## Levels

- confirmed: the two buffers overlapped. For a kernel, `--verify` saw it write them.
- likely: a kernel was given a block that the other operation overwrites completely. With
  `--verify`, also a kernel whose input is overwritten.
- latent: a receive's count reached into the other buffer, but its messages were shorter. Also a
  kernel whose writes only `--verify` would show, and two kernels that both wrote one byte.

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
            true => format!("the send and receive buffers of {second} overlap"),
            false => {
                format!(
                    "the buffer of {second} overlaps the buffer of an earlier {first} that is \
                     still pending"
                )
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
            "no message was long enough to reach the shared bytes, so this run was unharmed".into()
        }),
        cause: "MPI may read or write a buffer at any time until its transfer completes".into(),
        fault: "the bug is in the program, which must not use a buffer while another operation \
                may write to it"
            .into(),
        fixes: vec![match (is_one_call, conflict.in_flight.1.hold) {
            (true, _) => "use separate buffers, or MPI_IN_PLACE, or MPI_Sendrecv_replace".into(),
            (_, Hold::Epoch) => {
                "use a separate buffer, or flush or synchronize between the two calls".into()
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
    let wait = format!(
        "record an event after the earlier {first}, and make the second stream wait for it with \
         cudaStreamWaitEvent"
    );
    let pool = setup::has_pytorch(&context.trace.catalog).then(|| {
        "if PyTorch's allocator reused the memory, call record_stream on the tensor, so that the \
         allocator waits for the first stream"
            .into()
    });
    Finding {
        message: format!(
            "{second} uses memory that an earlier {first} in another stream may still be using"
        ),
        cause: "work in two streams runs in any order, unless an event or a wait orders it".into(),
        fixes: [wait].into_iter().chain(pool).collect(),
        ..finding
    }
}

fn with_itself(context: &Context, conflict: &Conflict) -> Finding {
    let mut story = context.conflict_story(conflict, Role::Use, "used");
    story.events.pop();
    Finding {
        level: Level::Confirmed,
        message: format!("the receive buffer of {} overlaps itself", story.api(Role::Transfer)),
        evidence: "the sizes of the buffer's elements add up to more than the memory that they \
                   cover"
            .into(),
        cause: "the blocks of its datatype, or its counts and displacements, overlap".into(),
        fault: "the bug is in the program: MPI allows overlapping elements only in a send buffer"
            .into(),
        fixes: vec![
            "make each stride or displacement at least as large as the block before it".into(),
        ],
        ..story
    }
}

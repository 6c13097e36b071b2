//! A buffer that begins in a heap, pinned, managed or device block and ends beyond it.

use pinwatch_trace::{Event, Hold, MemoryKind, Record, Span, Straying, Transfer};

use super::{Check, Context, Rule};
use crate::model::InvalidAccess;
use crate::report::{Finding, Level, Role, words};

pub static RULE: Rule = Rule {
    name: "out-of-bounds",
    summary: "An MPI call, a copy or a memset ran past the end of a heap or CUDA block.",
    // A library passes an oversized buffer on, so only the block identifies the cause.
    cause: &[Role::Allocation],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
The heap and CUDA pack small blocks side by side, so an MPI call that runs past one reads or
overwrites the next, and past a large one it crashes. CUDA refuses such a copy or memset with an
error that is easily ignored.

## Example

    cudaHostAlloc(&halo, n * sizeof(float), 0);
    MPI_Recv(halo, n, MPI_DOUBLE, peer, 0, comm, &status);   // twice the block

## Cure

Make the count, the datatype and the offset fit the block, or allocate more.

## Levels

- confirmed: the buffer's last byte lies beyond the block, and for a copy or memset the call failed.
- latent: a receive's count reached past the end of the block, but its messages were shorter; or a
  window or an attached buffer is larger than its block.

## Blind spots

Arrays on the stack or in static memory, mappings, and the blocks inside a program's own pool are not
checked, nor are kernels. Heap blocks are checked for MPI calls, and only with glibc's allocator. A
buffer that begins before or after its block is missed, and so is a datatype whose parts could lie
in several blocks. The finding names the allocation of a heap block only if that has at least 64 KiB
and was made after the first MPI or CUDA call.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let overruns =
        context.history.invalid_accesses().filter(|invalid| invalid.how == Straying::PastEnd);
    overruns.filter_map(|invalid| judge(context, &invalid)).collect()
}

fn judge(context: &Context, invalid: &InvalidAccess) -> Option<Finding> {
    let (span, block) = (invalid.record.span, invalid.block.span);
    let ending = match invalid.error() {
        // The driver accepted the range, so the block must be larger than the trace shows.
        Some(0) => return None,
        Some(error) => format!(", and the driver returned error {error}"),
        None if invalid.was_fatal(context.trace) => {
            ", and the process died during the transfer".into()
        }
        None => String::new(),
    };
    let is_harmless = invalid.transfer.is_some_and(|record| stops_within(context, record, block));
    let is_exposure = invalid
        .transfer
        .is_some_and(|it| matches!(it.event, Event::Transfer(it) if it.hold == Hold::Exposure))
        && invalid.kind == MemoryKind::Heap;
    let (story, excess) =
        (context.invalid_access_story(invalid), span.end.saturating_sub(block.end));
    let (size, allocator) = match invalid.has_known_origin() {
        true => (String::new(), story.api(Role::Allocation)),
        false => (format!(" of {}", words::bytes(block.len())), "the allocator"),
    };
    Some(Finding {
        level: if is_harmless || is_exposure { Level::Latent } else { Level::Confirmed },
        message: format!(
            "the buffer of {} extends {} past the end of its {} block",
            story.api(Role::Use),
            words::bytes(excess),
            invalid.memory()
        ),
        evidence: format!(
            "the block{size} ends at {:#x}, but the buffer ends at {:#x}{ending}",
            block.end, span.end
        ),
        missing_link: is_harmless
            .then(|| {
                "no message was long enough to pass the end of the block, so this run was unharmed"
                    .into()
            })
            .or(is_exposure.then(|| {
                "the traces show no access past the end of the block by MPI or by another rank"
                    .into()
            })),
        cause: "the size and the offset add up to more than was allocated".into(),
        fault: "the bug is in the program, which must pass a buffer that fits in its allocation"
            .into(),
        fixes: vec![format!(
            "correct the size or the offset, or ask {allocator} for at least {} bytes",
            span.end.saturating_sub(block.start)
        )],
        ..story
    })
}

/// Whether the messages of a receive all ended inside `block`. They are taken to fill the rows of a
/// strided buffer from the lowest up.
fn stops_within(context: &Context, receive: &Record, block: Span) -> bool {
    let (Event::Transfer(Transfer { layout, .. }), Some(received)) =
        (receive.event, receive.get(Transfer::RECEIVED))
    else {
        return false;
    };
    let reach = match context.trace.catalog.layouts.get(&layout).map(Vec::as_slice) {
        _ if layout == 0 || received == 0 => received,
        Some([row]) if row.length > 0 => {
            let (full_rows, rest) = ((received - 1) / row.length, (received - 1) % row.length + 1);
            full_rows.saturating_mul(row.stride).saturating_add(rest)
        }
        _ => return false,
    };
    receive.span.start.saturating_add(reach) <= block.end
}

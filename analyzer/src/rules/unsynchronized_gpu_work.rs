//! An MPI call on a buffer that queued GPU work had yet to use.

use pinwatch_trace::{Access, Hold, Intrusion, KernelUse, Transfer};

use super::{Check, Context, Rule, queued_work};
use crate::model::Conflict;
use crate::report::{Finding, Level, Role, words};

pub static RULE: Rule = Rule {
    name: "unsynchronized-gpu-work",
    summary: "MPI used a buffer while a copy, memset or kernel on it was still queued.",
    cause: &[Role::Transfer, Role::Use],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
MPI knows nothing of streams. An asynchronous copy returns before it has run, and so do a launch and
a plain cudaMemset or cudaMemcpy within the device. Unless something waits for that work, a send may
take the old bytes, and a receive may overwrite what is yet to be uploaded. An idle GPU is usually
quick enough to hide this.

## Example

    cudaMemcpyAsync(halo, field, bytes, cudaMemcpyDeviceToHost, stream);
    MPI_Send(halo, n, MPI_DOUBLE, peer, 0, comm);   // the last step's halo

## Cure

Call cudaStreamSynchronize on that stream first, or wait for an event that was recorded after the
work. The default stream does not wait for a non-blocking stream, and with per-thread default
streams it waits for no other stream.

## Levels

- confirmed: the MPI call shared bytes with a copy or memset that the program had not waited for.
  With `--verify`, also with a kernel that was seen to write them.
- likely: a receive covers a whole block that a queued kernel was given. With `--verify`, also a
  receive into a kernel's input, and a change of pinned or managed memory that starts where a
  kernel's argument points.
- latent: a send begins at a queued kernel's argument, and only `--verify` would tell whether the
  kernel writes there. Also work that was waited for by chance: by a large upload from pageable
  memory, or because the MPI library had set SYNC_MEMOPS.

## Blind spots

A kernel's loads are not seen, nor is a pointer that it finds in memory, nor a store that leaves the
bytes as they were. Work gives no finding, but is counted in the report, if the host may have learnt
that it was done from a flag or a host function, or if it may have been waiting for the host. A
graph is not checked if it has nodes other than kernels, copies and memsets.
",
};

fn check(context: &Context) -> Vec<Finding> {
    context.history.conflicts.iter().filter_map(|conflict| judge(context, conflict)).collect()
}

fn judge(context: &Context, conflict: &Conflict) -> Option<Finding> {
    let ((record, work), (used, usage)) = (conflict.in_flight, conflict.intruder?);
    if conflict.how != Intrusion::Transfer || !work.is_stream_ordered() || usage.is_stream_ordered()
    {
        return None;
    }
    let (story, shared) =
        (context.conflict_story(conflict, Role::Use, "used"), conflict.record.span);
    let (queued, call) = (story.api(Role::Transfer), story.api(Role::Use));
    let mut evidence = format!(
        "both calls use {} at {:#x}, and the program did not synchronize with the queued work \
         between them",
        words::bytes(shared.len()),
        shared.start
    );
    let mut missing_link =
        conflict.stops_short().then_some("the messages were too short to reach the shared bytes");
    // Version 1 compared only the first bytes behind an argument, and has no evidence.
    if work.hold == Hold::Kernel && conflict.kernel == KernelUse::None {
        record
            .get(Transfer::RECEIVED)
            .filter(|_| usage.access == Access::Read && used.span.start == record.span.start)?;
        evidence = "the message begins at the kernel's argument, and the bytes there changed \
                    while it was queued"
            .into();
        missing_link = Some("the trace does not show which bytes the kernel writes, or when");
    }
    let finding = Finding {
        level: if missing_link.is_some() { Level::Latent } else { Level::Confirmed },
        message: format!("{call} used a buffer without waiting for {queued} to finish with it"),
        evidence,
        missing_link: missing_link.map(String::from),
        cause: format!("{queued} only queues its work, and MPI does not wait for streams"),
        fault: "the bug is in the program, which must wait for the GPU before it passes the \
                buffer to MPI"
            .into(),
        fixes: vec![format!(
            "before {call}, call cudaStreamSynchronize on the stream of {queued}, or wait for an \
             event recorded after it"
        )],
        ..story
    };
    Some(queued_work::graded(finding, conflict))
}

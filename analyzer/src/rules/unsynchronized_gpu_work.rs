//! An MPI call on a buffer that queued GPU work had yet to use.

use pinwatch_trace::{Access, Hold, Intrusion, Transfer};

use super::{Check, Context, Rule};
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

- confirmed: the MPI call shared bytes with a copy or memset that no wait had covered.
- latent: a send began at an address in pinned memory that a queued kernel had as an argument, and
  the bytes there had changed by the time that the kernel was waited for.

## Blind spots

Kernels that write device memory are not judged. Nothing is said where the host and a stream can
signal each other: around a host function, a stream memory operation, an event of another process, a
kernel that can reach host memory or whose arguments are unknown, a download of up to 8 bytes, or a
graph that was not captured whole. The last 1,024 buffers in a stream are followed one by one. If
memory within the bounds of older ones is used or freed before a wait, the report is incomplete.
",
};

fn check(context: &Context) -> Vec<Finding> {
    context.history.conflicts.iter().filter_map(|conflict| judge(context, conflict)).collect()
}

fn judge(context: &Context, conflict: &Conflict) -> Option<Finding> {
    let ((record, work), (used, usage)) = (conflict.in_flight, conflict.intruder?);
    if conflict.how != Intrusion::Transfer || !work.is_stream_ordered() {
        return None;
    }
    let is_kernel = work.hold == Hold::Kernel;
    let was_packed = usage.access == Access::Read
        && used.span.start == record.span.start
        && record.get(Transfer::RECEIVED).is_some();
    let (shared, received) = (conflict.record.span, used.get(Transfer::RECEIVED));
    let stops_short = usage.layout == 0
        && received.is_some_and(|bytes| used.span.start.saturating_add(bytes) <= shared.start);
    if is_kernel && !was_packed {
        return None;
    }
    let mut story = context.conflict_story(conflict, Role::Use, "used");
    if let Some(step) = story.events.iter_mut().find(|step| step.role == Role::Transfer) {
        step.label = match is_kernel {
            true => format!("{} queued a kernel with the argument {:#x}", step.api, step.address.0),
            false => step.label.replace("began to", "was queued to"),
        };
    }
    let (queued, call) = (story.api(Role::Transfer), story.api(Role::Use));
    let missing_link = match (is_kernel, stops_short) {
        (true, _) => Some("which bytes the kernel writes, and when, cannot be seen"),
        (_, true) => Some("the messages were too short to reach the shared bytes"),
        _ => None,
    };
    Some(Finding {
        level: if missing_link.is_some() { Level::Latent } else { Level::Confirmed },
        message: format!("{call} used a buffer before the work of {queued} had been waited for"),
        evidence: match is_kernel {
            true => "the message begins at the kernel's argument, and the bytes there changed while it was queued".into(),
            false => format!(
                "they share {} at {:#x}, and no wait in between covered the queued work",
                words::bytes(shared.len()),
                shared.start
            ),
        },
        missing_link: missing_link.map(String::from),
        cause: format!("{queued} only queues its work, and MPI does not wait for streams"),
        fault: "the program's: GPU work must be complete before MPI gets its buffer".into(),
        fixes: vec![format!(
            "before {call}, call cudaStreamSynchronize on the stream of {queued}, or wait for an event recorded after it"
        )],
        ..story
    })
}

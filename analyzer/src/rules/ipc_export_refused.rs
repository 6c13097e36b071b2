//! A block that the MPI library could not share with a peer, in a job that then ended.

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{Event, MemoryKind, Note, Transfer, facts};

use super::{Check, Context, Rule, story};
use crate::report::{Address, Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "ipc-export-refused",
    summary: "The job died after MPI had failed to get an IPC handle for a device block.",
    cause: &[Role::Allocation],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
Within a node, a CUDA-aware MPI library sends device memory by giving its peer an IPC handle.
cudaIpcGetMemHandle works only for blocks from cudaMalloc. It fails for those of cudaMallocAsync and
of cuMemMap, which PyTorch's expandable segments use. Some libraries then send the data another way,
and MVAPICH 4.1 crashes.

## Example

    cudaMallocAsync(&block, bytes, stream);
    cudaStreamSynchronize(stream);
    MPI_Send(block, n, MPI_DOUBLE, peer, 0, comm);   // dies inside the library

## Cure

Allocate the buffers that MPI sends with cudaMalloc, or copy into such a buffer first.

## Levels

- likely: the driver refused the handle inside an MPI call, that transfer never completed, and the
  process never reached MPI_Finalize.

## Blind spots

Only a process's last refusal is kept.
",
};

fn check(context: &Context) -> Vec<Finding> {
    context
        .trace
        .catalog
        .fact(facts::FINALIZED)
        .map_or_else(|| judge(context), |_| None)
        .into_iter()
        .collect()
}

fn judge(context: &Context) -> Option<Finding> {
    let (note, refusal) = context.trace.notes.iter().rev().find_map(|note| match note.event {
        Note::ExportRefused(refusal) => Some((note, refusal)),
        _ => None,
    })?;
    let block = context.history.record(refusal.block.get()?)?;
    // Host memory has no handle either, but a library asks for one only if it mistakes the kind.
    matches!(block.event, Event::Allocation(it) if it.kind == MemoryKind::Device).then_some(())?;
    let (record, transfer) = context.history.transfer(refusal.transfer.get()?)?;
    (record.get(Transfer::FINISHED) < record.get(REPEATS).max(1)).then_some(())?;
    let mut export = context.step_at(Role::Export, note.site, note.span);
    export.label =
        format!("inside the library, {} failed with error {}", export.call, { refusal.error });
    let story = Finding {
        events: vec![
            context.step(Role::Allocation, "allocated", block),
            context.step(Role::Use, story::intent(transfer.access), record),
            export,
        ],
        ..Finding::default()
    };
    let (allocation, call) = (story.api(Role::Allocation), story.api(Role::Use));
    Some(Finding {
        level: Level::Likely,
        count: 1,
        message: format!(
            "{call} could not get a CUDA IPC handle for memory from {allocation}, and never \
             completed"
        ),
        evidence: "the CUDA driver refused to make an IPC handle for the block, and the process \
                   ended with the transfer still pending"
            .into(),
        missing_link: Some(
            "the trace does not prove that this refusal is what ended the job".into(),
        ),
        cause: "MPI shares device memory within a node through IPC handles, and only memory from \
                cudaMalloc can have one"
            .into(),
        fault: "the program is correct. The bug is in the MPI library, which should have sent the \
                data another way"
            .into(),
        fixes: vec![format!(
            "allocate the buffer of {call} with cudaMalloc, or copy the data into such a block \
             first"
        )],
        addresses: vec![Address(block.span.start)],
        ..story
    })
}

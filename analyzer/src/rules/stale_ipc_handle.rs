//! An IPC mapping or handle that was used after its owner had freed the block.

use super::cross_rank::JobContext;
use super::cross_rank::ipc::{self, SharedBlock};
use super::{Check, Findings, Rule};
use crate::report::{Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "stale-ipc-handle",
    summary: "A rank used an IPC mapping of device memory that its owner had freed.",
    cause: &[Role::Mapping, Role::Release],
    shown_at: Role::Mapping,
    check: Check::Job(check),
    explanation: "\
An IPC mapping holds the memory that was exported, not its address. When the owner frees the block
and gets the same address again, the mapping still reaches the old memory: reads get old bytes,
writes are lost, and no call fails. CUDA-aware MPI libraries cache such mappings within a node.

## Example

    owner: cudaIpcGetMemHandle(&handle, block);
    peer:  cudaIpcOpenMemHandle(&mapping, handle, ...);
    owner: cudaFree(block); cudaMalloc(&block, bytes);   // the same address, other memory
    peer:  cudaMemcpy(mine, mapping, bytes, ...);        // the old bytes

## Cure

Close every mapping before the owner frees the block, and exchange a new handle for the new block.
If the MPI library made the mapping, allocate the buffer once and keep it.

## Levels

- confirmed: a copy or memset began on the mapping after the free had returned, or the handle was
  refused after it.

## Blind spots

Kernels and MPI calls that use a mapping are not seen, only the copies that they make. Nor is
memory that is shared through a file descriptor or a pool. Of the blocks and mappings that have
ended, a process keeps about 43,000 in a trace of 64 MiB. Past that, the report is incomplete.
",
};

fn check<'a>(job: &'a JobContext) -> Findings<'a> {
    Box::new(ipc::join(job.participants).into_iter().filter_map(|share| judge(&share)))
}

fn judge(share: &SharedBlock) -> Option<Finding> {
    let (mapping, freed, owner) = (share.mapping, share.block.free.time, share.owner.member.rank);
    let (role, evidence, usage) = if mapping.error != 0 {
        (mapping.open.time > freed).then_some(())?;
        (Role::Mapping, format!("the driver returned error {}", mapping.error), None)
    } else {
        let (call, writes) = mapping.last_use.filter(|(call, _)| call.time > freed)?;
        let verb = if writes { "wrote" } else { "read" };
        let evidence = format!("the mapping was used after the free in rank {owner} had returned");
        (Role::Use, evidence, Some(ipc::step(share.peer, Role::Use, verb, call)))
    };
    let story =
        Finding { events: share.story().into_iter().chain(usage).collect(), ..Finding::default() };
    let (fault, fix) = match mapping.is_by_mpi {
        true => (
            "the MPI library's: it kept the handle in a cache, and missed the free",
            "allocate the device buffer once and keep it, or switch off the library's IPC cache",
        ),
        false => (
            "the program's: a block must outlive its handles and mappings",
            "call cudaIpcCloseMemHandle before the owner frees the block, and send a new handle for each new block",
        ),
    };
    Some(Finding {
        level: Level::Confirmed,
        ranks: share.ranks(),
        count: 1,
        message: format!(
            "{} used the IPC handle of a block that its owner had freed",
            story.api(role)
        ),
        evidence,
        cause:
            "a handle names the memory that was exported, not the block that has its address now"
                .into(),
        fault: fault.into(),
        fixes: vec![fix.into()],
        addresses: vec![story.events[0].address],
        ..story
    })
}

//! An IPC mapping or handle that was used after its owner had freed the block.

use super::cross_rank::JobContext;
use super::cross_rank::ipc::{self, SharedBlock};
use super::{Check, Findings, Rule, queued_work, story};
use crate::report::{Finding, Level, RepairGroup, Role};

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
If the MPI library made the mapping, allocate the buffer once and keep it. In MPICH and MVAPICH,
MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE=disabled turns that cache off. `--guard` does not repair this.

## Levels

- confirmed: a copy or memset began on the mapping after the free had returned, or the handle was
  refused after it.
- likely: a kernel was given an address in the mapping after the free.

## Blind spots

An MPI call that uses a mapping is seen only through the copies and kernels that it queues. Memory
that is shared through a file descriptor or a pool is not seen. Of the blocks and mappings that have
ended, a process keeps about 43,000 in a trace of 64 MiB. Past that, the report is incomplete.
",
};

fn check<'a>(job: &'a JobContext) -> Findings<'a> {
    Box::new(ipc::join(job.participants).into_iter().filter_map(|share| judge(&share)))
}

const UNGUARDED: &str = "the guard does not repair the IPC mappings of device memory";

/// Under `--guard`: each free that left a stale mapping behind, with a rank that it concerns.
pub(super) fn not_repaired(job: &JobContext) -> Vec<(u32, RepairGroup)> {
    let group = |Finding { ranks, count, events, .. }| {
        let release = events.into_iter().find(|step| step.role == Role::Release)?;
        Some((
            *ranks.first()?,
            RepairGroup { remedy: "unguarded".into(), message: UNGUARDED.into(), count, release },
        ))
    };
    let is_guarded = job.participants.iter().any(|it| it.ipc.is_guarded);
    let findings = if is_guarded { RULE.apply_to_job(job) } else { Vec::new() };
    findings.into_iter().filter_map(|it| group(it.finding)).collect()
}

fn judge(share: &SharedBlock) -> Option<Finding> {
    let (mapping, freed, owner) = (share.mapping, share.block.free.time, share.owner.member.rank);
    let late = || mapping.uses.iter().filter(|it| it.latest.time > freed);
    let count = late()
        .map(|it| if it.first_time > freed { it.count } else { 1 })
        .fold(0, u64::saturating_add);
    let shown = late().max_by_key(|it| (!it.is_kernel, it.latest.time));
    let is_kernel = shown.is_some_and(|it| it.is_kernel);
    let (role, evidence, usage) = if mapping.error != 0 {
        (mapping.open.time > freed).then_some(())?;
        (Role::Mapping, format!("the driver returned error {}", mapping.error), None)
    } else {
        let verb = match shown?.writes {
            _ if is_kernel => "gave a kernel",
            true => "wrote",
            false => "read",
        };
        let evidence = format!("the mapping was used after the free in rank {owner} had returned");
        (Role::Use, evidence, Some(ipc::step(share.peer, Role::Use, verb, shown?.latest)))
    };
    let story =
        Finding { events: share.story().into_iter().chain(usage).collect(), ..Finding::default() };
    let (fault, fix) = match mapping.is_by_mpi {
        true => (
            "the program is correct. The bug is in the MPI library, which cached the handle and \
             missed the free",
            "allocate the device buffer once and keep it, or switch off the library's IPC cache",
        ),
        false => (
            "the bug is in the program, which must keep a block until its handles and mappings \
             are no longer used",
            "call cudaIpcCloseMemHandle before the owner frees the block, and send a new handle \
             for each new block",
        ),
    };
    let setting = share.peer.ipc.cache_off.clone().filter(|_| mapping.is_by_mpi);
    let advice = setting
        .iter()
        .map(|it| format!("with no rebuild: set {it} for the job, which turns that cache off"));
    let finding = Finding {
        level: if is_kernel { Level::Likely } else { Level::Confirmed },
        missing_link: is_kernel.then(|| queued_work::UNSEEN_ACCESS.into()),
        ranks: share.ranks(),
        count: count.max(1),
        message: format!(
            "{} used the IPC handle of a block that its owner had freed",
            story.api(role)
        ),
        evidence,
        cause: "an IPC handle keeps pointing to the old memory, even if a new block gets the same \
                address"
            .into(),
        fault: fault.into(),
        fixes: advice.chain([fix.into()]).collect(),
        settings: setting.into_iter().collect(),
        addresses: vec![story.events[0].address],
        ..story
    };
    Some(if share.peer.ipc.is_guarded { story::not_repaired(finding, UNGUARDED) } else { finding })
}

//! Freed device memory that piles up behind a peer's IPC mappings.

use super::cross_rank::JobContext;
use super::cross_rank::ipc::{self, SharedBlock};
use super::{Check, Findings, Rule, growth};
use crate::report::{Finding, Level, Role, words};

pub static RULE: Rule = Rule {
    name: "retained-by-peer",
    summary: "Device memory was freed again and again while a peer kept it mapped.",
    cause: &[Role::Mapping],
    shown_at: Role::Mapping,
    check: Check::Job(check),
    explanation: "\
cudaFree does not release the memory while another process has the block mapped. If a peer opens a
handle at each step and never closes it, the GPU runs out of memory although everything was freed.

## Example

    for (;;) {
        owner: cudaMalloc(&block, bytes); cudaIpcGetMemHandle(&handle, block);
        peer:  cudaIpcOpenMemHandle(&mapping, handle, ...);   // never closed
        owner: cudaFree(block);
    }

## Cure

Call cudaIpcCloseMemHandle for each mapping. If the MPI library made them, reuse the device buffers.

## Levels

- latent: when the peer opened its last mapping, at least 16 earlier ones from that line, and at
  least half of them all, held freed blocks. If those take 256 MiB, 8 are enough.

## Blind spots

A cache that is still filling when the run ends looks the same. Memory that is shared through a file
descriptor or a pool is not followed.
",
};

const FEWEST_RETAINED: u64 = 16;

fn check<'a>(job: &'a JobContext) -> Findings<'a> {
    let mut shares = ipc::join(job.participants);
    shares.retain(|share| share.mapping.error == 0);
    let site = |it: &SharedBlock| (it.peer.member.rank, it.peer.member.pid, it.mapping.open.step);
    shares.sort_by_key(site);
    let findings: Vec<_> = shares.chunk_by(|a, b| site(a) == site(b)).filter_map(judge).collect();
    Box::new(findings.into_iter())
}

/// `shares` were all mapped by one line of one process.
fn judge(shares: &[SharedBlock]) -> Option<Finding> {
    let (opened, last) = shares[0].peer.ipc.mappings_like(shares[0].mapping.open);
    let is_retained = |share: &&SharedBlock| {
        share.block.free.time < last && share.mapping.closed.is_none_or(|closed| closed > last)
    };
    let retained: Vec<&SharedBlock> = shares.iter().filter(is_retained).collect();
    let bytes = retained.iter().fold(0u64, |sum, it| sum.saturating_add(it.block.free.length));
    if retained.len() < opened / 2
        || !growth::is_large(retained.len() as u64, FEWEST_RETAINED, bytes)
    {
        return None;
    }
    let first = retained[0];
    let story = Finding { events: first.story(), ..Finding::default() };
    let (fault, fix) = match first.mapping.is_by_mpi {
        true => (
            "the leak is in the MPI library, whose cache of IPC mappings kept growing",
            "reuse the device buffers that are sent, in place of allocating new ones",
        ),
        false => (
            "the leak is in the program, which must close each IPC mapping",
            "call cudaIpcCloseMemHandle for each mapping, before the owner frees the block",
        ),
    };
    Some(Finding {
        level: Level::Latent,
        ranks: first.ranks(),
        count: retained.len() as u64,
        message: format!(
            "{} did not release the device memory, because another process still had it mapped",
            story.api(Role::Release)
        ),
        evidence: format!(
            "{} of the {opened} IPC mappings that this line opened kept freed blocks alive, {} in \
             all",
            retained.len(),
            words::bytes(bytes)
        ),
        missing_link: Some(
            "the GPU did not run out of memory in this run, as far as the trace shows".into(),
        ),
        cause: "device memory stays allocated until its last IPC mapping is closed".into(),
        fault: fault.into(),
        fixes: vec![fix.into()],
        addresses: vec![story.events[0].address],
        ..story
    })
}

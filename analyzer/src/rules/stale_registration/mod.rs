//! A transfer through a network registration whose pages were released.

mod assumed;
mod blame;
mod nccl;
mod observed;

use self::assumed::{latent, on_another_stack};
use self::observed::{observed, repaired};
use super::cross_rank::remote_access::Unanswered;
use super::{Candidate, Check, Context, Rule};
use crate::libraries::{Family, setup};
use crate::model::Use;
use crate::report::{CacheState, Role};

pub static RULE: Rule = Rule {
    name: "stale-registration",
    summary: "A transfer used an RDMA registration of pages that had been released.",
    cause: &[Role::Release],
    shown_at: Role::Release,
    check: Check::WithPeers(check),
    explanation: "\
An RDMA adapter moves bytes to and from pages that were registered with it. That is slow to set up,
so MPI libraries cache registrations by address, and intercept calls such as munmap to learn when
memory is released. If they miss a release and new memory gets the same address, the next transfer
uses the old pages: a send delivers old data, and a receive leaves its buffer unwritten. No call
fails.

## Example

    cudaHostAlloc(&halo, bytes, 0);
    MPI_Send(halo, ...);              // registered, and the registration is kept
    cudaFreeHost(halo);               // the cache may miss this
    cudaHostAlloc(&halo, bytes, 0);   // the same address, other pages
    MPI_Send(halo, ...);              // sends the old pages

## Cure

Allocate the buffer once, at its largest size. Or allocate it with posix_memalign, pin it with
cudaHostRegister, and call cudaHostUnregister before free, which every cache intercepts.

With no rebuild, turn the cache off. The finding names the setting for your stack:
OMPI_MCA_mpi_leave_pinned=0, UCX_RCACHE_ENABLE=n or FI_MR_CACHE_MAX_COUNT=0. Or keep the cache
on, and run the job under `pinwatch record --guard`.

A program may also hold registrations itself, through verbs, NCCL or a transfer engine. No library
watches those, so deregister the memory before releasing it. For device memory, cudaFree and
cuMemUnmap are releases.

## Levels

- confirmed: the adapter was given the key of the stale registration, a received message did not
  reach its buffer, or `--verify` found the message corrupt. That includes another rank's access to
  a window whose pages were released.
- likely: the stale registration was still in place during the transfer, and the message was too
  large to be copied, but pinwatch could not see what the adapter did. Every finding that `--as`
  adds is likely too. So is an NCCL call on registered memory whose pages were replaced, and an
  access from another host if only the two clocks show that it came after the release.
- latent: the same, but the message was small enough that this MPI library usually copies it. A
  finding is also latent if `--guard` repaired it, or if no cache held the buffer in this run. In
  that last case more than 12 KiB were transferred, released by a CUDA call or without going through
  libc, and transferred again; `analyze --as STACK` tells whether a given MPI stack would be
  affected.

## Blind spots

pinwatch asks the kernel to report releases that bypass libc (the kernel monitor). Where that is not
possible, and in mapped files, it samples the first and last page of at most 64 buffers. It then
misses a release that leaves both of those pages in place, or after which they hold the same bytes.
The report says how many buffers were only sampled. `--as` does not judge messages of up to 1 KiB. A
cache's registration of device memory is reported only if its key is seen in use. Memory from
cudaMallocAsync is assumed to keep its pages, and so is a small block while another is alive in the
same 2 MiB.
",
};

fn check(context: &Context) -> Vec<Candidate> {
    let catalog = &context.trace.catalog;
    let is_unobserved = setup::is_slingshot_guessed(catalog) && context.cache == CacheState::On;
    let unobserved = is_unobserved.then(|| setup::cache_of(catalog, Family::Libfabric));
    let judge = |usage: &Use| {
        let observed = usage.stale.iter().filter_map(|holder| observed(context, usage, holder));
        let mut observed: Vec<Candidate> = observed.collect();
        // Which of several stale registrations was used may be known only to a peer.
        if let Some(proof) = observed.iter().rposition(|it| it.question.is_none()) {
            observed = vec![observed.swap_remove(proof)];
        }
        let is_standing = |it: &&mut Candidate| it.unanswered() > Some(Unanswered::Dropped);
        observed.sort_by_key(|it| it.unanswered());
        observed
            .iter_mut()
            .rev()
            .filter(is_standing)
            .skip(1)
            .for_each(Candidate::only_if_confirmed);
        let hypothetical = match context.assumed.or(unobserved.as_ref()) {
            Some(cache) => on_another_stack(context, usage, cache),
            None => {
                latent(context, usage).filter(|_| observed.is_empty() && !usage.is_window_loss())
            }
        };
        observed.into_iter().chain(hypothetical).chain(repaired(context, usage))
    };
    context.history.uses.iter().flat_map(judge).collect()
}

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
    summary: "A transfer went through a network registration whose pages had been released.",
    cause: &[Role::Release],
    shown_at: Role::Release,
    check: Check::WithPeers(check),
    explanation: "\
An RDMA adapter moves bytes to and from pages that were registered with it. That is slow to set
up, so MPI libraries cache registrations by address, and rely on hooks to hear when memory is
released. If a release escapes the hooks and the address comes back, the next transfer moves the
old pages: a send delivers old data, and a receive leaves its buffer unwritten. No call fails.

## Example

    cudaHostAlloc(&halo, bytes, 0);
    MPI_Send(halo, ...);              // registered, and the registration is kept
    cudaFreeHost(halo);               // the cache may not hear this
    cudaHostAlloc(&halo, bytes, 0);   // the same address, other pages
    MPI_Send(halo, ...);              // sends the old pages

## Cure

Allocate the buffer once, at its largest size. Or take it from posix_memalign, pin it with
cudaHostRegister, and call cudaHostUnregister before free, which every cache hears.

With no rebuild, turn the cache off. The finding names the setting for your stack:
OMPI_MCA_mpi_leave_pinned=0, UCX_RCACHE_ENABLE=n or FI_MR_CACHE_MAX_COUNT=0. Or keep the cache
on, and run the job under `pinwatch record --guard`.

A program may also hold registrations itself, through verbs, NCCL or a transfer engine. Nothing
hears a release of those: deregister the memory before releasing it. For device memory, cudaFree
and cuMemUnmap are releases.

## Levels

- confirmed: a work request carried the stale key, a receive was seen to miss its buffer, or
  `--verify` found the message corrupt. That includes a peer's access to a window whose pages
  were released.
- likely: the registration outlived its pages and the transfer, and the message was too large to
  be copied, but the adapter's work was hidden. Also every finding that `--as` adds, an NCCL call on
  memory that was replaced under its registration, and an access from another host that only the
  clocks put after the release.
- latent: the same for a message that this stack usually copies. Or no cache held the buffer in
  this run, but more than 12 KiB were transferred, released by a CUDA call or around libc, and
  transferred again; `analyze --as STACK` judges that for a stack. Also a finding that `--guard`
  repaired.

## Blind spots

The kernel monitor hears a release that bypasses libc. Where it cannot run, and in mappings of
files, the first and last page of at most 64 buffers are sampled. A release that spares both, or
after which they hold the same bytes, is then missed. The report says how many buffers were only
sampled. `--as` does not judge messages of up to 1 KiB. A cache's registration of device memory is
reported only if its key is seen in use. Memory from cudaMallocAsync is taken to keep its pages, and
so is a small block while another is alive in the same 2 MiB.
",
};

fn check(context: &Context) -> Vec<Candidate> {
    let catalog = &context.trace.catalog;
    let is_unobserved = setup::is_on_slingshot(catalog) && context.cache == CacheState::On;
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

//! A pinned, managed or device block that was used after its free, or the heap block of a
//! persistent request that was.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Note, Record, Span, Straying};

use super::story::{intent, name_of_lent};
use super::{Check, Context, Rule, queued_work};
use crate::model::InvalidAccess;
use crate::report::{Address, Finding, Level, Role, Step, words};

pub static RULE: Rule = Rule {
    name: "use-after-release",
    summary: "An MPI call, a copy, a memset or a kernel was given a block that had been freed.",
    cause: &[Role::Release],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
After cudaFreeHost or cudaFree, the address is invalid until CUDA hands it out again. MPI crashes on
it, and CUDA returns an error that is easily ignored. A small pinned block shares its pages with its
neighbours, so using it goes unnoticed until they are freed too.

A persistent request keeps the address that it was made with. Once that heap block is freed or
moved, as when a vector grows, each MPI_Start transfers whatever is stored at the old address.

## Example

    cudaFreeHost(halo);
    MPI_Send(halo, n, MPI_DOUBLE, peer, 0, comm);

## Cure

Free the block after its last use. When a buffer is resized, update every copy of its pointer,
including those in persistent requests.

## Levels

- confirmed: the address was unreadable, and the call failed or the process died before it was
  over; or the address lay in pages that the driver kept for an older pinned block; or a
  persistent request was started after the free of its heap block.
- likely: the address was among a kernel's arguments; or a new heap block has come to lie exactly
  where the persistent request's did.

## Blind spots

Once a new CUDA block has the address, a use is taken to mean that block. The last 1,024 freed CUDA
blocks are remembered, and a use of an older one makes the report incomplete. A freed heap block is
noticed only under a persistent request. The program's own loads and stores are not seen.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let starts = context.trace.notes.iter().filter_map(|note| dead_start(context, note));
    context.history.invalid_accesses().filter_map(|it| judge(context, &it)).chain(starts).collect()
}

fn dead_start(context: &Context, note: &Record<Note>) -> Option<Finding> {
    let Note::DeadStart(start) = note.event else { return None };
    (note.get(WEIGHT) > 0).then_some(())?;
    let step = |role, site, verb: &str, span: Span| {
        let step = context.step_at(role, site, span);
        let label =
            format!("{} {verb} {} at {:#x}", step.api, words::bytes(span.len()), span.start);
        Step { label, ..step }
    };
    let (made, freed, started) = (
        step(Role::Transfer, start.made, "made a persistent request for", note.span),
        step(
            Role::Release,
            start.free,
            "released",
            Span::new(start.freed_start, start.freed_bytes),
        ),
        step(Role::Use, note.site, intent(start.access), note.span),
    );
    let block = start.block.get().and_then(|seq| context.history.record(seq));
    let allocation = block.map(|block| context.step(Role::Allocation, "allocated", block));
    Some(Finding {
        level: if start.is_replaced { Level::Likely } else { Level::Confirmed },
        count: note.occurrences(),
        message: format!(
            "{} started a request of {} whose {} had been freed",
            started.api,
            made.api,
            name_of_lent(start.what)
        ),
        evidence: "the heap block was freed or moved after the request was made, and before this \
                   start"
            .into(),
        missing_link: start.is_replaced.then(|| {
            "a new block has the same address, so the program may have reused the request on \
             purpose"
                .into()
        }),
        cause: "a persistent request keeps the buffer address that it was created with".into(),
        fault: "the bug is in the program, which must not use memory after freeing it".into(),
        fixes: vec![format!(
            "when the block is freed or moves, call MPI_Request_free and then {} with the new \
             address; or allocate the largest size first",
            made.api
        )],
        addresses: vec![Address(note.span.start)],
        events: allocation.into_iter().chain([made, freed, started]).collect(),
        ..Finding::default()
    })
}

fn judge(context: &Context, invalid: &InvalidAccess) -> Option<Finding> {
    // Device memory is unreadable too, and can come to the address by a route that is not hooked.
    let evidence = match (invalid.how, invalid.error()) {
        (Straying::Kept | Straying::Released, _) if invalid.is_kernels => {
            "the address was among the kernel's arguments, and the driver had no memory there"
                .into()
        }
        (Straying::Kept, _) => {
            "the address was in no allocated block. It was still readable only because another \
             block shares its pages"
                .into()
        }
        (Straying::Released, Some(error @ 1)) => {
            format!("the address was in no allocated block, and the driver returned error {error}")
        }
        (Straying::Released, _) if invalid.was_fatal(context.trace) => {
            "the address was unreadable, and the process died before the operation had finished"
                .into()
        }
        _ => return None,
    };
    let story = context.invalid_access_story(invalid);
    let (usage, release) = (story.api(Role::Use), story.api(Role::Release));
    Some(Finding {
        level: if invalid.is_kernels { Level::Likely } else { Level::Confirmed },
        missing_link: invalid.is_kernels.then(|| queued_work::UNSEEN_ACCESS.into()),
        message: format!("{usage} was given {} memory that {release} had freed", invalid.memory()),
        evidence,
        cause: "the program kept a pointer to the block after freeing it".into(),
        fault: "the bug is in the program, which must not use memory after freeing it".into(),
        fixes: vec![format!(
            "call {release} after the last use, or give {usage} the pointer to the block that \
             replaced it"
        )],
        ..story
    })
}

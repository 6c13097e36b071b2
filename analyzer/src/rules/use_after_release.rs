//! A pinned, managed or device block that was used after its free.

use pinwatch_trace::Straying;

use super::{Check, Context, Rule, queued_work};
use crate::model::InvalidAccess;
use crate::report::{Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "use-after-release",
    summary: "An MPI call, a copy, a memset or a kernel was given a CUDA block that had been freed.",
    cause: &[Role::Release],
    shown_at: Role::Use,
    check: Check::Process(check),
    explanation: "\
After cudaFreeHost or cudaFree, the address leads nowhere until CUDA hands it out again. MPI
crashes on it, and CUDA returns an error that is easily ignored. A small pinned block shares its
pages with its neighbours, so using it goes unnoticed until they are freed too.

## Example

    cudaFreeHost(halo);
    MPI_Send(halo, n, MPI_DOUBLE, peer, 0, comm);

## Cure

Free the block after its last use. When a buffer is resized, update every copy of its pointer,
including those in persistent requests.

## Levels

- confirmed: the address was unreadable, and the call failed or the process died before it was
  over; or the address lay in pages that the driver kept for an older pinned block.
- likely: the address was among a kernel's arguments.

## Blind spots

Once a new block has the address, a use is taken to mean that block. The program's own loads and
stores are not seen. The last 1,024 freed blocks are remembered, and a use of an
older one makes the report incomplete.
",
};

fn check(context: &Context) -> Vec<Finding> {
    context.history.invalid_accesses().filter_map(|invalid| judge(context, &invalid)).collect()
}

fn judge(context: &Context, invalid: &InvalidAccess) -> Option<Finding> {
    // Device memory is unreadable too, and can come to the address by a route that is not hooked.
    let evidence = match (invalid.how, invalid.error()) {
        (Straying::Kept | Straying::Released, _) if invalid.is_kernels => {
            "the address was among the kernel's arguments, and the driver had no memory there"
                .into()
        }
        (Straying::Kept, _) => {
            "no block had the address, and its pages were left only because of a neighbour".into()
        }
        (Straying::Released, Some(error @ 1)) => {
            format!("no block had the address, and the driver returned error {error}")
        }
        (Straying::Released, _) if invalid.was_fatal(context.trace) => {
            "the address was unreadable, and the process died before the call's work was over"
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
        cause: "the pointer outlived its block".into(),
        fault: "the program's: a block must outlive its uses".into(),
        fixes: vec![format!(
            "call {release} after the last use, or give {usage} the pointer to the block that replaced it"
        )],
        ..story
    })
}

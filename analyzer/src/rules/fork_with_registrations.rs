//! A transfer through registered pages that a forked child shares.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Event, Record};

use super::{Check, Context, Rule};
use crate::report::{Address, Finding, Level, Role, Step};

pub static RULE: Rule = Rule {
    name: "fork-with-registrations",
    summary: "A process forked while memory was registered, and nothing protected those pages.",
    cause: &[Role::Fork],
    shown_at: Role::Fork,
    check: Check::Process(check),
    explanation: "\
After fork, parent and child share their pages until one writes. Before Linux 5.9 that is true of
registered pages too. The parent's next write gives it a copy of the page, while the network adapter
keeps using the original, so the registration is stale. Newer kernels copy pinned pages at the fork,
and there this rule is silent.

## Example

    MPI_Send(buffer, ...);   // registered, and the registration is kept
    if (fork() == 0) load_data_forever();
    fill(buffer);            // the parent gets new pages
    MPI_Send(buffer, ...);   // sends the child's

## Cure

Start the children before MPI_Init, or with posix_spawn (in Python, the `spawn` or `forkserver`
start method). With no rebuild, set RDMAV_FORK_SAFE=1; a child then cannot touch registered memory.

## Levels

- likely: a transfer used a registration from before the fork while the child, which had not
  called exec, was alive.

## Blind spots

Whether the parent wrote to the pages is not seen. A child that has exited before the next large
transfer is not noticed.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let judge = |record: &Record| {
        let Event::Fork(fork) = record.event else { return None };
        let transfer = context.history.record(fork.transfer).filter(|_| record.get(WEIGHT) > 0)?;
        let forked = context.step_at(Role::Fork, record.site, record.span);
        let steps = [
            context.history.record(fork.registration).map(|it| context.registration_step(it)),
            Some(Step {
                label: format!("fork made process {}, which shares those pages", { fork.child }),
                ..forked
            }),
            Some(context.step(Role::Use, "transferred", transfer)),
        ];
        let story = Finding { events: steps.into_iter().flatten().collect(), ..Finding::default() };
        Some(Finding {
            level: Level::Likely,
            count: 1,
            message: format!(
                "{} used registered memory that is shared with a forked child",
                story.api(Role::Use)
            ),
            evidence: "the child was alive and had not called exec, and neither this kernel nor \
                       libibverbs protects registered pages"
                .into(),
            missing_link: Some(
                "the trace does not show whether this process wrote to the buffer after the fork. \
                 Only such a write makes the registration stale"
                    .into(),
            ),
            cause: "before Linux 5.9, a write after fork gives the parent a copy of the page, \
                    while the network adapter keeps using the original"
                .into(),
            fault: "the program forked after memory had been registered, which is unsafe on this \
                    kernel"
                .into(),
            fixes: vec![
                "with no rebuild: set RDMAV_FORK_SAFE=1, if the child leaves MPI's buffers alone; \
                 this advice is untested on such a kernel"
                    .into(),
                "in the code: fork before MPI_Init, or start the child with posix_spawn".into(),
            ],
            settings: vec!["RDMAV_FORK_SAFE=1".into()],
            addresses: vec![Address(record.span.start)],
            ..story
        })
    };
    context.trace.records.iter().filter_map(judge).collect()
}

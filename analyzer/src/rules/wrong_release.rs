//! CUDA memory that was given to a call which cannot release it.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Event, MemoryKind, Record};

use super::{Check, Context, Rule};
use crate::model::memory_name;
use crate::report::{Address, Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "wrong-release",
    summary: "CUDA memory was released with the wrong call or the wrong address, and so leaked.",
    cause: &[Role::Allocation, Role::Registration, Role::Release],
    shown_at: Role::Release,
    check: Check::Process(check),
    explanation: "\
Each way to get CUDA memory has its own way to give it back. Any other CUDA call returns an error
and releases nothing, so the memory leaks. free crashes, or corrupts the heap.

## Example

    cudaHostAlloc(&buffer, bytes, 0);
    cudaFree(buffer);   // cudaErrorInvalidValue, and the pages stay pinned

## Cure

Pass the address that was returned, and check the result:

- cudaHostAlloc, cudaMallocHost: cudaFreeHost.
- cudaMalloc, cudaMallocPitch, cudaMallocManaged: cudaFree.
- cudaHostRegister: cudaHostUnregister, and then the memory's own release.

## Levels

- confirmed: the release was refused, and no later call made up for it; or free got the block.

## Blind spots

A failed cudaHostUnregister is not reported, because libraries use it as a probe. Nor is a second
free of one block.
",
};

fn check(context: &Context) -> Vec<Finding> {
    context.trace.records.iter().filter_map(|record| judge(context, record)).collect()
}

fn judge(context: &Context, record: &Record) -> Option<Finding> {
    let Event::Rejection(rejection) = record.event else { return None };
    let held = context.history.record(rejection.held).filter(|_| record.get(WEIGHT) > 0)?;
    let (first, memory, proper) = match held.event {
        Event::Allocation(it) => (
            context.step(Role::Allocation, "allocated", held),
            memory_name(it.kind),
            if it.kind == MemoryKind::Pinned { "cudaFreeHost" } else { "cudaFree" },
        ),
        _ => (context.registration_step(held), "registered", "cudaHostUnregister"),
    };
    let proper = match first.call.as_str() {
        "cuMemMap" => "cuMemUnmap",
        call if call.ends_with("Async") => "cudaFreeAsync",
        _ => proper,
    };
    let (made, release) =
        (first.api.clone(), context.step(Role::Release, "was asked to release", record));
    let offset = record.span.start.saturating_sub(held.span.start);
    Some(Finding {
        level: Level::Confirmed,
        count: record.occurrences(),
        message: match offset {
            0 => format!("{} cannot release the {memory} memory of {made}", release.api),
            _ => {
                format!("{} was given an address inside the {memory} memory of {made}", release.api)
            }
        },
        evidence: match rejection.error {
            0 => "free was given memory that did not come from malloc".into(),
            error => {
                format!("the driver returned error {error}, and nothing released the memory later")
            }
        },
        cause: match offset {
            0 => "each kind of CUDA memory has its own call to release it".into(),
            _ => format!("the address is {offset} bytes past the start of the block"),
        },
        fault: "the bug is in the program, which leaks this memory".into(),
        fixes: vec![format!(
            "call {proper} with the address at which the memory starts, and check its result"
        )],
        addresses: vec![Address(held.span.start)],
        events: vec![first, release],
        ..Finding::default()
    })
}

//! A transfer that died on an address which had changed between host and device.

use pinwatch_trace::{MemoryKind, Stray, Straying};

use super::story::intent;
use super::{Check, Context, Rule};
use crate::libraries::setup;
use crate::model::InvalidAccess;
use crate::report::{Finding, Level, Role};

pub static RULE: Rule = Rule {
    name: "memory-kind-changed",
    summary: "A process died in a transfer whose address had changed between host and device \
              memory.",
    cause: &[Role::Release, Role::Reallocation],
    shown_at: Role::Reallocation,
    check: Check::Process(check),
    explanation: "\
CUDA hands out one range of addresses for pinned host memory and for device memory. A library that
remembers which of the two an address is, as UCX does, must intercept every free. If it misses one,
it reads device memory with the CPU, or asks the driver to share host memory, and crashes.

## Example

    cudaHostAlloc(&buffer, bytes, 0);
    MPI_Send(buffer, ...);        // remembered as host memory
    cudaFreeHost(buffer);         // the library misses this
    cudaMalloc(&buffer, bytes);   // the same address
    MPI_Send(buffer, ...);        // crashes

## Cure

Allocate the buffers once and keep them. With UCX, UCX_MEMTYPE_CACHE=n makes it ask the driver each
time; pinwatch's tests do not cover that setting.

## Levels

- likely: the process died in the new block's first transfer, and nothing had asked the driver what
  kind of memory the address now held. The library's cache itself cannot be seen.

## Blind spots

A change that the library survives is not reported. Nor is one from or to pageable memory.
",
};

fn check(context: &Context) -> Vec<Finding> {
    let is_unasked =
        |it: &InvalidAccess| it.how == Straying::OtherKind && !it.record.get(Stray::WAS_ASKED);
    let last = context.history.invalid_accesses().filter(is_unasked).last();
    last.filter(|it| it.was_fatal(context.trace))
        .and_then(|it| judge(context, &it))
        .into_iter()
        .collect()
}

fn judge(context: &Context, invalid: &InvalidAccess) -> Option<Finding> {
    let new = context.history.block_before(invalid.record.seq, invalid.record.span.start)?;
    let story = Finding {
        events: vec![
            context.step(Role::Allocation, "allocated", invalid.block),
            context.step(Role::FirstUse, "transferred", invalid.earlier?),
            context.step(Role::Release, "freed", invalid.free?),
            context.step(Role::Reallocation, "allocated", new),
            context.step(Role::Use, intent(invalid.access), invalid.record),
        ],
        ..context.invalid_access_story(invalid)
    };
    let (was, is) =
        if invalid.kind == MemoryKind::Device { ("device", "host") } else { ("host", "device") };
    let keep = "allocate both buffers once and keep them, so that no address changes between host \
                and device memory";
    let setting = setup::has_ucx(&context.trace.catalog).then_some(
        "set UCX_MEMTYPE_CACHE=n, so that UCX asks the driver each time; this advice is untested",
    );
    Some(Finding {
        level: Level::Likely,
        message: format!(
            "the process died in {}, whose buffer is {is} memory at an address that used to be \
             {was} memory",
            story.api(Role::Use)
        ),
        evidence: "the transfer never finished, and the library did not ask the CUDA driver what \
                   kind of memory the address now holds"
            .into(),
        missing_link: Some("pinwatch cannot see which kind of memory the library assumed".into()),
        cause: format!(
            "a library that misses {} still treats the address as {was} memory",
            story.api(Role::Release)
        ),
        fault: "the bug is in the MPI library, provided that it is CUDA-aware".into(),
        fixes: [keep].into_iter().chain(setting).map(String::from).collect(),
        ..story
    })
}

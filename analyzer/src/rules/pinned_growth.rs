//! Pinned memory, events or streams that pile up for as long as the program runs.

use pinwatch_trace::{Event, Holdings, Record, Resource, Span};

use super::{Check, Context, Rule, growth};
use crate::report::{Finding, Level, Role, Step, words};

pub static RULE: Rule = Rule {
    name: "pinned-growth",
    summary: "One line kept making pinned memory, events or streams, and they were never released.",
    cause: &[Role::Allocation, Role::Registration, Role::Creation],
    shown_at: Role::Allocation,
    check: Check::Process(check),
    explanation: "\
Pinned memory cannot be swapped, and neither VmPin nor VmLck counts what CUDA pins. A block that is
left behind at each output step takes the node down after hours. Events and streams hold driver
memory on the host in the same way.

## Example

    for (int step = 0; step < steps; step++) {
        cudaHostAlloc(&frame, bytes, 0);
        cudaMemcpy(frame, field, bytes, cudaMemcpyDeviceToHost);
        write_frame(frame);   // and no cudaFreeHost
    }

## Cure

Release each one when its step is over, or make one before the loop and reuse it.

## Levels

- confirmed: a process went over the budget for pinned memory in pinwatch.toml.
- latent: the number held by one call stack reached a new peak at least 64 times, with a wait for
  the GPU before each peak. It was still growing in the last fifth of the time since the first, and
  at least 64 were left at the end. If they hold 256 MiB, 8 are enough.

## Blind spots

A pool that is still filling when the run ends looks the same. What the program releases before it
exits is not reported, nor is growth in a loop that never waits for the GPU, or growth of device
memory or of network registrations.
",
};

const FEWEST_STEPS: u64 = 64;

fn check(context: &Context) -> Vec<Finding> {
    let mut end = None;
    let has_grown = |record: &&Record| {
        let peak = record.get(Holdings::LATEST_PEAK).unwrap_or(0);
        let steps = record.get(Holdings::PEAKS).min(left_at_end(record));
        matches!(record.event, Event::Holdings(_))
            && growth::is_large(steps, FEWEST_STEPS, record.get(Holdings::BYTES_ALIVE))
            && end.get_or_insert_with(|| context.history.end()).saturating_sub(peak)
                <= peak.saturating_sub(record.seq) / 4
    };
    context.trace.records.iter().filter(has_grown).filter_map(|it| judge(context, it)).collect()
}

fn left_at_end(holdings: &Record) -> u64 {
    holdings.get(Holdings::MADE).saturating_sub(holdings.get(Holdings::ENDED))
}

fn judge(context: &Context, record: &Record) -> Option<Finding> {
    let Event::Holdings(holdings) = record.event else { return None };
    let (role, things, release) = match holdings.resource {
        Resource::Block => (Role::Allocation, "pinned blocks", "cudaFreeHost"),
        Resource::Registration => (Role::Registration, "registrations", "cudaHostUnregister"),
        Resource::Event => (Role::Creation, "events", "cudaEventDestroy"),
        Resource::Queue => (Role::Creation, "streams", "cudaStreamDestroy"),
    };
    let (made, bytes) = (record.get(Holdings::MADE), record.get(Holdings::BYTES_ALIVE));
    let left = left_at_end(record);
    let size = if bytes > 0 { format!(", holding {}", words::bytes(bytes)) } else { String::new() };
    let step = context.step_at(role, record.site, Span::new(0, bytes));
    let api = step.api.clone();
    Some(Finding {
        level: Level::Latent,
        count: left,
        message: format!("{api} keeps creating {things} that are never released"),
        evidence: format!(
            "{left} of the {made} {things} were still there at the end{size}, and their number \
             was still rising"
        ),
        missing_link: Some(
            "the host did not run out of memory in this run, as far as the trace shows".into(),
        ),
        cause: format!("{things} take host memory until they are released"),
        fault: "the leak is in the program, unless these belong to a pool that was still filling"
            .into(),
        fixes: vec![format!(
            "call {release} when each is no longer needed, or create one and reuse it"
        )],
        events: vec![Step { label: format!("{api} created {made} {things}"), ..step }],
        ..Finding::default()
    })
}

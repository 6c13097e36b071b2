//! How much host memory a process had pinned.

use pinwatch_trace::{Event, MemoryKind, Trace};

/// The bytes pinned from each time on, in the clock of the records.
pub fn over_time(trace: &Trace) -> Vec<(u64, u64)> {
    let mut bytes = 0u64;
    let steps = trace.records.iter().filter_map(|record| {
        bytes = match record.event {
            Event::Allocation(it) if it.kind == MemoryKind::Pinned => {
                bytes.saturating_add(record.span.len())
            }
            Event::Registration(it) if !it.on_demand => bytes.saturating_add(record.span.len()),
            Event::Free(it) if it.kind == MemoryKind::Pinned => {
                bytes.saturating_sub(record.span.len())
            }
            Event::Deregistration(_) => bytes.saturating_sub(record.span.len()),
            _ => return None,
        };
        Some((record.time, bytes))
    });
    steps.collect()
}

pub fn peak(trace: &Trace) -> u64 {
    over_time(trace).into_iter().map(|(_, bytes)| bytes).max().unwrap_or(0)
}

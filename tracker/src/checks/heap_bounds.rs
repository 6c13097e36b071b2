//! Finds the heap block that a buffer runs past. [`super::bounds`] records it.

use pinwatch_trace::{ALWAYS_COPIED_BYTES, Allocation, Bytes, Event, MemoryKind, Run, Span};

use crate::host::Host;
use crate::log::{Kept, Log};
use crate::memory::Blocks;
use crate::transfers::{Buffer, Certainty, Marks};

/// A buffer whose parts are spread wider than this many times their size is searched only that far.
/// It then gathers them from several blocks.
const SPARSEST: u64 = 4096;
/// The allocator's own word follows a block within this many bytes, and belongs to no other block.
const HEADER_REACH: u64 = 8;

/// The record of the allocation that `buffer` begins in and ends beyond.
#[inline(always)]
pub fn overrun_block(
    log: &mut Log<impl Host>,
    blocks: &mut Blocks,
    buffer: &Buffer,
) -> Option<Kept> {
    if !log.host.may_leave_heap_block(buffer.span) || blocks.is_within_heap_block(buffer.span) {
        return None;
    }
    search(log, blocks, buffer)
}

#[inline(always)]
pub fn marks_for(log: &Log<impl Host>, blocks: &Blocks, buffer: &Buffer) -> Marks {
    match buffer.layout.is_none() && !matches!(buffer.certainty, Certainty::Bounds(_)) {
        true => Marks::First,
        false => marks_of_parts(log, blocks, buffer.bytes()),
    }
}

#[inline(never)]
fn marks_of_parts(log: &Log<impl Host>, blocks: &Blocks, Bytes { span, runs }: Bytes) -> Marks {
    let ends = Span::new(span.start, span.len().saturating_add(ALWAYS_COPIED_BYTES));
    if !log.host.may_leave_heap_block(ends) || blocks.is_within_heap_block(span) {
        return Marks::First;
    }
    let Some(runs) = runs else {
        // Parts that are not known cannot be marked, so a block of any size may hold one.
        log.hints().note_holder(0);
        return Marks::First;
    };
    // Rows that were allocated one after another lie at a fixed stride, like those of one array.
    let may_leave_block = |run: &Run| {
        let length = (run.count - 1).saturating_mul(run.stride).saturating_add(run.length);
        let bytes = Span::new(span.start.wrapping_add(run.offset), length);
        !log.host.heap_block(bytes).is_ok_and(|block| block.is_none_or(|it| it.contains(bytes)))
    };
    match runs.iter().any(|run| run.count > Marks::FEW && may_leave_block(run)) {
        true => Marks::All,
        false => Marks::Runs,
    }
}

#[inline(never)]
fn search(log: &mut Log<impl Host>, blocks: &mut Blocks, buffer: &Buffer) -> Option<Kept> {
    let reach = buffer.span.len().min(buffer.size.saturating_mul(SPARSEST));
    match log.host.heap_block(Span::new(buffer.span.start, reach)) {
        Ok(Some(block)) if buffer.span.end > block.end && is_meant_for(buffer, block) => {
            Some(record_of(log, blocks, block))
        }
        Ok(_) => None,
        Err(gap) => {
            log.report(gap);
            None
        }
    }
}

/// A datatype may gather parts from several blocks, which may even lie at a fixed stride.
#[cold]
fn is_meant_for(buffer: &Buffer, block: Span) -> bool {
    let bytes = buffer.bytes();
    let is_one_array = matches!(bytes.runs, Some([run])
        if run.stride.saturating_mul(2) < block.end - buffer.span.start && run.count > 2);
    buffer.is_exact() && (is_one_array || bytes.touches(Span::new(block.end, HEADER_REACH)))
}

/// Small blocks, and those from before the trace began, have no stack.
#[cold]
fn record_of(log: &mut Log<impl Host>, blocks: &mut Blocks, block: Span) -> Kept {
    let is_followed = blocks.around(block).is_some_and(|it| it.what.span == block);
    is_followed.then(|| blocks.record_around(log, block)).flatten().unwrap_or_else(|| {
        let (site, event) = (log.named("malloc"), Allocation { kind: MemoryKind::Heap });
        let record = log.write(site, block, Event::Allocation(event));
        // Its free will not be heard of, so it must not look alive for good.
        log.mark_ended(&record, Allocation::ENDED);
        record
    })
}

//! The calls that map physical memory at addresses which the program has reserved.

use pinwatch_trace::{MemoryKind, Span};
use pinwatch_tracker::{NewBlock, StreamEvent};
use rustc_hash::FxHashMap;

use super::memory::is_host;
use super::{driver_hooks, lifetime_call, made};
use crate::dispatch::{Call, Import};
use crate::os::sys;
use crate::session::{self, Locked, Tracker};

static HANDLE_PROPERTIES: Import = Import::new("cuMemGetAllocationPropertiesFromHandle");
pub static IMPORTS: &[&Import] = &[&HANDLE_PROPERTIES];

driver_hooks! {
    "cuMemCreate" [""] => create,
    "cuMemImportFromShareableHandle" [""] => create,
    "cuMemMap" [""] => map,
    "cuMemUnmap" [""] => unmap,
}

/// Tells whether a mapping brings back the pages that its address had. The driver reuses handles
/// and the program addresses, so these stay about as large as what is alive.
#[derive(Default)]
struct Physical {
    /// By handle: when it was made.
    made: FxHashMap<u64, u64>,
    /// By address: when its latest handle was made, and when that was mapped.
    mapped: FxHashMap<u64, (u64, u64)>,
}

static PHYSICAL: Locked<Physical> = Locked::new();

impl Physical {
    fn map(&mut self, tracker: &mut Tracker, call: &Call, span: Span) {
        let (made, now) = (self.made.get(&call.word(3)).copied(), tracker.next_seq());
        if let Some((before, since)) = self.mapped.insert(span.start, (made.unwrap_or(now), now))
            && made == Some(before)
        {
            tracker.pages_returned(span, since);
        }
    }
}

fn create(call: &mut Call) -> usize {
    let result = call.forward();
    if result as i32 == 0 && session::begin() {
        PHYSICAL.with(|physical, tracker| physical.made.insert(made(call), tracker.next_seq()));
    }
    result
}

fn map(call: &mut Call) -> usize {
    lifetime_call(call, |finished| {
        if finished.error != 0 {
            return;
        }
        // Larger than `CUmemAllocationProp`, whose third field is the location's type.
        let mut properties = [0u32; 32];
        let arguments = [sys::address_of_mut(&mut properties), call.arguments[3]];
        // SAFETY: the function takes that structure, and the handle that was just mapped.
        let is_on_host = unsafe { HANDLE_PROPERTIES.succeeds(arguments) } && is_host(properties[2]);
        let kind = if is_on_host { MemoryKind::Pinned } else { MemoryKind::Device };
        let span = Span::new(call.word(0), call.word(1));
        let block = NewBlock { is_part: true, ..NewBlock::of_driver(kind, span, 0) };
        finished.record_success(|tracker, seen| tracker.allocated(seen, block));
        PHYSICAL.with(|physical, tracker| physical.map(tracker, call, span));
    })
}

fn unmap(call: &mut Call) -> usize {
    let blocks = session::observe(call.name(), |tracker, seen| {
        tracker.stream(seen, StreamEvent::UnknownWait);
        let over = tracker.blocks_over(Span::new(call.word(0), call.word(1)));
        let mut blocks: Vec<_> = over.filter(|block| block.kind.is_gpu_drivers()).collect();
        blocks.sort_unstable_by_key(|block| block.span);
        blocks
    });
    let Some(blocks) = blocks.filter(|blocks| !blocks.is_empty()) else { return call.forward() };
    lifetime_call(call, |finished| {
        finished.record_success(|tracker, seen| {
            for NewBlock { span, kind, .. } in blocks {
                tracker.freed(seen, kind, span, finished.cutoff);
            }
        });
    })
}

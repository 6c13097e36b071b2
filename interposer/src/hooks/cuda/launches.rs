//! Launches of kernels and graphs. They are recorded first, since a kernel may start at once.

use pinwatch_trace::Span;
use pinwatch_tracker::{Checksums, Launched, StreamEvent};

use super::arguments::{self, Invocation};
use super::checksums::Pending;
use super::{Queue, before, driver_hooks, guard, markers};
use crate::dispatch::{Call, Import};
use crate::host::HINTS;
use crate::os::{options, sys};
use crate::session;

static ATTRIBUTE: Import = Import::new("cuPointerGetAttribute");
pub static IMPORTS: &[&Import] = &[&ATTRIBUTE];

driver_hooks! {
    "cuLaunchKernel" ["", "_ptsz"] => |call| launch(call, call.word(8), [0, 9], call.arguments[10]),
    "cuLaunchCooperativeKernel" ["", "_ptsz"] => |call| launch(call, call.word(8), [0, 9], 0),
    "cuLaunchKernelEx" ["", "_ptsz"] => launch_configured,
    "cuGraphLaunch" ["", "_ptsz"] => launch_graph,
    "cuModuleUnload" [""] => unload,
    "cuLibraryUnload" [""] => unload,

    // Work whose memory is not looked into. The number is that of the stream's argument.
    "cuLaunch" [""] => |call| launch_unknown(call, None),
    "cuLaunchGrid" [""] => |call| launch_unknown(call, None),
    "cuLaunchGridAsync" [""] => |call| launch_unknown(call, Some(3)),
    "cuMemcpy3DBatchAsync" ["", "_ptsz"] => |call| launch_unknown(call, Some(4)),
    "cuMemcpy3DBatchAsync" ["_v2", "_v2_ptsz"] => |call| launch_unknown(call, Some(3)),
    "cuMemcpy3DWithAttributesAsync" ["", "_ptsz"] => |call| launch_unknown(call, Some(2)),
    "cuFabricCpyBatchAsync" ["", "_ptsz"] => |call| launch_unknown(call, Some(3)),
    "cuMemBatchDecompressAsync" ["", "_ptsz"] => |call| launch_unknown(call, Some(4)),
    "cuMemDiscardBatchAsync" ["", "_ptsz"] => |call| launch_unknown(call, Some(4)),
    "cuMemDiscardAndPrefetchBatchAsync" ["", "_ptsz"] => |call| launch_unknown(call, Some(7)),
}

/// The start of `CUlaunchConfig`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Configuration {
    dimensions: [u32; 6],
    shared_bytes: u32,
    stream: u64,
}

fn launch_configured(call: &mut Call) -> usize {
    // SAFETY: the first argument points to the configuration.
    match unsafe { call.pointee::<Configuration>(0) } {
        Some(configuration) => launch(call, configuration.stream, [1, 2], call.arguments[3]),
        None => call.forward(),
    }
}

#[inline(never)]
fn launch(call: &Call, stream: u64, [kernel, pointers]: [usize; 2], extra: usize) -> usize {
    if !session::begin() || call.word(kernel) == 0 {
        return call.forward();
    }
    let queue = Queue::of(call, stream);
    let invocation = Invocation {
        kernel: call.word(kernel),
        pointers: call.arguments[pointers] as _,
        extra: extra as _,
    };
    // SAFETY: these are the fields of the launch that is being made.
    let blocks = || unsafe {
        invocation.with_arguments(|tracker, arguments| {
            tracker.blocks_of(arguments.unwrap_or_default()).collect()
        })
    };
    before_use(call, queue, blocks);
    // SAFETY: as above.
    forward(call, queue, |launched| unsafe {
        invocation.with_arguments(|it, arguments| {
            it.begin_launch(&session::call(call.name()), queue.stream, arguments, launched)
        })
    })
}

fn launch_graph(call: &mut Call) -> usize {
    if !session::begin() {
        return call.forward();
    }
    let (executable, queue) = (call.word(0), Queue::of(call, call.word(1)));
    before_use(call, queue, || session::record(|tracker| tracker.spans_of_graph(executable)));
    forward(call, queue, |launched| {
        session::observe_call(call, |it, seen| {
            it.begin_graph_launch(seen, queue.stream, executable, launched)
        })
    })
}

fn launch_unknown(call: &Call, stream: Option<usize>) -> usize {
    if !session::begin() {
        return call.forward();
    }
    let queue = Queue::of(call, stream.map_or(0, |index| call.word(index)));
    forward(call, queue, |launched| {
        session::observe_call(call, |it, seen| it.begin_launch(seen, queue.stream, None, launched))
    })
}

#[inline]
fn before_use(call: &Call, queue: Queue, spans: impl FnOnce() -> Option<Vec<Span>>) {
    if options::guards() || HINTS.has_markers() {
        let spans = spans().unwrap_or_default();
        options::guards().then(|| guard::before_use(call, spans.iter().copied()));
        markers::ask(Some(queue.stream), |_| spans);
    }
}

/// `begin` takes the step before the real call.
#[inline(always)]
fn forward(call: &Call, queue: Queue, begin: impl FnOnce(&mut Launched) -> Option<()>) -> usize {
    let mut launched = Launched::default();
    if begin(&mut launched).is_none() {
        return call.forward();
    }
    launched.freed.iter().for_each(|&(address, block)| given_freed(call, address, block));
    markers::place(launched.markers.before, queue);
    let checksums = launched.plan.as_ref().and_then(|plan| Pending::before(plan, queue));
    let result = call.forward();
    let checksums = checksums.and_then(|checksums| checksums.queue_next(queue));
    markers::place(launched.markers.after, queue);
    if result as i32 != 0 || launched.plan.is_some() {
        session::observe(call.name(), |tracker, seen| {
            let checksums = checksums.map(|it| Box::new(it) as Box<dyn Checksums>);
            tracker.end_launch(seen, (queue.stream, &launched), checksums, result as i32)
        });
    }
    result
}

/// Memory that is not followed, such as a module's, may have got the address since.
#[cold]
fn given_freed(call: &Call, address: u64, block: Span) {
    const MEMORY_TYPE: usize = 2;
    let mut kind = 0u64;
    // SAFETY: the function takes a pointer to the answer, an attribute and any address.
    let is_live = unsafe {
        ATTRIBUTE.succeeds([sys::address_of_mut(&mut kind), MEMORY_TYPE, address as usize])
    };
    session::observe(call.name(), |tracker, seen| match is_live {
        true if block.is_empty() => tracker.gpu_addresses_reused(Span::new(address, 1)),
        true => tracker.gpu_addresses_reused(block),
        false => tracker.kernel_given_freed(seen, address),
    });
}

/// Unloading waits for the device.
fn unload(call: &mut Call) -> usize {
    arguments::forget_kernels();
    before(call, StreamEvent::UnknownWait)
}

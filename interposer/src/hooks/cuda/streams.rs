//! Streams, events, and all else that orders GPU work or waits for it.

use pinwatch_tracker::StreamEvent::*;

use super::{
    Queue, STREAM_NON_BLOCKING, after, before, contexts, driver_hooks, made, markers, on_success,
    stream,
};
use crate::dispatch::Call;
use crate::session;

const EVENT_INTERPROCESS: i32 = 4;
const RECORD_EXTERNAL: i32 = 1;

driver_hooks! {
    "cuStreamCreate" [""] => create_stream,
    "cuStreamCreateWithPriority" [""] => create_stream,
    "cuGreenCtxStreamCreate" [""] => |call| after(call, || Created { handle: made(call), context: 0, is_blocking: false }),
    "cuStreamDestroy" ["", "_v2"] => |call| before(call, Destroyed { handle: call.word(0) }),
    "cuEventCreate" [""] => create_event,
    "cuEventDestroy" ["", "_v2"] => |call| before(call, EventDestroyed { event: call.word(0) }),
    "cuEventRecord" ["", "_ptsz"] => |call| record_event(call, false),
    "cuEventRecordWithFlags" ["", "_ptsz"] => |call| record_event(call, call.int(2) & RECORD_EXTERNAL != 0),
    "cuStreamWaitEvent" ["", "_ptsz"] => follow_event,

    // A query that succeeds is as good as a wait.
    "cuStreamSynchronize" ["", "_ptsz"] => wait_for_stream,
    "cuStreamQuery" ["", "_ptsz"] => wait_for_stream,
    "cuEventSynchronize" [""] => wait_for_event,
    "cuEventQuery" [""] => wait_for_event,
    "cuEventElapsedTime" ["", "_v2"] => time_events,
    "cuCtxSynchronize" [""] => |call| wait_for_context(call, 0),
    "cuCtxSynchronize" ["_v2"] => |call| wait_for_context(call, call.word(0)),

    // Through these, a stream and the host can wait for each other with no further call.
    "cuLaunchHostFunc" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| meet_host(call, 0, Meeting::Both),
    "cuStreamAddCallback" ["", "_ptsz"] => |call| meet_host(call, 0, Meeting::Both),
    "cuStreamWaitValue32" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| meet_host(call, 0, Meeting::Waits),
    "cuStreamWaitValue64" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| meet_host(call, 0, Meeting::Waits),
    "cuStreamWriteValue32" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| meet_host(call, 0, Meeting::Signals),
    "cuStreamWriteValue64" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| meet_host(call, 0, Meeting::Signals),
    "cuStreamBatchMemOp" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| meet_host(call, 0, Meeting::Both),
    "cuSignalExternalSemaphoresAsync" ["", "_ptsz"] => |call| meet_host(call, 3, Meeting::Signals),
    "cuWaitExternalSemaphoresAsync" ["", "_ptsz"] => |call| meet_host(call, 3, Meeting::Waits),

    // These change no byte. In the legacy stream, they order the blocking ones.
    "cuMemPrefetchAsync" ["", "_ptsz"] => |call| advance(call, 3),
    "cuMemPrefetchAsync" ["_v2", "_v2_ptsz"] => |call| advance(call, 4),
    "cuMemPrefetchBatchAsync" ["", "_ptsz"] => |call| advance(call, 7),
    "cuStreamAttachMemAsync" ["", "_ptsz"] => |call| advance(call, 0),
    "cuMemMapArrayAsync" ["", "_ptsz"] => |call| advance(call, 2),
    "cuGraphUpload" ["", "_ptsz"] => |call| advance(call, 1),
    "cuGraphicsMapResources" ["", "_ptsz"] => |call| advance(call, 2),
    "cuGraphicsUnmapResources" ["", "_ptsz"] => |call| advance(call, 2),
    "cuMemcpyAtoA" ["_v2", "_v2_ptds"] => |call| after(call, || Advanced { stream: Queue::of(call, 0).stream }),

    // These order work, or may wait for it, in ways that are not followed.
    "cuCtxRecordEvent" [""] => unknown,
    "cuCtxWaitEvent" [""] => unknown,
    "cuGreenCtxRecordEvent" [""] => unknown,
    "cuGreenCtxWaitEvent" [""] => unknown,
    "cuLaunchCooperativeKernelMultiDevice" [""] => unknown,
    "cuArrayDestroy" [""] => |call| before(call, UnknownWait),
    "cuMipmappedArrayDestroy" [""] => |call| before(call, UnknownWait),
}

#[derive(Clone, Copy, PartialEq)]
enum Meeting {
    Signals,
    Waits,
    Both,
}

fn create_stream(call: &mut Call) -> usize {
    after(call, || Created {
        handle: made(call),
        context: contexts::of_streams(contexts::current()),
        is_blocking: call.arguments[1] & STREAM_NON_BLOCKING == 0,
    })
}

fn create_event(call: &mut Call) -> usize {
    after(call, || EventCreated {
        event: made(call),
        is_shared: call.int(1) & EVENT_INTERPROCESS != 0,
    })
}

fn record_event(call: &Call, is_external: bool) -> usize {
    after(call, || EventRecorded { event: call.word(0), stream: stream(call, 1), is_external })
}

fn follow_event(call: &mut Call) -> usize {
    after(call, || Follows { stream: stream(call, 0), event: call.word(1) })
}

fn wait_for_stream(call: &mut Call) -> usize {
    after(call, || WaitedForStream { stream: stream(call, 0) })
}

fn wait_for_event(call: &mut Call) -> usize {
    after(call, || WaitedForEvent { event: call.word(0) })
}

fn time_events(call: &mut Call) -> usize {
    on_success(call, |tracker, seen| {
        (1..=2).for_each(|at| tracker.stream(seen, WaitedForEvent { event: call.word(at) }))
    })
}

/// Zero stands for the thread's own.
fn wait_for_context(call: &Call, context: u64) -> usize {
    let context = || if context == 0 { contexts::current() } else { context };
    after(call, || WaitedForContext { context: contexts::of_streams(context()) })
}

fn advance(call: &Call, argument: usize) -> usize {
    after(call, || Advanced { stream: stream(call, argument) })
}

/// Recorded first: a host function may run, and call MPI, before the call has returned.
fn meet_host(call: &Call, argument: usize, meeting: Meeting) -> usize {
    let queue = Queue::of(call, call.word(argument));
    let (signals, waits) = (meeting != Meeting::Waits, meeting != Meeting::Signals);
    let markers =
        session::observe(call.name(), |it, seen| it.meets_host(seen, queue.stream, signals, waits));
    markers::place(markers.and_then(|it| it.before), queue);
    let result = call.forward();
    markers::place(markers.and_then(|it| it.after), queue);
    result
}

fn unknown(call: &mut Call) -> usize {
    before(call, UnknownWork)
}

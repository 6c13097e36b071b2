//! Streams, events, and all else that orders GPU work or waits for it.

use pinwatch_tracker::StreamEvent::*;

use super::{after, before, driver_hooks, made, on_success, stream};
use crate::dispatch::Call;

const STREAM_NON_BLOCKING: i32 = 1;
const EVENT_INTERPROCESS: i32 = 4;
const RECORD_EXTERNAL: i32 = 1;

driver_hooks! {
    "cuStreamCreate" [""] => create_stream,
    "cuStreamCreateWithPriority" [""] => create_stream,
    "cuStreamDestroy" ["", "_v2"] => |call| before(call, Destroyed { stream: call.word(0) }),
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
    "cuCtxSynchronize" ["", "_v2"] => |call| after(call, || WaitedForDevice),

    // Through these, a stream and the host can wait for each other with no further call.
    "cuLaunchHostFunc" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| gate(call, 0),
    "cuStreamAddCallback" ["", "_ptsz"] => |call| gate(call, 0),
    "cuStreamWaitValue32" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| gate(call, 0),
    "cuStreamWaitValue64" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| gate(call, 0),
    "cuStreamWriteValue32" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| gate(call, 0),
    "cuStreamWriteValue64" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| gate(call, 0),
    "cuStreamBatchMemOp" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| gate(call, 0),
    "cuSignalExternalSemaphoresAsync" ["", "_ptsz"] => |call| gate(call, 3),
    "cuWaitExternalSemaphoresAsync" ["", "_ptsz"] => |call| gate(call, 3),

    // These order work, or may wait for it, in ways that are not followed.
    "cuCtxRecordEvent" [""] => unknown,
    "cuCtxWaitEvent" [""] => unknown,
    "cuGreenCtxRecordEvent" [""] => unknown,
    "cuGreenCtxWaitEvent" [""] => unknown,
    "cuMemcpy3DBatchAsync" ["", "_ptsz", "_v2", "_v2_ptsz"] => unknown,
    "cuArrayDestroy" [""] => unknown,
    "cuMipmappedArrayDestroy" [""] => unknown,
}

fn create_stream(call: &mut Call) -> usize {
    after(call, || Created {
        stream: made(call),
        is_blocking: call.int(1) & STREAM_NON_BLOCKING == 0,
    })
}

fn create_event(call: &mut Call) -> usize {
    after(call, || EventCreated {
        event: made(call),
        is_shared: call.int(1) & EVENT_INTERPROCESS != 0,
    })
}

fn record_event(call: &Call, is_external: bool) -> usize {
    after(call, || EventRecorded {
        event: call.word(0),
        stream: stream(call, call.word(1)),
        is_external,
    })
}

fn follow_event(call: &mut Call) -> usize {
    after(call, || Follows { stream: stream(call, call.word(0)), event: call.word(1) })
}

fn wait_for_stream(call: &mut Call) -> usize {
    after(call, || WaitedForStream { stream: stream(call, call.word(0)) })
}

fn wait_for_event(call: &mut Call) -> usize {
    after(call, || WaitedForEvent { event: call.word(0) })
}

fn time_events(call: &mut Call) -> usize {
    on_success(call, |tracker, seen| {
        (1..=2).for_each(|at| tracker.stream(seen, WaitedForEvent { event: call.word(at) }))
    })
}

/// Recorded first: a host function may run, and call MPI, before the call has returned.
fn gate(call: &Call, argument: usize) -> usize {
    before(call, Gated { stream: stream(call, call.word(argument)) })
}

fn unknown(call: &mut Call) -> usize {
    before(call, UnknownWork)
}

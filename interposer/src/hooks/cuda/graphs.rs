//! Graphs. Only those that were captured whole, and never edited, are looked into.

use pinwatch_tracker::StreamEvent::*;

use super::{after, before, copies, driver_hooks, made, note, on_success, stream};
use crate::dispatch::Call;

driver_hooks! {
    "cuStreamBeginCapture" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| begin_capture(call, true),
    "cuStreamBeginCaptureToGraph" ["", "_ptsz"] => |call| begin_capture(call, false),
    "cuStreamEndCapture" ["", "_ptsz"] => end_capture,
    "cuGraphInstantiate" ["", "_v2"] => instantiate,
    "cuGraphInstantiateWithFlags" [""] => instantiate,
    "cuGraphInstantiateWithParams" ["", "_ptsz"] => instantiate,
    "cuGraphLaunch" ["", "_ptsz"] => launch,
    "cuGraphDestroy" [""] => destroy,
    "cuGraphExecDestroy" [""] => destroy,

    "cuGraphExecUpdate" ["", "_v2"] => edit,
    "cuGraphAddNode" ["", "_v2"] => edit,
    "cuGraphAddKernelNode" ["", "_v2"] => edit,
    "cuGraphAddMemcpyNode" [""] => edit,
    "cuGraphAddMemsetNode" [""] => edit,
    "cuGraphAddHostNode" [""] => edit,
    "cuGraphAddChildGraphNode" [""] => edit,
    "cuGraphAddEventRecordNode" [""] => edit,
    "cuGraphAddEventWaitNode" [""] => edit,
    "cuGraphAddBatchMemOpNode" [""] => edit,
    "cuGraphAddExternalSemaphoresSignalNode" [""] => edit,
    "cuGraphAddExternalSemaphoresWaitNode" [""] => edit,
    "cuGraphDestroyNode" [""] => edit,
    "cuGraphNodeSetEnabled" [""] => edit,
    "cuGraphNodeSetParams" [""] => edit,
    "cuGraphKernelNodeSetParams" ["", "_v2"] => edit,
    "cuGraphMemcpyNodeSetParams" [""] => edit,
    "cuGraphMemsetNodeSetParams" [""] => edit,
    "cuGraphExecNodeSetParams" [""] => edit,
    "cuGraphExecKernelNodeSetParams" ["", "_v2"] => edit,
    "cuGraphExecMemcpyNodeSetParams" [""] => edit,
    "cuGraphExecMemsetNodeSetParams" [""] => edit,
}

fn begin_capture(call: &Call, is_whole: bool) -> usize {
    after(call, || CaptureBegan { stream: stream(call, call.word(0)), is_whole })
}

/// A capture that has failed ends here too.
fn end_capture(call: &mut Call) -> usize {
    let result = call.forward();
    // SAFETY: on success, the call has written the graph there.
    let graph = (result as i32 == 0).then(|| unsafe { call.pointee(1) }).flatten();
    note(call, CaptureEnded { stream: stream(call, call.word(0)), graph });
    result
}

fn instantiate(call: &mut Call) -> usize {
    after(call, || GraphInstantiated { executable: made(call), graph: call.word(1) })
}

fn launch(call: &mut Call) -> usize {
    on_success(call, |tracker, seen| {
        tracker.graph_launched(
            seen,
            call.word(0),
            stream(call, call.word(1)),
            copies::asynchronous_copy_waits,
        )
    })
}

fn destroy(call: &mut Call) -> usize {
    before(call, GraphDestroyed { handle: call.word(0) })
}

fn edit(call: &mut Call) -> usize {
    before(call, GraphEdited)
}

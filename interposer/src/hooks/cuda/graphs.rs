//! Graphs. Only those that were captured whole, and never edited, are looked into.

use super::{before, caller, driver_hooks, made, on_success, stream};
use crate::hook::Call;
use crate::session;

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
    on_success(call, |recorder| recorder.capture_began(stream(call, call.word(0)), is_whole))
}

/// A capture that has failed ends here too.
fn end_capture(call: &mut Call) -> usize {
    let result = call.forward();
    // SAFETY: on success, the call has written the graph there.
    let graph = (result as i32 == 0).then(|| unsafe { call.pointee(1) }).flatten();
    session::record(|recorder| recorder.capture_ended(stream(call, call.word(0)), graph));
    result
}

fn instantiate(call: &mut Call) -> usize {
    on_success(call, |recorder| recorder.graph_instantiated(made(call), call.word(1)))
}

fn launch(call: &mut Call) -> usize {
    on_success(call, |it| it.graph_launched(caller(call), call.word(0), stream(call, call.word(1))))
}

fn destroy(call: &mut Call) -> usize {
    before(call, |recorder| recorder.graph_destroyed(call.word(0)))
}

fn edit(call: &mut Call) -> usize {
    before(call, |recorder| recorder.forget_graphs())
}

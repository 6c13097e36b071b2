//! Graphs, whether they are captured or built node by node.

use pinwatch_tracker::{GraphEvent, Step};

use super::arguments::Invocation;
use super::sides::{Copy3d, Memset};
use super::{driver_hooks, made, on_success, stream};
use crate::dispatch::Call;
use crate::session;

driver_hooks! {
    "cuStreamBeginCapture" ["", "_ptsz", "_v2", "_v2_ptsz"] => |call| begin_capture(call, true),
    "cuStreamBeginCaptureToGraph" ["", "_ptsz"] => |call| begin_capture(call, false),
    "cuStreamBeginRecaptureToGraph" ["", "_ptsz"] => |call| begin_capture(call, false),
    "cuStreamBeginCaptureToCig" ["", "_ptsz"] => |call| begin_capture(call, false),
    "cuStreamEndCapture" ["", "_ptsz"] => |call| end_capture(call, Some(1)),
    "cuStreamEndCaptureToCig" ["", "_ptsz"] => |call| end_capture(call, None),
    "cuGraphCreate" [""] => |call| after(call, || GraphEvent::Created { graph: made(call) }),
    "cuGraphClone" [""] => |call| copy(call, false),
    "cuGraphInstantiate" ["", "_v2"] => |call| copy(call, true),
    "cuGraphInstantiateWithFlags" [""] => |call| copy(call, true),
    "cuGraphInstantiateWithParams" ["", "_ptsz"] => |call| copy(call, true),
    "cuGraphExecUpdate" ["", "_v2"] => update,
    "cuGraphDestroy" [""] => destroy,
    "cuGraphExecDestroy" [""] => destroy,

    "cuGraphAddNode" [""] => |call| add(call, Node::Any, 4),
    "cuGraphAddNode" ["_v2", "_v3"] => |call| add(call, Node::Any, 5),
    "cuGraphAddKernelNode" ["", "_v2"] => |call| add(call, Node::Kernel, 4),
    "cuGraphAddMemcpyNode" [""] => |call| add(call, Node::Copy, 4),
    "cuGraphAddMemsetNode" [""] => |call| add(call, Node::Memset, 4),
    "cuGraphAddChildGraphNode" [""] => add_child,
    "cuGraphAddHostNode" [""] => |call| add(call, Node::Other, 4),
    "cuGraphAddEventRecordNode" [""] => |call| add(call, Node::Other, 4),
    "cuGraphAddEventWaitNode" [""] => |call| add(call, Node::Other, 4),
    "cuGraphAddBatchMemOpNode" [""] => |call| add(call, Node::Other, 4),
    "cuGraphAddExternalSemaphoresSignalNode" [""] => |call| add(call, Node::Other, 4),
    "cuGraphAddExternalSemaphoresWaitNode" [""] => |call| add(call, Node::Other, 4),
    "cuGraphAddMemAllocNode" [""] => |call| add(call, Node::Other, 4),
    "cuGraphAddMemFreeNode" [""] => |call| add(call, Node::Other, 4),

    "cuGraphNodeSetParams" ["", "_v2"] => |call| change(call, Node::Any),
    "cuGraphKernelNodeSetParams" ["", "_v2"] => |call| change(call, Node::Kernel),
    "cuGraphMemcpyNodeSetParams" [""] => |call| change(call, Node::Copy),
    "cuGraphMemsetNodeSetParams" [""] => |call| change(call, Node::Memset),
    "cuGraphDestroyNode" [""] => |call| change(call, Node::Other),
    // The program may go on to edit the child.
    "cuGraphChildGraphNodeGetGraph" [""] => |call| change(call, Node::Other),

    "cuGraphExecNodeSetParams" [""] => |call| change_executable(call, Node::Any),
    "cuGraphExecKernelNodeSetParams" ["", "_v2"] => |call| change_executable(call, Node::Kernel),
    "cuGraphExecMemcpyNodeSetParams" [""] => |call| change_executable(call, Node::Copy),
    "cuGraphExecMemsetNodeSetParams" [""] => |call| change_executable(call, Node::Memset),
    "cuGraphExecChildGraphNodeSetParams" [""] => |call| change_executable(call, Node::Other),
    "cuGraphNodeSetEnabled" [""] => |call| change_executable(call, Node::Other),
}

/// Which structure describes a node.
#[derive(Clone, Copy)]
enum Node {
    Kernel,
    Copy,
    Memset,
    /// `CUgraphNodeParams`, which holds any of the others.
    Any,
    /// One that is not followed.
    Other,
}

/// `CUDA_KERNEL_NODE_PARAMS`. Later versions go on with a kernel, for when `function` is null.
#[repr(C)]
struct KernelNode {
    function: u64,
    dimensions: [u32; 7],
    pointers: *const *const u8,
    extra: *const usize,
}

impl Node {
    /// # Safety
    /// `at` must point to this kind of structure, which the driver has just accepted.
    unsafe fn step(self, at: usize) -> Option<Step> {
        // SAFETY: passed on to the caller. The offsets are those of `CUgraphNodeParams`.
        unsafe {
            match self {
                Self::Kernel => {
                    let node = at as *const KernelNode;
                    let KernelNode { function, pointers, extra, .. } = *node;
                    let kernel = if function != 0 { function } else { *node.add(1).cast() };
                    let invocation = Invocation { kernel, pointers, extra };
                    invocation
                        .with_arguments(|_, arguments| Some(Step::Kernel(arguments?.to_vec())))?
                }
                Self::Copy => Some(Step::Work((*(at as *const Copy3d)).sides())),
                Self::Memset => Some(Step::Work((*(at as *const Memset)).sides())),
                Self::Any => match *(at as *const u32) {
                    0 => Self::Kernel.step(at + 16),
                    1 => Self::Copy.step(at + 32),
                    2 => Self::Memset.step(at + 16),
                    5 => Some(Step::Kernel(Vec::new())),
                    _ => None,
                },
                Self::Other => None,
            }
        }
    }
}

/// Forwards a call, and records the `event` if it succeeds.
fn after(call: &Call, event: impl FnOnce() -> GraphEvent) -> usize {
    let result = call.forward();
    if result as i32 == 0 && session::begin() {
        session::shielded(|| note(event()));
    }
    result
}

fn note(event: GraphEvent) {
    session::record(|tracker| tracker.graph(event));
}

fn begin_capture(call: &Call, is_whole: bool) -> usize {
    after(call, || GraphEvent::CaptureBegan { stream: stream(call, 0), is_whole })
}

/// A capture that has failed ends here too.
fn end_capture(call: &Call, graph: Option<usize>) -> usize {
    let result = call.forward();
    // SAFETY: on success, the call has written the graph there.
    let graph = graph.filter(|_| result as i32 == 0).and_then(|at| unsafe { call.pointee(at) });
    note(GraphEvent::CaptureEnded { stream: stream(call, 0), graph });
    result
}

fn copy(call: &Call, is_executable: bool) -> usize {
    on_success(call, |it, _| {
        it.graph(GraphEvent::Copied { copy: made(call), graph: call.word(1), is_executable })
    })
}

fn update(call: &mut Call) -> usize {
    after(call, || GraphEvent::Copied {
        copy: call.word(0),
        graph: call.word(1),
        is_executable: true,
    })
}

/// Recorded first, since another thread may get the handle as soon as the call has ended it.
fn destroy(call: &mut Call) -> usize {
    note(GraphEvent::Destroyed { handle: call.word(0) });
    call.forward()
}

fn add(call: &Call, kind: Node, parameters: usize) -> usize {
    // SAFETY: that argument describes the node, and the call has succeeded.
    let step = || unsafe { kind.step(call.arguments[parameters]) };
    after(call, || GraphEvent::NodeSet {
        handle: call.word(1),
        node: made(call),
        step: step(),
        is_new: true,
    })
}

fn add_child(call: &mut Call) -> usize {
    after(call, || GraphEvent::ChildAdded { graph: call.word(1), child: call.word(4) })
}

fn change(call: &Call, kind: Node) -> usize {
    after(call, || GraphEvent::NodeChanged {
        node: call.word(0),
        // SAFETY: the second argument describes the node, and the call has succeeded.
        step: unsafe { kind.step(call.arguments[1]) },
    })
}

fn change_executable(call: &Call, kind: Node) -> usize {
    // SAFETY: the third argument describes the node, and the call has succeeded.
    let step = || unsafe { kind.step(call.arguments[2]) };
    after(call, || GraphEvent::NodeSet {
        handle: call.word(0),
        node: call.word(1),
        step: step(),
        is_new: false,
    })
}

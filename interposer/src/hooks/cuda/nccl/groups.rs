//! Groups. What is called inside one takes effect at its end.

use pinwatch_tracker::Operation;
use rustc_hash::FxHashMap;

use super::{is_accepted, nccl_hooks};
use crate::dispatch::Call;
use crate::hooks::cuda::markers;
use crate::os::thread::Thread;
use crate::session::{self, Locked, Tracker};

nccl_hooks! {
    "ncclGroupStart" => start,
    "ncclGroupEnd" => |call| end(call, true),
    "ncclGroupSimulateEnd" => |call| end(call, false),
}

#[derive(Default)]
pub struct Group {
    pub operations: Vec<Operation>,
    /// What reads the results that NCCL writes only at the end of the group.
    pub at_end: Vec<Box<dyn FnOnce() + Send>>,
}

/// By thread. NCCL itself keeps more for each call, so these need no cap.
static OPEN: Locked<FxHashMap<u32, Group>> = Locked::new();

fn start(call: &Call) -> usize {
    Thread::current().nccl_groups.update(|depth| depth + 1);
    call.forward()
}

fn end(call: &Call, is_real: bool) -> usize {
    Thread::current().nccl_groups.update(|depth| depth.saturating_sub(1));
    let result = call.forward();
    finish(call, is_real && is_accepted(result));
    result
}

/// Forwards a call, and has `add` put it into the thread's group. Outside one, it is a group itself.
pub fn forward(call: &Call, add: impl FnOnce(&mut Group, &mut Tracker)) -> usize {
    let result = call.forward();
    if is_accepted(result) {
        OPEN.with(|open, tracker| add(open.entry(Thread::current().id()).or_default(), tracker));
        finish(call, true);
    }
    result
}

fn finish(call: &Call, has_begun: bool) {
    if Thread::current().nccl_groups.get() > 0 {
        return;
    }
    session::shielded(|| {
        let group = OPEN.with(|open, _| open.remove(&Thread::current().id())).flatten();
        let Some(Group { operations, at_end }) = group.filter(|_| has_begun) else { return };
        at_end.into_iter().for_each(|read| read());
        for Operation { stream, buffers, .. } in &operations {
            markers::ask(Some(*stream), |_| buffers.iter().map(|it| it.1));
        }
        session::observe(call.name(), |tracker, _| tracker.enqueue(&operations));
    });
}

//! NCCL. Its sends, receives and collectives are transfers that a stream orders.

mod groups;
mod registrations;
mod transfers;

use super::contexts;
use crate::dispatch::{Binding, Call};
use crate::os::thread::{Scoped, Thread};
use crate::session;

const INTERNAL_ERROR: usize = 3;
const IN_PROGRESS: i32 = 7;

macro_rules! nccl_hooks {
    ($($name:literal => $run:expr,)*) => {
        pub static BINDINGS: &[&$crate::dispatch::Binding] = &[$(
            $crate::dispatch::exported!($name, $name, super::INTERNAL_ERROR, |call| super::enter(call, $run)),
        )*];
    };
}
use nccl_hooks;

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    [groups::BINDINGS, registrations::BINDINGS, transfers::BINDINGS].into_iter().flatten().copied()
}

/// NCCL calls its own functions, and MPI may call them for a collective that is recorded already.
/// AMD's library has the same names, but its streams are not followed.
fn enter(call: &mut Call, run: fn(&Call) -> usize) -> usize {
    let thread = Thread::current();
    let is_nested = thread.is_in_nccl.get() || thread.mpi_call.get().is_some();
    if is_nested || !contexts::has_driver() || !session::begin() {
        return call.forward();
    }
    let _in_nccl = Scoped::set(&thread.is_in_nccl, true);
    run(call)
}

/// Whether a driver's call queues or orders work. Inside NCCL, the transfer stands for all that.
pub fn is_work(call: &Call) -> bool {
    let starts = ["cuLaunch", "cuMemcpy", "cuMemset", "cuGraph", "cuEventRecord"];
    let parts = ["StreamWait", "StreamWrite", "StreamBatch", "Capture"];
    starts.iter().any(|start| call.name().starts_with(start))
        || parts.iter().any(|part| call.name().contains(part))
}

/// A nonblocking communicator finishes its calls in a thread of its own.
fn is_accepted(result: usize) -> bool {
    matches!(result as i32, 0 | IN_PROGRESS)
}

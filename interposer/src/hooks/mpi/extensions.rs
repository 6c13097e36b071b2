//! The `MPIX_` calls that take buffers.

use super::Inside;
use crate::dispatch::{Binding, Call};
use crate::session;

/// As `mpi_hooks`, but evaluates to the bindings.
macro_rules! extension_hooks {
    ($($hooks:tt)*) => {
        $crate::hooks::mpi::mpi_hooks!(@all "MPIX_", false, $($hooks)*)
    };
}
pub(super) use extension_hooks;

/// MPICH's streams and Intel's notified access are experiments, whose arguments may yet change.
pub static BINDINGS: &[&Binding] = extension_hooks! {
    "Stream_send" ["", "_c"] => unfollowed,
    "Stream_isend" ["", "_c"] => unfollowed,
    "Stream_recv" ["", "_c"] => unfollowed,
    "Stream_irecv" ["", "_c"] => unfollowed,
    "Send_enqueue" ["", "_c"] => unfollowed,
    "Isend_enqueue" ["", "_c"] => unfollowed,
    "Recv_enqueue" ["", "_c"] => unfollowed,
    "Irecv_enqueue" ["", "_c"] => unfollowed,
    "Allreduce_enqueue" ["", "_c"] => unfollowed,
    "Put_notify" ["", "_c"] => unfollowed,
    "Get_notify" ["", "_c"] => unfollowed,
};

fn unfollowed(call: &mut Call, _: &Inside) -> usize {
    session::record(|tracker| {
        let explanation = format!("the buffers of {} were not recorded", call.name());
        tracker.blind_spot(call.name(), &explanation);
    });
    call.forward()
}

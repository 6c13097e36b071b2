//! Calls that take no buffer, but make a request or can tell a process how far its peers are.

use super::Inside;
use super::extensions::extension_hooks;
use super::mpi_hooks;
use super::transfer::{nonblocking, persistent};
use crate::dispatch::{Binding, Call};

mpi_hooks! {
    "Ibarrier" [""] => |call, mpi| nonblocking(call, mpi, 1, |_| None),
    "Barrier_init" [""] => |call, mpi| persistent(call, mpi, 2, |_| None),
    "Comm_idup" [""] => |call, mpi| nonblocking(call, mpi, 2, |_| None),
    "Comm_idup_with_info" [""] => |call, mpi| nonblocking(call, mpi, 3, |_| None),

    "Barrier" [""] => forward,
    "Probe" [""] => forward,
    "Iprobe" [""] => forward,
    "Parrived" [""] => forward,
    "Comm_dup" [""] => forward,
    "Comm_dup_with_info" [""] => forward,
    "Comm_create" [""] => forward,
    "Comm_create_group" [""] => forward,
    "Comm_split" [""] => forward,
    "Comm_split_type" [""] => forward,
    "Comm_accept" [""] => forward,
    "Comm_connect" [""] => forward,
    "Comm_spawn" [""] => forward,
    "Comm_spawn_multiple" [""] => forward,
    "Intercomm_create" [""] => forward,
    "Intercomm_create_from_groups" [""] => forward,
    "Intercomm_merge" [""] => forward,
    "Cart_create" [""] => forward,
    "Cart_sub" [""] => forward,
    "Graph_create" [""] => forward,
    "Dist_graph_create" [""] => forward,
    "Dist_graph_create_adjacent" [""] => forward,
    "Win_start" [""] => forward,
    "Win_wait" [""] => forward,
    "Win_test" [""] => forward,
    "Win_lock" [""] => forward,
    "Win_lock_all" [""] => forward,
    "Win_sync" [""] => forward,
}

/// Open MPI 4 has the persistent barrier as an extension.
pub static EXTENSIONS: &[&Binding] = extension_hooks! {
    "Barrier_init" [""] => |call, mpi| persistent(call, mpi, 2, |_| None),
};

fn forward(call: &mut Call, _: &Inside) -> usize {
    call.forward()
}

/// Whether the call `name` may tell the program that an earlier transfer has ended. All do, except
/// those that only begin something, and the sends that may return before their receive is posted.
pub const fn may_show_completion(name: &str) -> bool {
    match name.as_bytes() {
        b"Iprobe" | b"Improbe" | [b'I', b'n', b't', b'e', b'r', ..] => true,
        [b'I', ..] | [.., b'_', b'i', b'n', b'i', b't'] => false,
        b"Send" | b"Bsend" | b"Rsend" | b"Start" | b"Startall" | b"Request_free" => false,
        b"Comm_free" | b"Alloc_mem" | b"Free_mem" | b"Pack" | b"Unpack" | b"Reduce_local" => false,
        _ => true,
    }
}

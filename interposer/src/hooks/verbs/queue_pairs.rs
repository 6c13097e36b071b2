//! The `ibv_wr_*` interface: inline calls through a queue pair's own table. One call names the
//! operation of a work request, and a later one its data.

use std::sync::atomic::AtomicUsize;

use super::Segment;
use super::posts::{self, Target, hook};
use crate::dispatch::{Binding, Call, Hook, exported};
use crate::hooks::network;
use crate::os::thread::Thread;

pub static BINDINGS: &[&Binding] = &[exported!("ibv_qp_to_qp_ex", "ibv_qp_to_qp_ex", 0, extend)];

/// Each with its position in the table.
static HOOKS: [(usize, Hook); 13] = [
    (0, hook("ibv_wr_atomic_cmp_swp", begin_remote)),
    (1, hook("ibv_wr_atomic_fetch_add", begin_remote)),
    (4, hook("ibv_wr_rdma_read", begin_remote)),
    (5, hook("ibv_wr_rdma_write", begin_remote)),
    (6, hook("ibv_wr_rdma_write_imm", begin_remote)),
    (7, hook("ibv_wr_send", begin_send)),
    (8, hook("ibv_wr_send_imm", begin_send)),
    (9, hook("ibv_wr_send_inv", begin_send)),
    (10, hook("ibv_wr_send_tso", begin_send)),
    (13, hook("ibv_wr_set_inline_data", set_inline_data)),
    (14, hook("ibv_wr_set_inline_data_list", set_inline_data_list)),
    (15, hook("ibv_wr_set_sge", set_segment)),
    (16, hook("ibv_wr_set_sge_list", set_segments)),
];

/// `struct ibv_qp_ex`.
#[repr(C)]
struct QueuePair {
    pointers: [usize; 6],
    numbers: [u32; 4],
    mutex: libc::pthread_mutex_t,
    condition: libc::pthread_cond_t,
    events: u32,
    present: u64,
    request_id: u64,
    request_flags: u32,
    operations: [AtomicUsize; 17],
}

fn extend(call: &mut Call) -> usize {
    let extended = call.forward();
    if extended != 0 && network::begin() {
        // SAFETY: the call has returned that structure.
        posts::wrap_entries(unsafe { &(*(extended as *const QueuePair)).operations }, &HOOKS);
    }
    extended
}

fn begin_remote(call: &mut Call) -> usize {
    Thread::current().remote_access.set((call.word(0), (call.int(1) as u32, call.word(2))));
    call.forward()
}

fn begin_send(call: &mut Call) -> usize {
    take_target(call);
    call.forward()
}

fn take_target(call: &Call) -> Option<Target> {
    let (queue_pair, target) = Thread::current().remote_access.take();
    (queue_pair == call.word(0)).then_some(target)
}

fn set_data(call: &Call, segments: impl Iterator<Item = Segment>, is_inline: bool) -> usize {
    // SAFETY: the first argument is a queue pair.
    unsafe { posts::note(call, segments, is_inline, take_target(call)) };
    call.forward()
}

/// # Safety
/// The second argument must be the length of the array of `T` that the third points to.
unsafe fn list<T: Copy>(call: &Call) -> impl Iterator<Item = T> {
    // SAFETY: passed on to the caller.
    (0..call.arguments[1]).map(|at| unsafe { *(call.arguments[2] as *const T).add(at) })
}

fn inline_segment([address, length]: [u64; 2]) -> Segment {
    Segment { address, length: length as u32, local_key: 0 }
}

fn set_segment(call: &mut Call) -> usize {
    let (local_key, length) = (call.int(1) as u32, call.int(3) as u32);
    set_data(call, [Segment { address: call.word(2), length, local_key }].into_iter(), false)
}

fn set_segments(call: &mut Call) -> usize {
    // SAFETY: the call takes a list of segments.
    set_data(call, unsafe { list(call) }, false)
}

fn set_inline_data(call: &mut Call) -> usize {
    set_data(call, [inline_segment([call.word(1), call.word(2)])].into_iter(), true)
}

fn set_inline_data_list(call: &mut Call) -> usize {
    // SAFETY: the call takes a list of addresses, each with a length.
    set_data(call, unsafe { list(call) }.map(inline_segment), true)
}

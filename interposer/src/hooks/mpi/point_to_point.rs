//! Sends and receives.

use pinwatch_trace::Access;

use super::arguments::Arguments;
use super::mpi_hooks;
use super::transfer::{blocking, nonblocking, persistent, receiving};
use crate::recorder::Buffer;

mpi_hooks! {
    "Send" ["", "_c"] => |call, abi| blocking(call, abi, send),
    "Ssend" ["", "_c"] => |call, abi| blocking(call, abi, send),
    "Rsend" ["", "_c"] => |call, abi| blocking(call, abi, send),
    "Bsend" ["", "_c"] => |call, abi| blocking(call, abi, buffered_send),
    "Recv" ["", "_c"] => |call, abi| receiving(call, abi, 6, receive),
    "Mrecv" ["", "_c"] => |call, abi| receiving(call, abi, 4, matched_receive),
    "Sendrecv" ["", "_c"] => |call, abi| receiving(call, abi, 11, |arguments| exchange(arguments, true)),
    "Sendrecv_replace" ["", "_c"] => |call, abi| blocking(call, abi, replace),

    "Isend" ["", "_c"] => |call, abi| nonblocking(call, abi, 6, send),
    "Issend" ["", "_c"] => |call, abi| nonblocking(call, abi, 6, send),
    "Irsend" ["", "_c"] => |call, abi| nonblocking(call, abi, 6, send),
    "Ibsend" ["", "_c"] => |call, abi| nonblocking(call, abi, 6, buffered_send),
    "Irecv" ["", "_c"] => |call, abi| nonblocking(call, abi, 6, receive),
    "Imrecv" ["", "_c"] => |call, abi| nonblocking(call, abi, 4, matched_receive),
    // MPICH does not fill the status of this one.
    "Isendrecv" ["", "_c"] => |call, abi| nonblocking(call, abi, 11, |arguments| exchange(arguments, false)),
    "Isendrecv_replace" ["", "_c"] => |call, abi| nonblocking(call, abi, 8, replace),

    "Send_init" ["", "_c"] => |call, abi| persistent(call, abi, 6, send),
    "Ssend_init" ["", "_c"] => |call, abi| persistent(call, abi, 6, send),
    "Rsend_init" ["", "_c"] => |call, abi| persistent(call, abi, 6, send),
    "Bsend_init" ["", "_c"] => |call, abi| persistent(call, abi, 6, buffered_send),
    "Recv_init" ["", "_c"] => |call, abi| persistent(call, abi, 6, receive),
    "Psend_init" [""] => |call, abi| persistent(call, abi, 8, |arguments| partitioned(arguments, Access::Read)),
    "Precv_init" [""] => |call, abi| persistent(call, abi, 8, |arguments| partitioned(arguments, Access::Write)),
}

/// The buffer that starts at argument `index`, for the rank in argument `rank`.
#[inline]
pub fn with_peer<'a>(
    arguments: &'a mut Arguments,
    access: Access,
    index: usize,
    rank: usize,
) -> Option<&'a mut Buffer> {
    let peer = Some(arguments.call.int(rank)).filter(|&peer| peer != arguments.abi.proc_null)?;
    let buffer = arguments.triple(access, index)?;
    buffer.peer = peer.max(-1);
    Some(buffer)
}

fn send(arguments: &mut Arguments) -> Option<()> {
    with_peer(arguments, Access::Read, 0, 3).map(drop)
}

fn buffered_send(arguments: &mut Arguments) -> Option<()> {
    with_peer(arguments, Access::Read, 0, 3).map(|buffer| buffer.direct = false)
}

fn receive(arguments: &mut Arguments) -> Option<()> {
    with_peer(arguments, Access::Write, 0, 3).map(|buffer| buffer.has_status = true)
}

fn matched_receive(arguments: &mut Arguments) -> Option<()> {
    let place = Some(arguments.call.arguments[3]).filter(|&place| place != 0)?;
    // SAFETY: that argument points to a message handle.
    (unsafe { arguments.abi.handle_at(place, 0) } != arguments.abi.message_no_proc).then_some(())?;
    arguments.triple(Access::Write, 0).map(|buffer| buffer.has_status = true)
}

fn exchange(arguments: &mut Arguments, has_status: bool) -> Option<()> {
    send(arguments);
    with_peer(arguments, Access::Write, 5, 8).map(|buffer| buffer.has_status = has_status)
}

fn replace(arguments: &mut Arguments) -> Option<()> {
    let (access, rank) =
        match [3, 5].map(|rank| arguments.call.int(rank) != arguments.abi.proc_null) {
            [true, true] => (Access::ReadWrite, 3),
            [true, false] => (Access::Read, 3),
            [false, _] => (Access::Write, 5),
        };
    with_peer(arguments, access, 0, rank).map(drop)
}

fn partitioned(arguments: &mut Arguments, access: Access) -> Option<()> {
    let peer = Some(arguments.call.int(4)).filter(|&peer| peer != arguments.abi.proc_null)?;
    let count = (arguments.call.word(2) as i64).wrapping_mul(arguments.call.int(1).into());
    arguments.elements(access, 0, count, 3).map(|buffer| buffer.peer = peer)
}

//! Sends and receives.

use pinwatch_trace::{Access, Hold};
use pinwatch_tracker::Buffer;

use super::Inside;
use super::arguments::Arguments;
use super::beginning::Describe;
use super::mpi_hooks;
use super::transfer::{blocking, nonblocking, persistent, receiving};
use super::verify::{End, Signature, around};
use crate::dispatch::Call;

mpi_hooks! { entering:
    "Send" ["", "_c"] => |call, mpi| send_now(call, mpi, send),
    "Ssend" ["", "_c"] => |call, mpi| send_now(call, mpi, send),
    "Rsend" ["", "_c"] => |call, mpi| send_now(call, mpi, send),
    "Bsend" ["", "_c"] => |call, mpi| send_now(call, mpi, buffered_send),
    "Recv" ["", "_c"] => |call, mpi| around(call, mpi, &const { incoming(End::Status(6)) }, |call| receiving(call, mpi, 6, receive)),
    "Mrecv" ["", "_c"] => |call, mpi| around(call, mpi, &const { matched(End::Status(4)) }, |call| receiving(call, mpi, 4, matched_receive)),
    "Sendrecv" ["", "_c"] => |call, mpi| around(call, mpi, &SENDRECV, |call| receiving(call, mpi, 11, |arguments| exchange(arguments, true))),
    "Sendrecv_replace" ["", "_c"] => |call, mpi| around(call, mpi, &REPLACE, |call| blocking(call, mpi, replace)),

    "Isend" ["", "_c"] => |call, mpi| start_send(call, mpi, send),
    "Issend" ["", "_c"] => |call, mpi| start_send(call, mpi, send),
    "Irsend" ["", "_c"] => |call, mpi| start_send(call, mpi, send),
    "Ibsend" ["", "_c"] => |call, mpi| start_send(call, mpi, buffered_send),
    "Irecv" ["", "_c"] => |call, mpi| around(call, mpi, &const { incoming(End::Request(6)) }, |call| nonblocking(call, mpi, 6, receive)),
    "Imrecv" ["", "_c"] => |call, mpi| around(call, mpi, &const { matched(End::Request(4)) }, |call| nonblocking(call, mpi, 4, matched_receive)),
    // MPICH does not fill the status of these, so what they receive is not known.
    "Isendrecv" ["", "_c"] => |call, mpi| around(call, mpi, &const { send_half(SENDRECV) }, |call| nonblocking(call, mpi, 11, |arguments| exchange(arguments, false))),
    "Isendrecv_replace" ["", "_c"] => |call, mpi| around(call, mpi, &const { send_half(REPLACE) }, |call| nonblocking(call, mpi, 8, replace)),

    "Send_init" ["", "_c"] => |call, mpi| prepare_send(call, mpi, send),
    "Ssend_init" ["", "_c"] => |call, mpi| prepare_send(call, mpi, send),
    "Rsend_init" ["", "_c"] => |call, mpi| prepare_send(call, mpi, send),
    "Bsend_init" ["", "_c"] => |call, mpi| prepare_send(call, mpi, buffered_send),
    "Recv_init" ["", "_c"] => |call, mpi| around(call, mpi, &const { incoming(End::Persistent(6)) }, |call| persistent(call, mpi, 6, receive)),
    "Psend_init" [""] => |call, mpi| persistent(call, mpi, 8, |arguments| partitioned(arguments, Access::Read)),
    "Precv_init" [""] => |call, mpi| persistent(call, mpi, 8, |arguments| partitioned(arguments, Access::Write)),
}

const SENDRECV: Signature = Signature {
    send: Some([0, 3, 4]),
    receive: Some([5, 8]),
    communicator: Some(10),
    end: End::Status(11),
};
const REPLACE: Signature = Signature {
    send: Some([0, 3, 4]),
    receive: Some([0, 5]),
    communicator: Some(7),
    end: End::Status(8),
};

const fn outgoing(end: End) -> Signature {
    Signature { send: Some([0, 3, 4]), receive: None, communicator: Some(5), end }
}

const fn incoming(end: End) -> Signature {
    Signature { send: None, receive: Some([0, 3]), communicator: Some(5), end }
}

const fn matched(end: End) -> Signature {
    Signature { communicator: None, ..incoming(end) }
}

const fn send_half(exchange: Signature) -> Signature {
    Signature { receive: None, end: End::Return, ..exchange }
}

#[inline]
fn send_now(call: &mut Call, mpi: &Inside, describe: Describe) -> usize {
    around(call, mpi, &const { outgoing(End::Return) }, |call| blocking(call, mpi, describe))
}

#[inline]
fn start_send(call: &mut Call, mpi: &Inside, describe: Describe) -> usize {
    around(call, mpi, &const { outgoing(End::Return) }, |call| nonblocking(call, mpi, 6, describe))
}

fn prepare_send(call: &mut Call, mpi: &Inside, describe: Describe) -> usize {
    around(call, mpi, &const { outgoing(End::Persistent(6)) }, |call| {
        persistent(call, mpi, 6, describe)
    })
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
    arguments
        .elements(access, 0, count, 3)
        .map(|buffer| (buffer.peer, buffer.hold) = (peer, Hold::Partitioned))
}

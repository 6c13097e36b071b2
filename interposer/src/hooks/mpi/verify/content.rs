//! A message's bytes in the order in which they travel, which is all that both ends share.

use std::hash::BuildHasher;

use pinwatch_trace::{Access, Bytes, MemoryKind, Message, Span};
use pinwatch_tracker::NewBlock;
use rustc_hash::FxBuildHasher;

use super::super::abi::Abi;
use super::super::arguments::Arguments;
use super::super::decoding;
use crate::dispatch::{Call, Import};
use crate::hooks::cuda::readback;
use crate::host::checksum;
use crate::os::room::Room;
use crate::os::sys;
use crate::os::sys::{address_of, address_of_mut};
use crate::session;

static DISPLACED: Import = Import::new("PMPI_Type_create_hindexed");
static COMMIT: Import = Import::new("PMPI_Type_commit");
static FREE_TYPE: Import = Import::new("PMPI_Type_free");
static PACK: Import = Import::new("PMPI_Pack");
pub static IMPORTS: &[&Import] = &[&DISPLACED, &COMMIT, &FREE_TYPE, &PACK];

/// MPICH may move only ten of the sixteen bytes of a `long double`, so the two ends of a message
/// can differ in the rest. Packing then leaves that many bytes of its room as they were.
const UNTOUCHED: [u8; 6] = [0xd7; 6];

#[derive(Clone, Copy)]
pub struct Content {
    pub span: Span,
    pub size: u64,
    order: Order,
    /// The CPU cannot read device memory, and would pull managed pages off the GPU.
    is_on_gpu: bool,
}

#[derive(Clone, Copy)]
enum Order {
    /// As the bytes lie in memory.
    Plain,
    /// As one element of `datatype` at the start of the span packs. The type is ours, since the
    /// program may free its own before the receive completes, and MPICH packs no `MPI_BOTTOM`.
    Packed {
        datatype: usize,
    },
    Unreadable,
}

impl Content {
    /// The buffer whose address is argument `index`. `None` if it is empty or not valid.
    pub fn of(call: &Call, abi: &Abi, index: usize) -> Option<Self> {
        let mut arguments = Arguments::new(call, abi);
        let count = arguments.count(index + 1);
        let buffer = arguments.triple(Access::Read, index)?;
        let (span, size, datatype) =
            (buffer.span, buffer.size, abi.handle(call.arguments[index + 2]));
        // SAFETY: the datatype has just been found valid.
        let is_plain = buffer.layout.is_none() && unsafe { decoding::is_predefined(abi, datatype) };
        let is_gpus = |it: NewBlock| matches!(it.kind, MemoryKind::Device | MemoryKind::Managed);
        let is_on_gpu = session::record(|tracker| tracker.blocks_over(span).any(is_gpus))?;
        let order = if is_plain && buffer.is_exact() {
            Order::Plain
        } else {
            let (mut own, length) = (0usize, count as i32);
            let offset = (call.arguments[index] as u64).wrapping_sub(span.start);
            let is_packable =
                size <= i32::MAX as u64 && (is_on_gpu || checksum::can_read(buffer.bytes()));
            // SAFETY: these take one block of a valid datatype, and pointers to a handle.
            let is_made = is_packable
                && unsafe {
                    DISPLACED.succeeds([
                        1,
                        address_of(&length),
                        address_of(&offset),
                        datatype,
                        address_of_mut(&mut own),
                    ]) && COMMIT.succeeds([address_of_mut(&mut own)])
                };
            if is_made { Order::Packed { datatype: own } } else { Order::Unreadable }
        };
        Some(Self { span, size, order, is_on_gpu })
    }

    /// A message made of its first `bytes`.
    pub fn message(
        self,
        abi: &Abi,
        is_sent: bool,
        [peer, tag]: [i32; 2],
        bytes: u64,
        posted: u64,
    ) -> Message {
        let of_first = |start| {
            checksum::of(Bytes { span: Span::new(start, bytes.min(self.size)), runs: None })
        };
        let of_bytes_at = |start| match self.order {
            Order::Plain => of_first(start),
            Order::Packed { datatype } => self.packed(abi, (start, datatype), of_first),
            Order::Unreadable => None,
        };
        let used = match self.order {
            Order::Plain => Span::new(self.span.start, bytes.min(self.size)),
            _ => self.span,
        };
        let sum = match self.is_on_gpu {
            true => {
                session::shielded(|| of_bytes_at(readback::copy_of(used)?.start() as u64)).flatten()
            }
            false => of_bytes_at(self.span.start),
        };
        let checksum = sum.map_or(0, |sum| FxBuildHasher.hash_one((sum, tag)));
        Message { is_sent, is_readable: sum.is_some(), peer, tag, bytes, checksum, posted }
    }

    fn packed(
        self,
        abi: &Abi,
        (start, datatype): (u64, usize),
        read: impl FnOnce(u64) -> Option<u64>,
    ) -> Option<u64> {
        // A faulty program may have released the buffer since the receive was posted.
        [start, start + self.span.len() - 1].into_iter().all(sys::is_readable).then_some(())?;
        let (size, mut position) = (self.size as usize, 0i32);
        let owned = Room::new(size)?;
        let room = owned.start();
        // SAFETY: the buffer is the program's or a copy of it, and the room is ours.
        unsafe {
            std::ptr::write_bytes(room as *mut u8, UNTOUCHED[0], size);
            let is_packed = PACK.succeeds([
                start as usize,
                1,
                datatype,
                room,
                size,
                address_of_mut(&mut position),
                abi.comm_world,
            ]);
            let padding = libc::memmem(room as _, size, UNTOUCHED.as_ptr().cast(), UNTOUCHED.len());
            (is_packed && padding.is_null()).then(|| read(room as u64)).flatten()
        }
    }

    pub fn release(self) {
        if let Order::Packed { mut datatype } = self.order {
            // SAFETY: takes a pointer to a datatype handle, and this one is ours.
            unsafe { FREE_TYPE.succeeds([address_of_mut(&mut datatype)]) };
        }
    }
}

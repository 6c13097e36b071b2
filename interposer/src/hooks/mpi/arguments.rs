//! Turns a call's buffer, count and datatype arguments into the bytes that they name.

use std::cell::Cell;
use std::sync::Arc;

use pinwatch_trace::{Access, Channel, Lent, Span};
use pinwatch_tracker::{Arrays, Buffer, Buffers, Layout, Shape};

use super::abi::Abi;
use super::datatypes::{Datatype, Measures, Scattered};
use crate::dispatch::Call;
use crate::os::thread::Thread;

pub struct Arguments<'a> {
    pub call: &'a Call,
    pub abi: &'a Abi,
    pub buffers: Buffers,
    /// For each buffer of elements, the position of the argument that holds its address.
    pub addresses: [usize; 3],
    /// Whether the operation goes on after the call has returned.
    pub outlasts_call: bool,
    pub arrays: Option<Arc<Arrays>>,
    /// Whether the library had to be asked something. See [`Self::may_ask`].
    pub has_asked: Cell<bool>,
}

/// One peer's share of a collective's buffer.
pub struct Part {
    /// In bytes, from the buffer's address.
    pub offset: i64,
    pub count: i64,
    pub datatype: Datatype,
}

/// What is sent from one buffer, or received into it.
struct Messages {
    largest: u64,
    size: u64,
    are_direct: bool,
}

impl<'a> Arguments<'a> {
    #[inline]
    pub fn new(call: &'a Call, abi: &'a Abi) -> Self {
        Self {
            call,
            abi,
            buffers: Buffers::new(),
            addresses: [0; 3],
            outlasts_call: false,
            arrays: None,
            has_asked: Cell::new(false),
        }
    }

    /// Comes before any query. Under the tracker's lock the answer is no, and the list is void.
    pub fn may_ask(&self) -> Option<()> {
        self.has_asked.set(true);
        (!Thread::current().busy.get()).then_some(())
    }

    /// Whether counts are `MPI_Count` and displacements `MPI_Aint`.
    #[inline]
    pub fn is_large_count(&self) -> bool {
        self.call.name().ends_with("_c")
    }

    #[inline]
    pub fn count(&self, index: usize) -> i64 {
        if self.is_large_count() {
            self.call.word(index) as i64
        } else {
            self.call.int(index).into()
        }
    }

    /// Item `item` of the array that argument `index` points to.
    ///
    /// # Safety
    /// The argument must be null or an array of that many counts, 64 bits `wide` or 32.
    pub unsafe fn item(&self, index: usize, item: usize, wide: bool) -> Option<i64> {
        let array = Some(self.call.arguments[index]).filter(|&array| array != 0)?;
        // SAFETY: passed on to the caller.
        Some(unsafe {
            if wide {
                *(array as *const i64).add(item)
            } else {
                (*(array as *const i32).add(item)).into()
            }
        })
    }

    /// Notes that the library may read `bytes` at argument `index` until the operation is complete.
    pub fn array(&mut self, what: Lent, index: usize, bytes: usize) {
        let array = (what, Span::new(self.call.word(index), bytes as u64));
        if self.outlasts_call && array.1.start != 0 && bytes != 0 {
            let arrays = Arc::make_mut(self.arrays.get_or_insert_default());
            if !arrays.contains(&array) {
                let _ = arrays.try_push(array);
            }
        }
    }

    pub fn is_in_place(&self, index: usize) -> bool {
        self.call.arguments[index] == self.abi.in_place
    }

    /// The usual three arguments, starting at `index`: an address, a count and a datatype.
    #[inline]
    pub fn triple(&mut self, access: Access, index: usize) -> Option<&mut Buffer> {
        self.elements(access, index, self.count(index + 1), index + 2)
    }

    /// `count` elements at the address in argument `address`, of the type in argument `datatype`.
    #[inline(always)]
    pub fn elements(
        &mut self,
        access: Access,
        address: usize,
        count: i64,
        datatype: usize,
    ) -> Option<&mut Buffer> {
        // With nothing to move, the datatype need not be valid.
        let datatype = (count > 0).then_some(self.call.arguments[datatype])?;
        match Datatype::plain_size(self.abi, datatype) {
            Some(size) => self.solid(access, address, 0, count.wrapping_mul(size.into())),
            None => self.derived(access, address, count, datatype),
        }
    }

    #[inline(never)]
    fn derived(
        &mut self,
        access: Access,
        address: usize,
        count: i64,
        datatype: usize,
    ) -> Option<&mut Buffer> {
        self.may_ask()?;
        let datatype = Datatype::of(self.abi, datatype)?;
        let Measures { first_byte, size, .. } = datatype.measures;
        match datatype.scattered.as_deref() {
            _ if datatype.is_contiguous(count) => {
                self.solid(access, address, first_byte, size.wrapping_mul(count))
            }
            Some(Scattered { shape, layout }) if count == 1 => {
                let messages =
                    Messages { largest: size as u64, size: size as u64, are_direct: false };
                self.shaped(access, address, (shape, layout.clone()), messages)
            }
            _ => self.parts(access, address, [Part { offset: 0, count, datatype }]),
        }
    }

    #[inline(always)]
    fn solid(
        &mut self,
        access: Access,
        address: usize,
        offset: i64,
        size: i64,
    ) -> Option<&mut Buffer> {
        *self.addresses.get_mut(self.buffers.len())? = address;
        self.bytes(
            access,
            Span::new(self.call.word(address).wrapping_add_signed(offset), size as u64),
        )
    }

    #[inline]
    pub fn bytes(&mut self, access: Access, span: Span) -> Option<&mut Buffer> {
        (!span.is_empty()).then(|| {
            self.buffers.try_push(Buffer::contiguous(Channel::Network, access, span)).ok()
        })??;
        self.buffers.last_mut()
    }

    pub fn parts(
        &mut self,
        access: Access,
        address: usize,
        parts: impl IntoIterator<Item = Part>,
    ) -> Option<&mut Buffer> {
        let mut shape = Shape::default();
        let mut messages = Messages { largest: 0, size: 0, are_direct: true };
        for Part { offset, count, datatype } in parts {
            datatype.add_to(&mut shape, offset, count);
            let size = datatype.measures.size.wrapping_mul(count) as u64;
            messages.largest = messages.largest.max(size);
            messages.size = messages.size.wrapping_add(size);
            messages.are_direct &= datatype.is_contiguous(count);
        }
        self.shaped(access, address, (&shape, shape.layout()), messages)
    }

    fn shaped(
        &mut self,
        access: Access,
        address: usize,
        (shape, layout): (&Shape, Option<Arc<Layout>>),
        Messages { largest, size, are_direct }: Messages,
    ) -> Option<&mut Buffer> {
        let (start, end) = shape.bounds()?;
        let buffer = self.solid(access, address, start, end.wrapping_sub(start))?;
        (buffer.largest_message, buffer.size, buffer.direct) = (largest, size, are_direct);
        shape.describe_with(layout, buffer);
        Some(buffer)
    }

    /// Says that all the buffers so far do not go to the network.
    pub fn set_channel(&mut self, channel: Channel) {
        self.buffers
            .iter_mut()
            .for_each(|buffer| (buffer.channel, buffer.direct) = (channel, false));
    }
}

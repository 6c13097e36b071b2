//! What hooks tell the tracker about a transfer.

use std::sync::Arc;

use arrayvec::ArrayVec;
use pinwatch_trace::{Access, Bytes, Channel, Hold, Lent, Span, UNFOLLOWED_BYTES};

use super::layout::Layout;
use crate::host::Gap;

/// The bytes that one argument of a call names.
#[derive(Clone)]
pub struct Buffer {
    pub span: Span,
    pub channel: Channel,
    pub access: Access,
    pub hold: Hold,
    /// Whether a stack may move the bytes in place: they are contiguous and not buffered. For a
    /// kernel: whether it can be expected to use the block.
    pub direct: bool,
    pub peer: i32,
    pub largest_message: u64,
    /// The size of all its elements, which exceeds the bytes touched if they overlap.
    pub size: u64,
    /// `None` if all of the span is touched, or the parts are not known.
    pub layout: Option<Arc<Layout>>,
    pub certainty: Certainty,
    /// A point-to-point receive, which may get less than it has room for.
    pub has_status: bool,
    /// The arrays that describe a nonblocking collective, on its first buffer. They are no transfers.
    pub arrays: Option<Arc<Arrays>>,
}

pub type Arrays = ArrayVec<(Lent, Span), 6>;

/// How well the span and the layout say which bytes are in use.
#[derive(Clone, Copy)]
pub enum Certainty {
    Exact,
    /// The bytes lie somewhere in the span, because of a cap. Whatever meets it reports this gap.
    Bounds(&'static Gap),
    /// The use is ordered by something that is not followed, as are the copies that a library makes
    /// of the very buffers that it has in flight.
    Unordered,
}

/// `MPI_Compare_and_swap` has three.
pub type Buffers = ArrayVec<Buffer, 3>;

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub error: i32,
    pub received: Option<u64>,
}

impl Outcome {
    pub fn of_error(error: i32) -> Self {
        Self { error, received: None }
    }
}

impl Buffer {
    #[inline]
    pub fn contiguous(channel: Channel, access: Access, span: Span) -> Self {
        Self {
            span,
            channel,
            access,
            hold: Hold::Call,
            direct: true,
            peer: -1,
            largest_message: span.len(),
            size: span.len(),
            layout: None,
            certainty: Certainty::Exact,
            has_status: false,
            arrays: None,
        }
    }

    #[inline]
    pub fn bytes(&self) -> Bytes<'_> {
        Bytes { span: self.span, runs: self.layout.as_ref().map(|layout| layout.runs()) }
    }

    #[inline]
    pub fn is_exact(&self) -> bool {
        matches!(self.certainty, Certainty::Exact)
    }

    /// Whether its elements are known to lie side by side, so that none overlaps another.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.layout.is_none() && self.is_exact() && self.size <= self.span.len()
    }

    /// Of a buffer whose parts are not known, only the first byte is sure.
    pub(crate) fn surely_touches(&self, span: Span) -> bool {
        span.range().contains(&self.span.start) || self.is_exact() && self.bytes().touches(span)
    }

    /// Whether a communication library has it, for a message or a file.
    #[inline]
    pub(crate) fn is_librarys(&self) -> bool {
        matches!(self.channel, Channel::Network | Channel::File)
    }

    /// Whether a stream decides when it is used. A stream orders its work against other streams'.
    #[inline]
    pub fn is_stream_ordered(&self) -> bool {
        self.channel == Channel::Gpu || self.hold == Hold::Queue
    }

    /// Whether it is worth looking for its holders, even if none is known to be stale.
    #[inline]
    pub(crate) fn may_be_pinned(&self) -> bool {
        self.channel == Channel::Gpu
            || self.channel != Channel::Local && self.span.len() > UNFOLLOWED_BYTES
    }

    /// The size of its largest message, if a cache may register the buffer for it.
    #[inline]
    pub(crate) fn in_place(&self) -> Option<u64> {
        let is_in_place = self.channel == Channel::Network && self.direct;
        Some(self.largest_message).filter(|&bytes| is_in_place && bytes > UNFOLLOWED_BYTES)
    }

    /// Whether nothing else may write its bytes meanwhile, or read those that it writes. A window
    /// is meant to be shared, and packing uses an unknown part of its buffer.
    #[inline]
    pub(crate) fn is_exclusive(&self) -> bool {
        !matches!(self.certainty, Certainty::Unordered)
            && self.hold != Hold::Exposure
            && self.channel != Channel::Local
    }
}

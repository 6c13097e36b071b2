//! What hooks tell the recorder about a transfer.

use std::sync::Arc;

use arrayvec::ArrayVec;
use pinwatch_trace::{ALWAYS_COPIED_BYTES, Access, Bytes, Channel, Hold, Run, Span};

/// The bytes that one argument of a call names.
#[derive(Clone)]
pub struct Buffer {
    pub span: Span,
    pub channel: Channel,
    pub access: Access,
    pub hold: Hold,
    pub direct: bool,
    pub peer: i32,
    pub largest_message: u64,
    /// The size of all its elements, which exceeds the bytes touched if they overlap.
    pub size: u64,
    /// `None` if all of the span is touched, or the parts are not known.
    pub layout: Option<Arc<[Run]>>,
    /// Whether the span and the layout name the very bytes, and no others.
    pub is_exact: bool,
    /// A point-to-point receive, which may get less than it has room for.
    pub has_status: bool,
}

/// `MPI_Compare_and_swap` has three.
pub type Buffers = ArrayVec<Buffer, 3>;

#[derive(Clone, Copy)]
pub struct Caller {
    pub name: &'static str,
    pub return_address: usize,
}

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub error: i32,
    pub received: Option<u64>,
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
            is_exact: true,
            has_status: false,
        }
    }

    pub fn bytes(&self) -> Bytes<'_> {
        Bytes { span: self.span, runs: self.layout.as_deref() }
    }

    /// Whether a registration could carry it.
    #[inline]
    pub(super) fn may_be_pinned(&self) -> bool {
        self.channel == Channel::Gpu
            || self.channel != Channel::Local && self.span.len() > ALWAYS_COPIED_BYTES
    }

    pub(super) fn is_watched(&self) -> bool {
        self.channel == Channel::Network
            && self.direct
            && self.largest_message > ALWAYS_COPIED_BYTES
    }

    /// Whether nothing else may write its bytes meanwhile, or read those that it writes. A window
    /// is meant to be shared, and packing uses an unknown part of its buffer.
    #[inline]
    pub(super) fn is_exclusive(&self) -> bool {
        self.is_exact && self.hold != Hold::Exposure && self.channel != Channel::Local
    }
}

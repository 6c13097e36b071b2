//! Under `--verify`: notices a store into the buffer of a pending receive.
//!
//! One change to such a buffer may be the message arriving. But that writes each byte once, so a
//! byte that changes twice was written by something else too.

use pinwatch_trace::{Access, Bytes, Channel, Hold, Span};

use super::Recorder;
use super::folds::FoldId;
use crate::checksum;

/// Each look costs time for every buffer, so only the start of the first few is followed.
const SAMPLE_BYTES: u64 = 512;
const MAX_ARRIVALS: usize = 32;

pub struct Arrival {
    fold: FoldId,
    span: Span,
    /// Each byte as it was last seen, and how often it has changed.
    bytes: Vec<(u8, u8)>,
}

fn read(span: Span) -> Option<impl Iterator<Item = u8>> {
    // SAFETY: the pages were readable just now. The reads are volatile, as an adapter may be writing.
    let byte = |address| unsafe { (address as *const u8).read_volatile() };
    checksum::can_read(Bytes { span, runs: None }).then(|| span.range().map(byte))
}

impl Arrival {
    fn look(&mut self) {
        for ((last, changes), now) in
            self.bytes.iter_mut().zip(read(self.span).into_iter().flatten())
        {
            (*last, *changes) = (now, changes.saturating_add(u8::from(now != *last)));
        }
    }
}

impl Recorder {
    /// Collectives are left out, since they may use their buffers for partial results.
    #[cold]
    pub(super) fn await_arrival(&mut self, fold: FoldId) {
        let buffer = &self.folds[fold].buffer;
        let span = Span::new(buffer.span.start, buffer.span.len().min(SAMPLE_BYTES));
        if (buffer.access, buffer.channel) == (Access::Write, Channel::Network)
            && matches!(buffer.hold, Hold::Request | Hold::Epoch)
            && (buffer.has_status || buffer.peer >= 0)
            && buffer.is_exclusive()
            && buffer.layout.is_none()
            && self.arrivals.len() < MAX_ARRIVALS
            && !self.is_managed(span)
            && let Some(bytes) = read(span)
        {
            self.arrivals.push(Arrival {
                fold,
                span,
                bytes: bytes.map(|byte| (byte, 0)).collect(),
            });
        }
    }

    /// For just before a call that may complete receives, and just after one that began one.
    pub fn look_at_arrivals(&mut self) {
        self.arrivals.iter_mut().for_each(Arrival::look);
    }

    /// Stops following the fold's buffer, and returns whether a byte of it was written twice.
    pub(super) fn end_arrival(&mut self, fold: FoldId) -> bool {
        let Some(at) = self.arrivals.iter().position(|arrival| arrival.fold == fold) else {
            return false;
        };
        let mut arrival = self.arrivals.swap_remove(at);
        arrival.look();
        arrival.bytes.iter().any(|&(_, changes)| changes > 1)
    }
}

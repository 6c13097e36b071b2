//! Copies and memsets, and the bytes that they touch.

use pinwatch_trace::{Access, Channel, MemoryKind, Span};

use super::order::Stream;
use crate::log::Id;
use crate::memory::Memory;
use crate::transfers::{Buffer, Shape};

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub stream: Stream,
    /// At most two.
    pub sides: &'a [Side],
    /// Whether the driver returns only once work on such sides, and all before it, is done.
    pub waits: fn(&[Residence]) -> bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Side {
    pub access: Access,
    pub start: u64,
    pub extent: Extent,
}

/// `layers` of `rows` of `width` bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    pub width: u64,
    pub rows: u64,
    pub pitch: u64,
    pub layers: u64,
    pub layer_pitch: u64,
}

/// Where a side lies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Residence {
    Device,
    /// Another process's device block.
    Imported(Id),
    /// A pinned or managed block.
    Host,
    Registered,
    /// Pageable memory, as a rule.
    Unknown,
}

impl Residence {
    #[inline]
    pub(crate) fn of(memory: &Memory, span: Span) -> Self {
        match memory.blocks.gpu_at(span.start) {
            Some(block) if block.is_overrun_by(span) => Self::Unknown,
            Some(block) if block.is_imported => Self::Imported(block.id),
            Some(block) if block.what.kind == MemoryKind::Device => Self::Device,
            Some(_) => Self::Host,
            None if memory.gpu_registration_over(span).is_some() => Self::Registered,
            None => Self::Unknown,
        }
    }

    pub fn is_on_device(self) -> bool {
        matches!(self, Self::Device | Self::Imported(_))
    }
}

impl Extent {
    #[inline]
    pub const fn line(width: u64) -> Self {
        Self { width, rows: 1, pitch: 0, layers: 1, layer_pitch: 0 }
    }

    #[inline]
    fn size(self) -> u64 {
        self.width.saturating_mul(self.rows).saturating_mul(self.layers)
    }

    /// From its first byte to its last.
    #[inline]
    fn reach(self) -> u64 {
        if self.size() == 0 {
            return 0;
        }
        let last_layer = (self.layers - 1).saturating_mul(self.layer_pitch);
        let last_row = (self.rows - 1).saturating_mul(self.pitch);
        last_layer.saturating_add(last_row).saturating_add(self.width)
    }
}

impl Side {
    #[inline]
    pub fn span(&self) -> Span {
        Span::new(self.start, self.extent.reach())
    }

    #[inline]
    pub(crate) fn buffer(&self) -> Buffer {
        let (mut buffer, extent) =
            (Buffer::contiguous(Channel::Gpu, self.access, self.span()), self.extent);
        if extent.size() != buffer.span.len() {
            let layer = Shape::solid(0, extent.width as i64)
                .repeated(extent.rows as i64, extent.pitch as i64);
            layer.repeated(extent.layers as i64, extent.layer_pitch as i64).describe(&mut buffer);
            buffer.size = extent.size();
        }
        buffer
    }
}

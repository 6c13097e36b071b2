//! Copies, memsets and a library's queued transfers, and the bytes that they touch.

use arrayvec::ArrayVec;
use pinwatch_trace::{Access, Chance, MemoryKind, Site, Span};
use rustc_hash::FxHashMap;

use crate::host::Host;
use crate::log::Id;
use crate::memory::Memory;
use crate::transfers::{Buffer, Shape, Stream};

/// The host may be polling what is written to it in up to this many bytes.
pub const FLAG_BYTES: u64 = 8;

#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub stream: Stream,
    /// At most two, and the one that is written comes last.
    pub sides: &'a [Side],
    /// How the call waits, given where its sides lie and how many bytes it moves.
    pub waits: fn(&[Residence], u64) -> Wait,
}

/// A send, a receive or a collective that a library puts into a stream.
#[derive(Clone)]
pub struct Operation {
    pub name: &'static str,
    pub site: Site,
    pub stream: Stream,
    pub communicator: u64,
    /// The one that is written comes last.
    pub buffers: ArrayVec<(Access, Span), 2>,
}

/// Whether a call returns only once its work, and all before that in its stream, is done.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Wait {
    #[default]
    No,
    /// Only if the context or the block has been set to; see [`Settings`].
    IfSet,
    ByChance(Chance),
    Promised,
}

/// The contexts and blocks whose plain copies and memsets have been set to wait.
#[derive(Default)]
pub struct Settings {
    pub contexts: FxHashMap<u64, Wait>,
    pub blocks: FxHashMap<Id, Wait>,
}

impl Settings {
    pub(crate) fn wait_of(&self, memory: &Memory, Work { stream, sides, .. }: &Work) -> Wait {
        let of_context = match stream {
            Stream::Legacy { context } | Stream::PerThread { context, .. } => {
                self.contexts.get(context)
            }
            Stream::Created(_) => None,
        };
        let blocks = sides.iter().filter_map(|side| memory.blocks.gpu_at(side.start));
        let of_blocks = blocks.filter_map(|block| self.blocks.get(&block.id));
        of_blocks.chain(of_context).copied().max().unwrap_or_default()
    }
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
    /// Memory that the CPU cannot read and no known block holds, such as a module's variable.
    Elsewhere,
    Managed,
    /// A pinned block, or registered memory.
    Pinned,
    Pageable,
}

impl Residence {
    #[inline(always)]
    pub(crate) fn of(host: &impl Host, memory: &Memory, span: Span) -> Self {
        match memory.blocks.gpu_at(span.start) {
            Some(block) if block.is_overrun_by(span) => Self::Elsewhere,
            Some(block) if block.is_imported => Self::Imported(block.id),
            Some(block) if block.what.kind == MemoryKind::Device => Self::Device,
            Some(block) if block.what.kind == MemoryKind::Managed => Self::Managed,
            Some(_) => Self::Pinned,
            None if memory.gpu_registration_over(span).is_some() => Self::Pinned,
            None if host.is_readable(span.start) => Self::Pageable,
            None => Self::Elsewhere,
        }
    }

    pub fn is_on_device(self) -> bool {
        matches!(self, Self::Device | Self::Imported(_) | Self::Elsewhere)
    }

    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Pinned | Self::Pageable)
    }
}

impl Extent {
    #[inline]
    pub const fn line(width: u64) -> Self {
        Self { width, rows: 1, pitch: 0, layers: 1, layer_pitch: 0 }
    }

    #[inline(always)]
    fn is_line(&self) -> bool {
        (self.rows, self.layers) == (1, 1)
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> u64 {
        if self.is_line() {
            return self.width;
        }
        self.width.saturating_mul(self.rows).saturating_mul(self.layers)
    }

    /// Gives a buffer that spans it its parts.
    #[inline(always)]
    pub(crate) fn describe(&self, buffer: &mut Buffer) {
        if self.size() != buffer.span.len() {
            self.describe_parts(buffer);
        }
    }

    #[inline(never)]
    fn describe_parts(&self, buffer: &mut Buffer) {
        let layer =
            Shape::solid(0, self.width as i64).repeated(self.rows as i64, self.pitch as i64);
        layer.repeated(self.layers as i64, self.layer_pitch as i64).describe(buffer);
        buffer.size = self.size();
    }

    /// From its first byte to its last.
    #[inline(always)]
    fn reach(&self) -> u64 {
        if self.is_line() || self.size() == 0 {
            return self.size();
        }
        let last_layer = (self.layers - 1).saturating_mul(self.layer_pitch);
        let last_row = (self.rows - 1).saturating_mul(self.pitch);
        last_layer.saturating_add(last_row).saturating_add(self.width)
    }
}

impl Side {
    #[inline(always)]
    pub fn span(&self) -> Span {
        Span::new(self.start, self.extent.reach())
    }
}

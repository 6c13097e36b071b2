//! The bytes that one side of a copy or memset touches.

use std::sync::Arc;

use pinwatch_trace::{Access, Channel, Run, Span};
use rustc_hash::FxHashMap;

use crate::recorder::Buffer;

/// Of a box with more layers, only the outer bounds are known.
const MAX_LAYERS: u64 = 1024;
const MAX_LAYOUTS: usize = 256;

/// `layers` of `rows` of `width` bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub width: u64,
    pub rows: u64,
    pub pitch: u64,
    pub layers: u64,
    pub layer_pitch: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Side {
    pub access: Access,
    pub start: u64,
    pub shape: Shape,
}

/// Spares a repeated copy the allocation of its layout.
#[derive(Default)]
pub struct Layouts(FxHashMap<Shape, Arc<[Run]>>);

impl Shape {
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

    fn runs(self) -> Arc<[Run]> {
        let layer = |index: u64| Run {
            offset: index.saturating_mul(self.layer_pitch),
            length: self.width,
            count: self.rows,
            stride: self.pitch,
        };
        (0..self.layers).map(layer).collect()
    }
}

impl Side {
    #[inline]
    pub fn span(&self) -> Span {
        Span::new(self.start, self.shape.reach())
    }
}

impl Layouts {
    #[inline]
    pub fn buffer(&mut self, side: &Side) -> Buffer {
        let mut buffer = Buffer::contiguous(Channel::Gpu, side.access, side.span());
        if side.shape.size() != buffer.span.len() {
            buffer.size = side.shape.size();
            buffer.is_exact = side.shape.layers <= MAX_LAYERS;
            buffer.layout = buffer.is_exact.then(|| self.layout(side.shape));
        }
        buffer
    }

    fn layout(&mut self, shape: Shape) -> Arc<[Run]> {
        if self.0.len() >= MAX_LAYOUTS {
            self.0.clear();
        }
        self.0.entry(shape).or_insert_with(|| shape.runs()).clone()
    }
}

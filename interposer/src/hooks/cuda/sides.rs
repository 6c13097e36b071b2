//! The structures in which CUDA describes strided copies and memsets.

use arrayvec::ArrayVec;
use pinwatch_trace::Access::{self, Read, Write};
use pinwatch_tracker::{Extent, Side};

pub type Sides = ArrayVec<Side, 2>;

/// The fields that both sides of `CUDA_MEMCPY2D` and `CUDA_MEMCPY3D` have.
#[derive(Clone, Copy)]
#[repr(C)]
struct Place {
    memory_type: u32,
    host: u64,
    device: u64,
    array: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side2d {
    origin: [u64; 2],
    place: Place,
    pitch: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Side3d {
    origin: [u64; 3],
    level: u64,
    place: Place,
    reserved: u64,
    pitch: u64,
    rows: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Copy2d {
    sides: [Side2d; 2],
    size: [u64; 2],
}

/// `CUDA_MEMCPY3D`, or its twin for peers.
#[repr(C)]
pub struct Copy3d {
    sides: [Side3d; 2],
    size: [u64; 3],
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
pub struct Memset {
    start: u64,
    pitch: u64,
    value: u32,
    element_bytes: u32,
    width: u64,
    rows: u64,
}

impl Place {
    /// `None` for an array, which has no address.
    fn side(self, access: Access, [x, y, z]: [u64; 3], extent: Extent) -> Option<Side> {
        const HOST: u32 = 1;
        const ARRAY: u32 = 3;
        let base = if self.memory_type == HOST { self.host } else { self.device };
        let offsets = [x, y.wrapping_mul(extent.pitch), z.wrapping_mul(extent.layer_pitch)];
        let start = offsets.into_iter().fold(base, u64::wrapping_add);
        (self.memory_type != ARRAY).then_some(Side { access, start, extent })
    }
}

impl Copy2d {
    pub fn sides(&self) -> Sides {
        let [width, rows] = self.size;
        let describe = |(access, &Side2d { origin: [x, y], place, pitch })| {
            place.side(access, [x, y, 0], Extent { rows, pitch, ..Extent::line(width) })
        };
        [Read, Write].into_iter().zip(&self.sides).filter_map(describe).collect()
    }
}

impl Copy3d {
    pub fn sides(&self) -> Sides {
        let [width, rows, layers] = self.size;
        let describe = |(access, side): (Access, &Side3d)| {
            let (pitch, layer_pitch) = (side.pitch, side.pitch.wrapping_mul(side.rows));
            side.place.side(access, side.origin, Extent { width, rows, pitch, layers, layer_pitch })
        };
        [Read, Write].into_iter().zip(&self.sides).filter_map(describe).collect()
    }
}

impl Memset {
    pub fn sides(&self) -> Sides {
        let row = Extent::line(self.width.saturating_mul(self.element_bytes.into()));
        let extent = Extent { rows: self.rows, pitch: self.pitch, ..row };
        Sides::from_iter([Side { access: Write, start: self.start, extent }])
    }
}

//! Which bytes a datatype selects, remembered so that a transfer rarely has to ask.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_tracker::{Cap, HashedSlots, Layout, Shape};
use rustc_hash::FxHashMap;

use super::abi::Abi;
use super::{NO_SUCH_CALL, decoding, queries};
use crate::dispatch::{Binding, Call, exported};
use crate::session::{self, Locked};

/// Of all remembered shapes together. Lossless, since a type that is forgotten is decoded again.
const KNOWN_RUNS: Cap = Cap::lossless(100_000, "known-runs");

static KNOWN: Locked<KnownTypes> = Locked::new();

/// Hooked also inside other MPI calls, since the handle may come back for another type.
pub static BINDINGS: &[&Binding] = &[
    exported!("MPI_Type_free", "MPI_Type_free", NO_SUCH_CALL, free),
    exported!("PMPI_Type_free", "MPI_Type_free", NO_SUCH_CALL, free),
];

/// Predefined types without gaps, which are never freed: the handle, above eight bits of size.
static PREDEFINED: HashedSlots<AtomicU64, 64> = HashedSlots([const { AtomicU64::new(0) }; _]);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Measures {
    pub size: i64,
    pub extent: i64,
    pub first_byte: i64,
    pub true_extent: i64,
}

#[derive(Clone)]
pub struct Datatype {
    pub measures: Measures,
    /// `None` if one element has no gaps.
    pub scattered: Option<Arc<Scattered>>,
}

/// The bytes of one element.
pub struct Scattered {
    pub shape: Shape,
    /// Most transfers of such a type have one element, and need not work this out again.
    pub layout: Option<Arc<Layout>>,
}

#[derive(Default)]
struct KnownTypes {
    types: FxHashMap<usize, Datatype>,
    runs: usize,
}

impl Measures {
    /// # Safety
    /// `handle` must be a valid datatype.
    pub unsafe fn of(handle: usize) -> Option<Self> {
        // SAFETY: passed on to the caller.
        unsafe {
            let (first_byte, true_extent) = queries::bounds(&queries::TYPE_TRUE_EXTENT, handle)?;
            let (_, extent) = queries::bounds(&queries::TYPE_EXTENT, handle)?;
            Some(Self { size: queries::size(handle)?, extent, first_byte, true_extent })
        }
    }

    pub fn is_solid(self) -> bool {
        self.size == self.true_extent || self.size == 0
    }

    fn of_predefined(size: i64) -> Self {
        Self { size, extent: size, first_byte: 0, true_extent: size }
    }
}

pub fn forget_predefined() {
    PREDEFINED.0.iter().for_each(|place| place.store(0, Relaxed));
}

impl Datatype {
    /// The size of a predefined type without gaps that has been used before.
    #[inline(always)]
    pub fn plain_size(abi: &Abi, argument: usize) -> Option<u8> {
        let handle = abi.handle(argument) as u64;
        let known = PREDEFINED.at(handle).load(Relaxed);
        Some(known as u8).filter(|&size| known >> 8 == handle && size != 0)
    }

    pub fn of(abi: &Abi, argument: usize) -> Option<Self> {
        let handle = abi.handle(argument);
        if let Some(size) = Self::plain_size(abi, argument) {
            return Some(Self { measures: Measures::of_predefined(size.into()), scattered: None });
        }
        // SAFETY: the handle has passed the only test that can be made of it.
        abi.is_valid(handle, abi.datatype_null).then(|| unsafe { Self::ask(abi, handle) })?
    }

    /// # Safety
    /// `handle` must be a valid datatype.
    #[inline(never)]
    unsafe fn ask(abi: &Abi, handle: usize) -> Option<Self> {
        // SAFETY: passed on to the caller.
        let measures = unsafe { Measures::of(handle) }?;
        if measures.is_solid() {
            let is_plain = (1..256).contains(&measures.size)
                && measures == Measures::of_predefined(measures.size);
            // SAFETY: as above.
            if is_plain && unsafe { decoding::is_predefined(abi, handle) } {
                PREDEFINED
                    .at(handle as u64)
                    .store((handle as u64) << 8 | measures.size as u64, Relaxed);
            }
            return Some(Self { measures, scattered: None });
        }
        let known = KNOWN.with(|known, _| known.types.get(&handle).cloned())?;
        known.filter(|known| known.measures == measures).or_else(|| {
            // SAFETY: as above.
            let shape = unsafe { decoding::shape_of(abi, handle, measures, 0) };
            let (runs, layout) = (shape.run_count() + 1, shape.layout());
            let datatype =
                Self { measures, scattered: Some(Arc::new(Scattered { shape, layout })) };
            KNOWN.with(|known, _| known.remember(handle, datatype.clone(), runs));
            Some(datatype)
        })
    }

    /// Whether `count` elements lie side by side with no gap.
    #[inline]
    pub fn is_contiguous(&self, count: i64) -> bool {
        self.scattered.is_none() && (count == 1 || self.measures.extent == self.measures.size)
    }

    /// Adds `count` elements, `offset` bytes from the buffer's address.
    pub fn add_to(&self, shape: &mut Shape, offset: i64, count: i64) {
        let Measures { size, extent, first_byte, .. } = self.measures;
        match &self.scattered {
            _ if self.is_contiguous(count) => {
                shape.add_solid(offset.wrapping_add(first_byte), size.wrapping_mul(count))
            }
            Some(element) => shape.add(&element.shape, offset, count, extent),
            None => shape.add(&Shape::solid(first_byte, size), offset, count, extent),
        }
    }
}

impl KnownTypes {
    fn remember(&mut self, handle: usize, datatype: Datatype, runs: usize) {
        if KNOWN_RUNS.check(self.runs).is_err() {
            *self = Self::default();
        }
        self.runs += runs;
        self.types.insert(handle, datatype);
    }
}

fn free(call: &mut Call) -> usize {
    if let Some(abi) =
        session::is_active().then(Abi::current).flatten().filter(|_| call.arguments[0] != 0)
    {
        // SAFETY: the argument points to a handle.
        let handle = unsafe { abi.handle_at(call.arguments[0], 0) };
        KNOWN.with(|known, _| drop(known.types.remove(&handle)));
    }
    call.forward()
}

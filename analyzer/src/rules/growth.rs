//! When things that pile up are too many to be a pool that is filling.

/// Of things that take at least [`HEAVY_BYTES`] together, fewer are enough.
const FEWEST_HEAVY: u64 = 8;
const HEAVY_BYTES: u64 = 256 << 20;

pub fn is_large(count: u64, fewest: u64, bytes: u64) -> bool {
    count >= fewest || count >= FEWEST_HEAVY && bytes >= HEAVY_BYTES
}

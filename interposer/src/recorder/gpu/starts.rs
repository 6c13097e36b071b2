//! Lets `free` rule out, with no lock, that it was given a GPU driver's block.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Every driver aligns its blocks to this, which spares most frees the load.
const ALIGNMENT: u64 = 256;
const PLACES: usize = 1 << 12;

/// How many blocks start at the addresses that share each place. Written under the recorder's lock.
static COUNTS: [AtomicU32; PLACES] = [const { AtomicU32::new(0) }; PLACES];

#[inline]
fn count(address: u64) -> &'static AtomicU32 {
    &COUNTS[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PLACES.ilog2())) as usize]
}

#[inline]
pub fn may_be_gpu_block(address: u64) -> bool {
    address.is_multiple_of(ALIGNMENT) && count(address).load(Relaxed) != 0
}

pub fn add(address: u64) {
    count(address).store(count(address).load(Relaxed).wrapping_add(1), Relaxed);
}

pub fn remove(address: u64) {
    count(address).store(count(address).load(Relaxed).wrapping_sub(1), Relaxed);
}

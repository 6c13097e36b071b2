//! libibverbs: registrations, and the work requests that use their keys.
//!
//! The structures here are the leading fields of its public ones, whose layout is part of its ABI.

mod posts;
mod queue_pairs;
mod registrations;

use std::ffi::c_char;
use std::sync::atomic::AtomicUsize;

use crate::dispatch::Binding;

const NO_SUCH_CALL: usize = libc::ENOSYS as usize;

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    registrations::BINDINGS.iter().chain(queue_pairs::BINDINGS).copied()
}

#[repr(C)]
struct Device {
    operations: [usize; 2],
    types: [i32; 2],
    name: [c_char; 64],
}

#[repr(C)]
struct Context {
    device: *const Device,
    operations: [AtomicUsize; 27],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Segment {
    address: u64,
    length: u32,
    local_key: u32,
}

//! The C library: the allocator, the mapping calls, files, signals and `fork`.

pub mod descriptors;
pub mod files;
mod heap;
pub mod io;
pub mod mapping;
pub mod process;
mod remapping;
pub mod signals;
pub mod system;

//! The C library: the allocator, the mapping calls, files and `fork`.

pub mod descriptors;
pub mod files;
mod heap;
pub mod mapping;
pub mod process;
mod remapping;
pub mod system;

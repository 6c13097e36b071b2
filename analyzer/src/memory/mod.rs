//! Where the host memory went.

pub mod pinned;

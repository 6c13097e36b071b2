//! The processor, the kernel and the loader, reached without the program's heap or libc's wrappers.

pub mod arch;
pub mod arena;
pub mod descriptors;
pub mod elf;
pub mod guarded;
pub mod lock;
pub mod mappings;
pub mod options;
pub mod room;
pub mod side_stack;
pub mod sys;
pub mod thread;
pub mod userfault;
pub mod valgrind;
pub mod warning;

/// [`lock`] takes its atomics from here, so that its test can give it others.
use std::sync::atomic;

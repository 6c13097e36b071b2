//! Reads the interpreter's memory through the kernel. Even a thread's own frames can be unmapped
//! under it: finalization frees those of a daemon thread that is still inside a C call.

use crate::os::sys;
use crate::os::thread::Thread;

/// Fills every buffer from its address, in one system call.
pub fn read<const N: usize>(parts: [(u64, &mut [u8]); N]) -> Option<()> {
    let from = parts.each_ref().map(|(address, into)| [*address as usize, into.len()]);
    let into = parts.map(|(_, into)| [sys::address_of_mut(into), into.len()]);
    let thread = Thread::current().id() as usize;
    let arguments = [thread, sys::address_of(&into), N, sys::address_of(&from), N, 0];
    // SAFETY: each pair is an `iovec`. Only our buffers are written, and a bad source is an error.
    let copied = unsafe { sys::call(libc::SYS_process_vm_readv, arguments) }.ok()?;
    (copied == from.iter().map(|[_, length]| length).sum()).then_some(())
}

pub fn word(address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    read([(address, &mut bytes)]).map(|()| u64::from_ne_bytes(bytes))
}

pub fn bytes(address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    read([(address, &mut bytes)]).map(|()| bytes)
}

pub fn is_allowed() -> bool {
    word(sys::address_of(&0u64) as u64).is_some()
}

/// A copy of the start of a structure.
pub struct Fields {
    bytes: [u8; 232],
    length: usize,
}

impl Fields {
    pub fn with_length(length: usize) -> Self {
        Self { bytes: [0; _], length }
    }

    pub fn read(address: u64, length: usize) -> Option<Self> {
        let mut fields = Self::with_length(length);
        read([(address, fields.buffer())]).map(|()| fields)
    }

    pub fn buffer(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }

    pub fn word(&self, offset: usize) -> u64 {
        self.bytes[offset..].first_chunk().map_or(0, |&bytes| u64::from_ne_bytes(bytes))
    }

    pub fn int(&self, offset: usize) -> i32 {
        self.bytes[offset..].first_chunk().map_or(0, |&bytes| i32::from_ne_bytes(bytes))
    }
}

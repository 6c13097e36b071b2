//! Tells whether a buffer really lost its pages, without which right data would prove nothing.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsRawFd;

/// Watches the last byte, since a shrinking heap spares the first pages.
pub struct Witness {
    old_byte: u8,
    /// Holds a reference to the byte's page, unless `vmsplice` is denied.
    pipe: Option<PipeReader>,
}

impl Witness {
    /// The buffer must not end in a zero.
    pub fn of(buffer: &mut [u8]) -> Self {
        let byte = &mut buffer[buffer.len() - 1];
        let part = libc::iovec { iov_base: (&raw mut *byte).cast(), iov_len: 1 };
        let pipe = io::pipe().ok().and_then(|(reader, writer)| {
            // SAFETY: `part` names one readable byte.
            (unsafe { libc::vmsplice(writer.as_raw_fd(), &part, 1, 0) } == 1).then_some(reader)
        });
        Self { old_byte: *byte, pipe }
    }

    pub fn holds_the_page(&self) -> bool {
        self.pipe.is_some()
    }

    /// Call this only once, since it uses up the reference to the old page.
    pub fn sees_a_release(&self, buffer: &mut [u8]) -> bool {
        let byte = &raw mut buffer[buffer.len() - 1];
        let mut held = [0];
        // SAFETY: the byte is the buffer's. Volatile, since the kernel reads it behind our back.
        unsafe {
            let Some(mut pipe) = self.pipe.as_ref() else {
                return byte.read_volatile() != self.old_byte;
            };
            byte.write_volatile(!self.old_byte);
            pipe.read_exact(&mut held).is_ok() && held != [!self.old_byte]
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::stack::rank::recycling::Buffer;
    use crate::doctor::stack::routes::Way;

    #[test]
    fn pages_that_were_only_cleared_are_not_new() {
        let sees_a_release = |(number, way)| {
            let mut buffer = Buffer::allocate(way, number).unwrap();
            buffer.bytes().fill(7);
            let witness = Witness::of(buffer.bytes());
            buffer = buffer.recycle().unwrap();
            buffer.bytes().fill(0);
            witness.sees_a_release(buffer.bytes())
        };
        assert_eq!([(0, Way::Pool), (1, Way::RawFixed)].map(sees_a_release), [false, true]);
    }
}

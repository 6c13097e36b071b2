//! Decompresses a bundle, and stops as soon as it yields more than a real one would.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take};

use flate2::bufread::GzDecoder;

use super::MAX_BYTES;
use crate::report::words;

pub const MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Each record has a checksum, so only the empty end of a trace compresses better than this.
const MAX_RATIO: u64 = 100;
/// So much may come out at any ratio.
const FREE_BYTES: u64 = 64 << 20;

pub struct Inflate<'a> {
    /// `Take` counts the compressed bytes.
    decoder: GzDecoder<BufReader<Take<File>>>,
    produced: u64,
    /// How much more the caller expects. `tar` would read a name of any length into memory.
    expected: &'a Cell<u64>,
}

impl<'a> Inflate<'a> {
    pub fn new(file: File, expected: &'a Cell<u64>) -> Self {
        Self { decoder: GzDecoder::new(BufReader::new(file.take(u64::MAX))), produced: 0, expected }
    }

    /// Reads to the end, where gzip's checksum is.
    pub fn finish(mut self) -> io::Result<()> {
        io::copy(&mut self, &mut io::sink())?;
        match self.decoder.get_mut().fill_buf()? {
            [] => Ok(()),
            _ => Err(damaged("other data follows its end")),
        }
    }
}

impl Read for Inflate<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer).map_err(|error| match error.raw_os_error() {
            Some(_) => error,
            None => damaged(error),
        })?;
        self.produced += length as u64;
        check_size(u64::MAX - self.decoder.get_ref().get_ref().limit(), self.produced)?;
        let left = self.expected.get().checked_sub(length as u64);
        self.expected.set(left.ok_or_else(|| damaged("too much data lies outside its files"))?);
        Ok(length)
    }
}

/// The error's kind is `FileTooLarge`.
pub fn check_size(packed: u64, unpacked: u64) -> io::Result<()> {
    let problem = if packed.max(unpacked) > MAX_BYTES {
        format!("it holds more than the limit of {}", words::bytes(MAX_BYTES))
    } else if unpacked > FREE_BYTES + packed * MAX_RATIO {
        format!(
            "it unpacks to more than {MAX_RATIO} times its size ({} from {}), which is the limit",
            words::bytes(unpacked),
            words::bytes(packed)
        )
    } else {
        return Ok(());
    };
    Err(io::Error::new(io::ErrorKind::FileTooLarge, problem))
}

pub fn damaged(how: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged or cut short: {how}"))
}

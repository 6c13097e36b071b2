//! The start of a trace file.
//!
//! ```text
//! word   0       1         2     3         4          5..
//!      | magic | version | pid | started | checksum | gauges, each checking itself |
//! ```

use crate::slot::checksum;

pub const VERSION: u64 = 2;
pub const HEADER_BYTES: usize = 256;
pub(crate) const HEADER_WORDS: usize = HEADER_BYTES / 8;
pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"pinwatch");
pub(crate) const FIRST_GAUGE: usize = 5;
pub(crate) const GAUGES: usize = Gauge::LastGpuCopy as usize + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub pid: u32,
    /// Nanoseconds since the Unix epoch.
    pub started: u64,
}

impl Identity {
    pub(crate) fn encode(self, version: u64) -> [u64; FIRST_GAUGE] {
        let (pid, started) = (u64::from(self.pid), self.started);
        [MAGIC, version, pid, started, u64::from(checksum(0, &[version, pid, started]))]
    }
}

/// The header's changing values.
#[derive(Clone, Copy, Debug)]
pub enum Gauge {
    /// How many slots have been written at least once.
    Occupied,
    /// The slot that is being overwritten, plus one; zero between writes.
    Overwriting,
    /// How many slots were overwritten, none of them needed for a verdict.
    Evicted,
    /// How many events that may matter were not recorded.
    Lost,
    /// A [`Stop`], or zero.
    Stopped,
    /// One once the process has run its exit handlers.
    Exited,
    /// The sequence number of the latest GPU copy, recorded or not.
    LastGpuCopy,
}

/// Why a trace holds less than it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The file could not grow.
    Storage = 1,
    Memory = 2,
    /// A bug in the library.
    Panic = 3,
    /// A thread never left the library.
    Stalled = 4,
}

impl Stop {
    pub(crate) fn from_gauge(value: u64) -> Option<Self> {
        [Self::Storage, Self::Memory, Self::Panic, Self::Stalled]
            .into_iter()
            .find(|&stop| stop as u64 == value)
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::Storage => {
                "the trace file could not grow (a full disk, a quota or a file-size limit)"
            }
            Self::Memory => "the tracer reached its memory limit",
            Self::Panic => "the tracer hit an internal error",
            Self::Stalled => "a thread was stopped inside the tracer",
        }
    }
}

//! Where a transfer stands: among the threads, and in a stream.

use crate::host::Host;
use crate::log::Log;

/// Threads take different sets of the tables of transfers, so as not to write the same cache lines.
pub(super) const SETS: usize = 8;

#[inline(always)]
pub(super) fn own_set(log: &Log<impl Host>) -> usize {
    log.host.thread() as usize % SETS
}

/// A context of zero is one that is not known, and so may be any.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Stream {
    /// The stream that takes turns with all blocking ones of its context.
    Legacy {
        context: u64,
    },
    PerThread {
        context: u64,
        /// A whole word, so that a stream is copied and compared in whole words.
        thread: u64,
    },
    Created(u64),
}

/// Ticks rise with each thing that is put into any stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub stream: Stream,
    pub tick: u64,
}

//! All that the tracker knows of the process that it runs in.

mod cap;
mod hints;

use std::cell::Cell;
use std::num::NonZeroU64;
use std::rc::Rc;

use pinwatch_trace::{Bytes, Entry, Memory, Route, Site, Span};

pub use self::cap::{Cap, Gap};
pub use self::hints::{HashedSlots, Hints, OwnLine};

/// What the tracker may ask of the process. Nothing here changes the program's memory.
pub trait Host {
    /// Where the trace is written.
    type Storage: Memory;

    fn hints(&self) -> &Hints;
    /// Tests make caps small, to reach them quickly.
    #[inline]
    fn limit(&self, _cap: &str, most: usize) -> usize {
        most
    }

    /// Nanoseconds since the Unix epoch.
    fn now(&self) -> u64;
    /// As of the kernel's latest tick.
    fn roughly_now(&self) -> u64 {
        self.now()
    }
    fn thread(&self) -> u32;
    /// The id of the calling thread's stack.
    fn stack(&mut self) -> u32;
    /// The next catalog entry that the trace lacks before a record may refer to `stack`.
    fn unwritten(&mut self, stack: u32) -> Option<Entry>;

    /// The frames of the calling thread's stack, unless `address` lies below them all.
    fn frames(&mut self, _address: u64) -> Option<&Frames> {
        None
    }
    /// A quick test. If it says no, `span` runs past the end of no heap block.
    fn may_leave_heap_block(&self, _span: Span) -> bool {
        true
    }
    /// The live heap block that `span` begins in. One that ends well beyond `span` need not be
    /// found. The error says why one may have been missed.
    fn heap_block(&self, _span: Span) -> Result<Option<Span>, &'static Gap> {
        Ok(None)
    }

    fn is_readable(&self, address: u64) -> bool;
    /// Returns false if the bytes cannot be read.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;
    fn checksum(&self, bytes: Bytes) -> Option<u64>;
    /// A witness of the first and the last whole page of `span`.
    fn witness(&mut self, span: Span, pages: Pages) -> Result<Box<dyn Witness>, NoWitness>;
    /// Asks the kernel to report the releases of `span`. Returns whether it will report them all.
    fn monitor(&mut self, span: Span, pages: Pages) -> bool;
    /// Waits until the releases of `span` that other threads are in the middle of have been reported.
    fn await_reports(&mut self, span: Span);
    fn next_report(&mut self) -> Option<Report>;

    fn child(&self, pid: u32) -> Child;
    fn totals(&mut self) -> Option<Totals>;
    /// In the order of their addresses.
    fn mappings(&self) -> Vec<Mapping>;
    fn resident_bytes(&self, span: Span) -> u64;
}

/// What does not change during a run.
#[derive(Clone, Copy)]
pub struct Options {
    pub page: u64,
    /// How many messages `--verify` keeps one by one. Zero without that option.
    pub verified_messages: usize,
    /// Under `--guard`: the most bytes that it keeps out of use.
    pub guard_bound: Option<u64>,
    /// `--memory`.
    pub measures: bool,
    /// `--watch-access`.
    pub watches_accesses: bool,
    /// How many page witnesses the process can afford.
    pub witnesses: usize,
    /// A GPU driver's small pinned blocks share the pages of one unit of this size.
    pub pinned_unit: u64,
}

/// The hooked call that is under way.
#[derive(Clone)]
pub struct Call {
    pub name: &'static str,
    /// The outermost call of a communication library that this thread is in, if any.
    pub library_call: Option<&'static str>,
    /// Whether this is a GPU driver's call, or is made inside one.
    pub is_in_driver: bool,
    /// Empty until a record needs it, since it costs a walk of the stack.
    pub site: Cell<Option<Site>>,
    /// Zero until a transfer needs it. The others of the call share that reading of the clock.
    pub time: Cell<u64>,
}

impl Call {
    /// A call that the program made itself.
    pub fn named(name: &'static str) -> Self {
        Self {
            name,
            library_call: None,
            is_in_driver: false,
            site: Cell::new(None),
            time: Cell::new(0),
        }
    }

    pub fn at(self, site: Site) -> Self {
        Self { site: Cell::new(Some(site)), ..self }
    }
}

/// The return address that ends a frame, and where it lies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link {
    pub place: u64,
    pub address: u64,
}

#[derive(Clone, Default)]
pub struct Frames {
    /// The innermost comes first.
    pub links: Rc<[Link]>,
    /// Whether they reach the start of the thread or the fiber.
    pub is_whole: bool,
}

/// A stack is known by its outermost link, since a fiber may change threads, and may have its
/// stack inside a frame of another.
pub type StackId = NonZeroU64;

impl Link {
    #[inline]
    pub(crate) fn as_stack_id(self) -> StackId {
        NonZeroU64::MIN | (self.place << 16).wrapping_add(self.address << 1)
    }
}

/// How many pages a witness holds.
pub const SAMPLES: usize = 2;

/// Holds on to the pages that an address had, so that it can tell when the address has others.
pub trait Witness {
    fn pages(&self) -> [u64; SAMPLES];
    /// After a fork, a write copies any page that is not pinned, and that is no release.
    fn has_seen_fork(&self) -> bool;
    /// `None` if the witness no longer works.
    fn compare(&self) -> Option<[Sample; SAMPLES]>;
    /// `None` for a page that cannot be read.
    fn digests(&self) -> [Option<Digest>; SAMPLES];
}

/// The checksums that are queued before and after a kernel, in its stream.
pub trait Checksums {
    /// Whether the GPU has come to the first of them.
    fn has_begun(&self) -> bool;
    /// Those before and after, for each piece of memory. `None` until the GPU has taken them all.
    fn results(&self) -> Option<Vec<[Checksum; 2]>>;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Checksum {
    pub sum: u64,
    /// The aligned word in which the piece begins, with zeros for the bytes outside the piece.
    pub first_word: u64,
    /// By the GPU's clock, in nanoseconds.
    pub time: u64,
}

/// What the kernel monitor has to say.
pub enum Report {
    /// Of a release that no wrapper is reporting.
    Release { span: Span, cutoff: u64, releaser: Releaser },
    /// Some reports were lost.
    Loss,
    /// No more will come, for this reason.
    End(String),
}

#[derive(Clone, Copy)]
pub enum Releaser {
    /// libc's own code, which the caches' hooks hear.
    Libc(Route),
    /// A system call instruction elsewhere, as the id of a stack.
    Instruction(u32),
    Unknown,
}

/// What is known of the pages that are to be watched.
#[derive(Clone, Copy)]
pub struct Pages {
    /// A write never gives the address another page.
    pub are_shared: bool,
    pub are_registered: bool,
}

pub enum NoWitness {
    /// This memory cannot be sampled: device memory, say.
    Unsuitable,
    /// The process has run out of descriptors or pipes for now.
    Exhausted,
    /// No memory can be sampled, for this reason.
    Denied(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sample {
    Same,
    Replaced,
    /// Unmapped, or only protected.
    Unreadable,
}

/// Hashes of one sample, as the old page and as the address hold it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digest {
    pub old: u64,
    pub new: u64,
}

pub enum Child {
    /// It still shares its parent's pages.
    Forked,
    Executed,
    Gone,
}

/// The process's memory as the kernel counts it, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub reserved: u64,
    pub resident: u64,
}

pub struct Mapping {
    pub span: Span,
    pub resident: u64,
    pub owner: MappingOwner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MappingOwner {
    Pinwatch,
    /// The heap or the first stack, which grow whoever asks.
    Everyone,
    Unknown,
}

impl Options {
    #[inline]
    pub fn verifies(&self) -> bool {
        self.verified_messages > 0
    }
}

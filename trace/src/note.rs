//! The kinds of record that came after version 1: what the tracker concluded, and what it dropped.

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::payload::{payloads, stored_enums};
use crate::{Access, Route, Site};

/// The sequence number of another record, or none. It has the 48 bits that a tally has.
#[derive(Clone, Copy, Default, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Reference([u8; 6]);

impl Reference {
    pub fn get(self) -> Option<u64> {
        let [a, b, c, d, e, f] = self.0;
        Some(u64::from_le_bytes([a, b, c, d, e, f, 0, 0])).filter(|&seq| seq != 0)
    }
}

impl From<u64> for Reference {
    fn from(seq: u64) -> Self {
        let [bytes @ .., _, _] = seq.to_le_bytes();
        Self(bytes)
    }
}

impl std::fmt::Debug for Reference {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.get().fmt(out)
    }
}

/// A set of the ways in which pages were released: a route, and whether a GPU driver took it.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    TryFromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(transparent)]
pub struct Routes(u32);

impl Routes {
    /// Returns whether this way is new.
    pub fn insert(&mut self, route: Route, by_driver: bool) -> bool {
        let before = self.0;
        self.0 |= 1 << (2 * route as u32 + u32::from(by_driver));
        self.0 != before
    }

    pub fn iter(self) -> impl Iterator<Item = (Route, bool)> {
        let bits = (0..u32::BITS as u8).filter(move |bit| self.0 >> bit & 1 != 0);
        bits.filter_map(|bit| Some((Route::try_read_from_bytes(&[bit / 2]).ok()?, bit % 2 == 1)))
    }

    /// Whether every route in the set is one of these.
    pub fn is_within(self, routes: &[Route]) -> bool {
        self.0 & !routes.iter().fold(0, |mask, &route| mask | 3 << (2 * route as u32)) == 0
    }
}

stored_enums! {
    /// Which verdicts may be missing because of a [`Gap`].
    #[non_exhaustive]
    Affects {
        /// None. A finding may have less detail, or an opt-in check may have seen less.
        Detail = 0,
        /// Those of a rule that any run can fail.
        Verdicts = 1,
        /// Those on stale registrations, if a cache was on or the trace is judged for another stack.
        AnyCache = 2,
        /// Those on stale registrations, if the trace is judged for another stack.
        AssumedCache = 3,
        /// The same, if that stack misses even `munmap` or `free`.
        DeafCache = 4,
        /// None, but the amounts of memory are inexact.
        Amounts = 5,
    }

    /// How a release that bypasses libc would be noticed under a buffer.
    #[non_exhaustive]
    Means {
        /// The kernel reports every release.
        Monitor = 0,
        /// Only the GPU driver releases its own blocks, in calls that are hooked.
        Driver = 1,
        /// A page witness samples two of its pages.
        Witness = 2,
        Nothing = 3,
    }

    /// What is known of a kernel's use of the bytes in question.
    #[non_exhaustive]
    KernelUse {
        /// No kernel is involved.
        None = 0,
        /// It was given a block of which the other side wrote, or freed, every byte.
        Given = 1,
        /// The same, inside a parameter so large that it may hold pointers that go unused.
        GivenAmongMany = 2,
        /// The other side read from one of its arguments, and its writes were not looked for.
        Unverified = 3,
        /// The bytes changed while it ran, and nothing else could have written them.
        Wrote = 4,
        /// The same from one of its arguments on, but the CPU could have written them.
        ChangedAtArgument = 5,
        /// The same elsewhere in its block.
        Changed = 6,
        /// The other side wrote from one of its arguments on, what looks like a whole array.
        InputOverwritten = 7,
        /// It changed a byte that the other side, a kernel too, changed at another time.
        BothWrote = 8,
    }

    /// Which of a call's arguments some memory is.
    #[non_exhaustive]
    Lent {
        Buffer = 0,
        Counts = 1,
        Displacements = 2,
        Datatypes = 3,
    }

    /// Why a call waited for a stream although the program could not count on that.
    #[non_exhaustive]
    Chance {
        None = 0,
        /// A communication library had made plain copies and memsets wait.
        LibrarySetting = 1,
        /// An upload from pageable memory was too large to be put aside.
        LargeUpload = 2,
    }

    /// What the host did to a buffer in flight.
    #[non_exhaustive]
    Operation {
        Load = 0,
        Store = 1,
        /// A watchpoint does not tell which, and the transfer may have changed the value too.
        LoadOrStore = 2,
    }

    /// What showed an access of the host's.
    #[non_exhaustive]
    Sensor {
        /// A fault on a protected page.
        Page = 0,
        Watchpoint = 1,
        /// The buffer was given to a function such as `read`.
        Argument = 2,
        /// The bytes differed from a snapshot. The site is the call that compared them.
        Comparison = 3,
        /// A watchpoint, on a word of managed memory that the GPU changed afterwards.
        LaterChange = 4,
    }

    /// Which accesses to a pending buffer `--watch-access` could see.
    #[non_exhaustive]
    Coverage {
        LoadsAndStores = 0,
        /// Loads only from some of its bytes.
        SomeLoads = 1,
        Stores = 2,
        Nothing = 3,
        /// Any, but only to one word.
        OneWord = 4,
    }

    /// What a process does in an operation that it waits for.
    #[non_exhaustive]
    Part {
        Send = 0,
        Receive = 1,
        Collective = 2,
        /// Its peers are not followed, as for a file, a window or a neighbourhood.
        Other = 3,
    }

    /// What began the end of a process.
    #[non_exhaustive]
    Exit {
        Signal = 0,
        /// `MPI_Abort`.
        Abort = 1,
        /// `exit`, or a return from `main`.
        Return = 2,
    }
}

payloads! {
    /// A record that refers to others, or to a limit. Later versions add kinds.
    #[non_exhaustive]
    Note:

    /// A record met a holder whose memory had ended. There is one link for each cause that is cited.
    Link = 64 {
        /// A transfer, a refusal, a work request or a repair. None if a registration with a GPU
        /// driver has outlived its memory, whether or not anything uses it.
        subject: Reference,
        /// The allocation that the subject lies in.
        block: Reference,
        /// A registration, or the first transfer of a buffer.
        holder: Reference,
        holder_block: Reference,
        /// A release, or a free. None if `--guard` put that off.
        cause: Reference,
        /// Of all releases under the holder so far.
        routes: Routes,
        /// Whose hooks have reported any of them.
        heard_by_open_mpi: bool,
        heard_by_ucx: bool,
        /// Whether the holder is a buffer that the network really registered.
        was_registered: bool,
    }

    /// A work request gave an adapter the key of a stale registration, for bytes that were released.
    StaleKey = 65 {
        /// The transfer that was under way, or else the work request itself.
        subject: Reference,
        work_request: Reference,
        registration: Reference,
    }

    /// A transfer that met a stale registration also lies under one that holds today's pages.
    Fresh = 66 {
        subject: Reference,
        registration: Reference,
    }

    /// Evidence was dropped at a limit. The record's call is the limit's name, and the fact
    /// [`crate::facts::GAP`] with that name explains it.
    Gap = 67 {
        affects: Affects,
    }

    /// Counts the buffers that were watched by this means.
    Watched = 68 {
        means: Means,
    }

    /// What else the verdict on an interference or a stray depends on.
    Evidence = 69 {
        subject: Reference,
        kernel: KernelUse,
        /// Whether `kernel` describes the intruding transfer, and not the one in flight.
        is_of_intruder: bool,
        /// What waited for the work in flight before the intruder came.
        chance: Chance,
    }

    /// A GPU driver would not give a communication library a handle for sharing a block.
    ExportRefused = 70 {
        block: Reference,
        /// The transfer in flight on that block.
        transfer: Reference,
        error: i32,
    }

    /// Under `--watch-access`: the host touched a buffer in flight, at the start of the span.
    HostAccess = 71 {
        transfer: Reference,
        /// The allocation that the buffer lies in.
        block: Reference,
        operation: Operation,
        sensor: Sensor,
        accessor: u32,
    }

    /// Under `--watch-access`: counts the pending buffers that were watched in this way.
    AccessesWatched = 72 {
        coverage: Coverage,
        /// The library was given a private copy, and so never registered the buffer itself.
        is_copied: bool,
    }

    /// Says more of an interference by a free than that a buffer in flight was freed. The span is
    /// the memory that the transfer needed.
    Loan = 73 {
        subject: Reference,
        what: Lent,
        /// Nothing was freed: the memory lay in the frame of a function that has returned. The
        /// subject's site is that of the first call after the return.
        has_returned: bool,
        /// Where the transfer's request had been freed, if it was.
        request_free: Site,
    }

    /// The requests from one stack that have no buffer.
    BareRequest = 74 {}

    /// A persistent request was started after its memory, the span, had gone back to the heap.
    DeadStart = 75 {
        made: Site,
        free: Site,
        block: Reference,
        freed_start: u64,
        freed_bytes: u64,
        what: Lent,
        access: Access,
        /// A new block has the same address, and is large enough.
        is_replaced: bool,
    }

    /// The one-sided operations from one stack on one target's part of a window.
    WindowAccess = 76 {
        /// The same in every process of the window.
        window: u64,
        /// A rank within the window.
        target: i32,
    }

    /// The memory that an interference took, the span, was a window's.
    WindowLoss = 77 {
        subject: Reference,
        /// As in [`WindowAccess`], with this process as the target.
        window: u64,
        rank: i32,
        /// A displacement `d` names the address `base + d * unit`.
        base: u64,
        unit: u32,
    }

    /// The blocking call that one thread is in. Its tallies are written anew for each call.
    CurrentCall = 78 {}

    /// One of the operations that a [`CurrentCall`] waits for. Its tallies are written anew too.
    Awaited = 79 {
        call: Reference,
        position: u32,
    }

    /// A communicator other than the world, at the site that made it.
    Communicator = 80 {
        /// The same in all its processes, and in other communicators of those processes.
        group: u64,
        rank: i32,
        size: u32,
        is_inter: bool,
    }

    /// The process began to end here. Its weight becomes zero if it went on after all.
    Ending = 81 {
        how: Exit,
        /// The signal, or else the status that was asked for.
        number: i32,
        /// For a signal, its `si_code`. If that is above zero, the span starts at its `si_addr`.
        code: i32,
    }
}

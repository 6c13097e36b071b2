//! What can happen to memory. [`crate::tallies`] says what each event's tallies mean.
//!
//! Programs match on these types and build them, so they get no new variants or fields.
//! New kinds of record go into [`crate::Note`].

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::payload::{payloads, stored_enums};

/// A call and its stack, both as ids into the catalog. Zero stands for "not known".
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
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[repr(C, packed)]
pub struct Site {
    pub call: u16,
    pub stack: u32,
}

stored_enums! {
    MemoryKind {
        /// Host memory that a GPU driver allocated and pinned.
        Pinned = 0,
        Heap = 1,
        Anonymous = 2,
        /// A file or shared segment: mapping it again can bring the same pages back.
        File = 3,
        /// Memory that the MPI library handed out.
        Library = 4,
        /// Memory that moves between host and GPU when it is touched.
        Managed = 5,
        /// A GPU's own memory.
        Device = 6,
    }

    /// Who pinned the pages.
    Pinner {
        Network = 0,
        GpuDriver = 1,
    }

    /// How pages left their address. This decides which caches hear of it.
    Route {
        Unmap = 0,
        /// A fixed mapping laid over them.
        Overlay = 1,
        /// `madvise`.
        Discard = 2,
        /// The source of `mremap`.
        Remap = 3,
        /// The fixed destination of `mremap`.
        RemapOver = 4,
        /// `shmdt`.
        Detach = 5,
        /// The allocator gave them back to the kernel.
        Heap = 6,
        /// The file behind them was truncated or had a hole punched.
        File = 7,
        /// No wrapper saw it: a raw system call, usually.
        Unseen = 8,
        /// `MADV_DONTNEED_LOCKED`, which is newer than the caches' hooks.
        DiscardLocked = 9,
    }

    /// Memory hooks whose notifications can be subscribed to.
    Hooks {
        OpenMpi = 0,
        Ucx = 1,
    }

    /// What a transfer does with the buffer.
    Access {
        Read = 0,
        Write = 1,
        ReadWrite = 2,
    }

    /// What moves the bytes.
    Channel {
        Network = 0,
        Gpu = 1,
        File = 2,
        /// Packing and local reductions.
        Local = 3,
    }

    /// For how long a transfer has its buffer.
    Hold {
        /// Until its call returns.
        Call = 0,
        Request = 1,
        /// Until its window or file is synchronised.
        Epoch = 2,
        /// The memory of a window, or a buffer that is attached to the library.
        Exposure = 3,
        /// A request whose buffer the program fills or reads part by part.
        Partitioned = 4,
        /// Until the program waits for a GPU's queue.
        Queue = 5,
        /// The same for a block from a kernel's argument on. [`crate::Evidence`] says what it did there.
        Kernel = 6,
    }

    /// What happened to a buffer in flight.
    Intrusion {
        /// Another transfer shared bytes with it, and one of the two writes.
        Transfer = 0,
        /// It is written, and names a byte twice.
        Itself = 1,
        Free = 2,
        Release = 3,
        /// Its checksum changed.
        Write = 4,
        /// It is a receive, and its request was freed without having been completed or cancelled.
        Abandonment = 5,
    }

    /// Why a buffer is not valid in the block of a GPU driver that it begins in.
    Straying {
        PastEnd = 0,
        /// The block was freed, and the CPU cannot read the address.
        Released = 1,
        /// The block was freed, and the driver keeps its pages for a neighbour.
        Kept = 2,
        /// The block replaced a transferred one on the other side: host for device, or the reverse.
        OtherKind = 3,
    }

    /// What takes pinned or driver memory on the host for as long as it lives.
    Resource {
        Block = 0,
        Registration = 1,
        Event = 2,
        Queue = 3,
    }

    /// What `--guard` did about a registration that had outlived its memory.
    Remedy {
        /// Told the caches, by a route that their hooks hear.
        Told = 0,
        /// Ended the registration with the GPU driver.
        Unregistered = 1,
        /// The same, and then registered the pages that the address has now.
        Renewed = 2,
        /// Put off the free of a GPU driver's block.
        KeptPages = 3,
        /// Kept the address from coming back.
        KeptAddress = 4,
        /// Nothing: no cache could be told, and the address was in use still or again.
        Unreachable = 5,
        /// Nothing: no cache could be told, and too much was kept already.
        OverBound = 6,
        /// Let go of a kept address, because the program asked for that very one.
        GivenBack = 7,
        /// Nothing: the GPU driver returned an error.
        Refused = 8,
    }

    /// A way to count memory.
    Measure {
        /// Address space.
        Reserved = 0,
        Resident = 1,
        Pinned = 2,
        Device = 3,
    }

    /// How samples of the old pages compare with the same addresses now.
    Comparison {
        NotSampled = 0,
        Same = 1,
        Differs = 2,
    }
}

payloads! {
    /// Something that a process did.
    Event:

    /// A block was allocated.
    Allocation = 1 {
        kind: MemoryKind,
    }

    /// A block was given back to its allocator, which may keep the pages.
    Free = 2 {
        kind: MemoryKind,
        /// Only what existed up to this sequence number is affected; see [`Release::cutoff`].
        cutoff: u64,
    }

    /// Pages were pinned.
    Registration = 3 {
        pinner: Pinner,
        /// Follows the page tables, so it cannot go stale.
        on_demand: bool,
        /// The MPI call inside which it was made, as a catalog id, or zero.
        mpi_call: u16,
        /// The protection domain or GPU context.
        domain: u64,
        local_key: u32,
        remote_key: u32,
    }

    Deregistration = 4 {
        registration: u64,
    }

    /// A generation of pages ended.
    Release = 5 {
        route: Route,
        /// The record's call is a GPU driver's, which released the pages on the caller's behalf.
        by_driver: bool,
        /// Found afterwards by a page witness, between `after` and `before`.
        witnessed: bool,
        /// The last sequence number given out before the call. A release is recorded once it
        /// has succeeded, when another thread may hold the address again already.
        cutoff: u64,
        after: Site,
        before: Site,
    }

    /// A registration cache was told of a release.
    Heard = 6 {
        hooks: Hooks,
    }

    /// One buffer of an MPI call or a GPU copy. Repeats are counted.
    Transfer = 7 {
        channel: Channel,
        access: Access,
        /// The stack may move the bytes in place: they are contiguous and not buffered.
        direct: bool,
        /// It touches memory that was released under a holder, so its whole story is kept.
        suspect: bool,
        /// The rank within the communicator, or -1.
        peer: i32,
        /// The largest single message, which for a collective is less than the buffer.
        largest_message: u64,
        /// Which bytes of the span are touched, as a catalog id; zero if all or not known.
        layout: u32,
        hold: Hold,
    }

    /// A suspect transfer ended.
    Completion = 8 {
        transfer: u64,
        error: i32,
        comparison: Comparison,
        /// The transfer changed the old pages.
        wrote_old_pages: bool,
        /// The transfer changed the pages that the program sees.
        wrote_new_pages: bool,
    }

    /// An operation given to the network adapter. The span is the local buffer. Repeats are counted.
    WorkRequest = 9 {
        local_key: u32,
        /// Whether it reads or writes a peer's memory, named by the next two fields.
        remote: bool,
        remote_key: u32,
        remote_address: u64,
    }

    /// A GPU driver refused to pin memory because of an older registration.
    Refusal = 10 {
        error: i32,
    }

    /// Something touched a buffer in flight. The span is the shared or freed bytes.
    Interference = 11 {
        transfer: u64,
        /// The intruding transfer, or zero.
        other: u64,
        how: Intrusion,
    }

    /// Under `--verify`: one point-to-point message, as it left or arrived. The span is the buffer.
    Message = 12 {
        is_sent: bool,
        /// Device memory is not, and has no checksum.
        is_readable: bool,
        /// The rank in `MPI_COMM_WORLD`.
        peer: i32,
        tag: i32,
        bytes: u64,
        checksum: u64,
        /// The sequence number just before its transfer began.
        posted: u64,
    }

    /// Under `--verify`: all messages to or from one peer.
    Traffic = 13 {
        is_sent: bool,
        peer: i32,
    }

    /// A network registration failed for want of locked memory. Repeats are counted.
    Denial = 14 {
        error: i32,
        /// `RLIMIT_MEMLOCK` in this process, and how much of it was taken.
        limit: u64,
        pinned: u64,
    }

    /// A transfer used registered pages that a forked child shares. The site is the fork's.
    Fork = 15 {
        child: u32,
        registration: u64,
        transfer: u64,
    }

    /// A call is about to use a buffer that overruns its block, or lies in a freed one.
    Stray = 16 {
        how: Straying,
        access: Access,
        /// Zero for a GPU call, which has no other record.
        transfer: u64,
        /// The allocation and the free of the block; for `OtherKind`, of the one replaced.
        block: u64,
        free: u64,
        /// For `OtherKind`: the first transfer of the block replaced.
        earlier: u64,
    }

    /// A call that was to release a GPU driver's block or registration did not. Its weight
    /// becomes zero when another call does.
    Rejection = 17 {
        /// Zero if the call was the heap's.
        error: i32,
        /// The allocation or registration.
        held: u64,
    }

    /// All that one stack has made.
    Holdings = 18 {
        resource: Resource,
    }

    /// All waits for a GPU.
    Waits = 19 {}

    /// A block was offered to other processes.
    Export = 20 {
        /// A digest of the handle, which is the same in every process.
        token: u64,
        block: u64,
    }

    /// Another process's block was mapped.
    Import = 21 {
        token: u64,
        error: i32,
        /// As in [`Registration::mpi_call`].
        mpi_call: u16,
    }

    /// GPU work used an import; a kernel's access is `ReadWrite`. Repeats are counted.
    ImportUse = 22 {
        import: u64,
        access: Access,
    }

    /// Under `--guard`: a stale registration was dealt with. The site is that of the release.
    Repair = 23 {
        remedy: Remedy,
        registration: u64,
        /// Whose hooks were seen to notify their cache.
        reached_open_mpi: bool,
        reached_ucx: bool,
        error: i32,
    }

    /// The memory that one stack holds; with no call, the memory that has no known owner.
    Account = 24 {
        measure: Measure,
    }

    /// A process's memory from this record's time until the next like it.
    Level = 25 {
        measure: Measure,
    }

    /// Under `--memory`: memory that `owner` had reserved became resident, inside the record's call
    /// or else between `after` and that.
    Growth = 26 {
        owner: Site,
        is_inside: bool,
        after: Site,
    }
}

impl MemoryKind {
    pub fn is_gpu_drivers(self) -> bool {
        matches!(self, Self::Pinned | Self::Managed | Self::Device)
    }
}

impl Transfer {
    /// Whether a GPU's stream decides when the buffer is used.
    pub fn is_stream_ordered(self) -> bool {
        self.channel == Channel::Gpu || self.hold == Hold::Queue
    }
}

impl Measure {
    pub const ALL: [Self; 4] = [Self::Reserved, Self::Resident, Self::Pinned, Self::Device];
}

impl Access {
    pub fn writes(self) -> bool {
        self != Self::Read
    }
}

impl Channel {
    /// Whose registrations a transfer on this channel can go through.
    pub fn pinner(self) -> Option<Pinner> {
        match self {
            Self::Network | Self::File => Some(Pinner::Network),
            Self::Gpu => Some(Pinner::GpuDriver),
            Self::Local => None,
        }
    }
}

//! The checks. Each has one file, and writes the records from which a rule of the analyzer judges.

pub mod accesses;
mod bounds;
pub mod conflicts;
mod exposures;
mod fork;
mod frames;
mod heap_bounds;
mod ipc;
pub mod kernels;
mod loans;
mod memlock;
mod messages;
mod modified;
mod overlap;
mod persistent;
mod readbacks;
mod remote_accesses;
pub mod stale_use;
mod windows;
mod wrong_release;

use pinwatch_trace::{Channel, Hold, Intrusion, Site};

pub use self::bounds::Invalid;
pub use self::heap_bounds::marks_for;
pub use self::loans::Loan;
pub use self::readbacks::Readback;
pub use self::remote_accesses::Posted;
pub use self::windows::NewWindow;
use crate::host::{Call, Host};
use crate::log::{FEW, Hazard, Kept, Log, Written};
use crate::memory::{Blocks, GpuBlock, Memory};
use crate::streams::{Rival, Streams};
use crate::transfers::{Buffer, Flying, InFlight, Outcome, Stream, Ticket};

pub struct Checks {
    pub accesses: accesses::Accesses,
    pub bounds: bounds::Bounds,
    pub conflicts: conflicts::Conflicts,
    pub denials: memlock::Denials,
    pub exposures: exposures::Exposures,
    pub forks: fork::Forks,
    pub ipc: ipc::Ipc,
    pub kernels: kernels::Kernels,
    pub loans: loans::Loans,
    pub messages: messages::Messages,
    pub modifications: modified::Modifications,
    pub persistent: persistent::PersistentBuffers,
    pub readbacks: readbacks::Readbacks,
    pub remote_accesses: remote_accesses::RemoteAccesses,
    pub stale_uses: stale_use::StaleUseCheck,
    pub windows: windows::Windows,
    pub wrong_releases: wrong_release::WrongReleases,
}

impl Checks {
    pub fn new(verified_messages: usize) -> Self {
        Self {
            accesses: Default::default(),
            bounds: Default::default(),
            conflicts: Default::default(),
            denials: Default::default(),
            exposures: Default::default(),
            forks: Default::default(),
            ipc: Default::default(),
            kernels: Default::default(),
            loans: Default::default(),
            persistent: Default::default(),
            windows: Default::default(),
            readbacks: Default::default(),
            messages: messages::Messages::new(verified_messages),
            modifications: Default::default(),
            remote_accesses: Default::default(),
            stale_uses: Default::default(),
            wrong_releases: Default::default(),
        }
    }

    /// Compares a transfer that has just begun with its `rivals`. `stream` is the one that it is
    /// about to go into, if any.
    #[inline(always)]
    pub fn begun(
        &mut self,
        log: &mut Log<impl Host>,
        (blocks, streams): (&mut Blocks, &Streams),
        in_flight: &mut InFlight,
        (ticket, buffer): (Ticket, &Buffer),
        (stream, rivals): (Option<Stream>, Option<Vec<Rival>>),
    ) {
        if !buffer.is_plain() && buffer.hold != Hold::Kernel {
            self.conflicts.compare_with_itself(log, blocks, &in_flight[ticket]);
        }
        if let Some(rivals) = rivals {
            self.meet_rivals(log, blocks, in_flight, ticket, rivals);
        }
        self.accesses.begun(log, blocks, in_flight, (ticket, buffer), stream);
        if log.options.verifies() {
            self.begun_verified(log, blocks, in_flight, ticket, streams.has_unknown_work());
        }
    }

    #[cold]
    fn meet_rivals(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        in_flight: &mut InFlight,
        ticket: Ticket,
        mut rivals: Vec<Rival>,
    ) {
        let is_kernel = |ticket: Ticket| in_flight[ticket].buffer.hold == Hold::Kernel;
        let with_kernels: Vec<_> =
            rivals.extract_if(.., |it| is_kernel(ticket) || is_kernel(it.ticket)).collect();
        for rival in with_kernels {
            self.kernels.meet(log, blocks, in_flight, ticket, rival);
        }
        self.conflicts.compare_with_rivals(log, blocks, in_flight, ticket, &rivals);
    }

    #[cold]
    fn begun_verified(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &Blocks,
        in_flight: &InFlight,
        ticket: Ticket,
        has_unknown_work: bool,
    ) {
        let buffer = &in_flight[ticket].buffer;
        self.modifications.begun(
            log,
            (blocks, &mut self.readbacks),
            in_flight,
            ticket,
            has_unknown_work,
        );
        if buffer.channel == Channel::Network {
            self.kernels.learn(log, blocks, buffer);
        }
        // These are nobody's rivals, but can explain a change under a kernel.
        let writes_freely = |it: &Flying| {
            it.buffer.access.writes()
                && !it.buffer.is_exclusive()
                && it.buffer.channel != Channel::Gpu
        };
        if buffer.hold == Hold::Kernel {
            let writers = in_flight.unqueued_over(buffer.span).filter(|(_, it)| writes_freely(it));
            writers.for_each(|(writer, _)| self.kernels.may_write(log, in_flight, ticket, writer));
        } else if writes_freely(&in_flight[ticket]) {
            let queued = in_flight.queued_over(buffer.span);
            queued.for_each(|(kernel, _)| self.kernels.may_write(log, in_flight, kernel, ticket));
        }
    }

    /// `copy` is where the bytes of the [`Readback`] for `ticket` now lie, if they could be read.
    pub fn read_back(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        ticket: Ticket,
        copy: Option<u64>,
    ) {
        self.kernels.read_back(&log.host, ticket, copy);
        self.kernels.poll(log, blocks);
        if let Some((transfer, site)) = self.modifications.read_back(log, ticket, copy) {
            write_modification(log, blocks, &transfer, site);
        }
    }

    /// Whether [`Self::landed`] could have anything to do for this transfer.
    #[inline(always)]
    pub fn awaits(&self, log: &Log<impl Host>, flying: &Flying) -> bool {
        let Flying { buffer, is_suspect, has_conflict, .. } = flying;
        *is_suspect | *has_conflict | log.options.verifies() | log.options.watches_accesses
            || buffer.arrays.is_some()
            || matches!(buffer.hold, Hold::Exposure | Hold::Kernel)
    }

    /// A transfer has left the list of those in flight. `outcome` is `None` if its end was not seen.
    #[inline(never)]
    pub fn landed(
        &mut self,
        log: &mut Log<impl Host>,
        memory: &mut Memory,
        call: &Call,
        transfer: (Ticket, &Flying),
        outcome: Option<Outcome>,
    ) {
        let (ticket, flying) = transfer;
        if log.options.verifies() {
            // A conflict, or the loss of its memory, explains a change already.
            let is_judged = outcome.is_some() && !flying.is_lost && !flying.has_conflict;
            if self.modifications.landed(&log.host, ticket, &flying.buffer, is_judged) {
                let site = log.site(call);
                write_modification(log, &mut memory.blocks, &flying.record, site);
            }
            let site = |log: &mut Log<_>| is_judged.then(|| log.site(call));
            self.modifications.landed_on_gpu(log, &mut self.readbacks, ticket, site);
        }
        self.accesses.landed(transfer, outcome.is_some());
        self.kernels.landed(log, &mut self.readbacks, ticket, outcome.is_some());
        self.conflicts.landed(log, transfer, outcome);
        self.loans.landed(log, ticket);
        if flying.buffer.hold == Hold::Exposure {
            self.windows.withdrawn(log, ticket);
            self.exposures.withdrawn(ticket);
        }
        let outcome = outcome.unwrap_or_default();
        self.bounds.ended(log, ticket.since(), None, outcome.received);
        self.stale_uses.landed(log, memory, transfer, outcome);
    }

    /// `free` is `None` if the block ended unseen.
    pub fn gpu_block_ended(
        &mut self,
        log: &mut Log<impl Host>,
        block: &GpuBlock,
        free: Option<&Kept>,
        is_teardown: bool,
    ) {
        self.bounds.block_ended(log, block, free);
        self.kernels.block_ended(block.record.seq);
        self.ipc.block_ended(log, block, free.filter(|_| !is_teardown));
        self.wrong_releases.ended(log, block.record.seq, is_teardown);
    }
}

fn write_modification(
    log: &mut Log<impl Host>,
    blocks: &mut Blocks,
    transfer: &Written,
    site: Site,
) {
    let place = (site, transfer.span);
    let occurrence =
        conflicts::write_interference(log, blocks, transfer, Intrusion::Write, place, None);
    log.raise(Hazard::ModifiedInFlight, &occurrence.record, transfer.site);
    log.keep_example(occurrence, &FEW);
}

//! The checks. Each has one file, and writes the records from which a rule of the analyzer judges.

mod bounds;
pub mod conflicts;
mod fork;
mod ipc;
mod memlock;
mod messages;
mod modified;
mod overlap;
mod remote_accesses;
pub mod stale_use;
mod wrong_release;

use pinwatch_trace::Intrusion;

pub use self::remote_accesses::Posted;
use crate::host::{Call, Host};
use crate::log::{FEW, Kept, Log};
use crate::memory::{GpuBlock, Memory};
use crate::transfers::{Flying, Outcome, Ticket};

pub struct Checks {
    pub bounds: bounds::Bounds,
    pub conflicts: conflicts::Conflicts,
    pub denials: memlock::Denials,
    pub forks: fork::Forks,
    pub ipc: ipc::Ipc,
    pub messages: messages::Messages,
    pub modifications: modified::Modifications,
    pub remote_accesses: remote_accesses::RemoteAccesses,
    pub stale_uses: stale_use::StaleUseCheck,
    pub wrong_releases: wrong_release::WrongReleases,
}

impl Checks {
    pub fn new(verified_messages: usize) -> Self {
        Self {
            bounds: Default::default(),
            conflicts: Default::default(),
            denials: Default::default(),
            forks: Default::default(),
            ipc: Default::default(),
            messages: messages::Messages::new(verified_messages),
            modifications: Default::default(),
            remote_accesses: Default::default(),
            stale_uses: Default::default(),
            wrong_releases: Default::default(),
        }
    }

    /// A transfer has left the list of those in flight. `outcome` is `None` if its end was not seen.
    #[inline]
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
                let (blocks, place) = (&mut memory.blocks, (log.site(call), flying.buffer.span));
                let occurrence = conflicts::write_interference(
                    log,
                    blocks,
                    &flying.record,
                    Intrusion::Write,
                    place,
                    None,
                );
                log.keep_example(occurrence, &FEW);
            }
        }
        self.conflicts.landed(log, transfer, outcome);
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
        self.ipc.block_ended(log, block, free.filter(|_| !is_teardown));
        self.wrong_releases.ended(log, block.record.seq, is_teardown);
    }
}

//! The tracker's side of registrations, and of the use of their keys.

use pinwatch_trace::{Denial, Pinner, Span};

use super::Tracker;
use crate::checks::{Posted, stale_use};
use crate::host::{Call, Host};
use crate::log::Id;
use crate::memory::{Holder, Owner, Registered};

impl<H: Host> Tracker<H> {
    pub fn registered(&mut self, call: &Call, span: Span, mut registered: Registered) {
        registered.event.mpi_call = call.library_call.map_or(0, |name| self.log.call_id(name));
        // The last one with this handle ended unseen, or is ending in another thread.
        self.deregistered(call, registered.event.pinner, registered.handle, u64::MAX);
        if registered.event.pinner == Pinner::Network && registered.owner == Owner::Program
            || registered.is_exposed
        {
            self.log.hints().note_one_sided();
        }
        let id = self.memory.register(&mut self.log, call, span, registered).seq;
        let holder = &self.memory.holders[id];
        self.checks.stale_uses.registered(&mut self.log, holder);
        self.accounting.registered(&mut self.log, &self.memory, holder);
        if holder.pinner() == Pinner::GpuDriver {
            self.let_gpu_reach(span);
        }
        self.pass_on_changes();
    }

    pub fn deregistered(&mut self, call: &Call, pinner: Pinner, handle: u64, cutoff: u64) {
        if let Some(id) = self.memory.holders.with_handle(pinner, handle).filter(|&id| id <= cutoff)
        {
            self.deregister(call, id);
        }
    }

    /// A GPU driver would not register `span`, because it overlaps a registration.
    pub fn registration_refused(&mut self, call: &Call, span: Span, error: i32) {
        self.memory.examine_witnesses(&mut self.log, call, span);
        self.pass_on_changes();
        stale_use::refused(&mut self.log, &mut self.memory, call, span, error);
    }

    /// A network registration failed in a way that the limit on locked memory could explain.
    pub fn registration_failed(&mut self, call: &Call, span: Span, denial: Denial) {
        self.checks.denials.failed(&mut self.log, call, span, denial);
    }

    pub fn posted(&mut self, call: &Call, posted: &Posted) {
        let &Posted { adapter, span, request, is_inline } = posted;
        if !is_inline
            && let Some(id) = self.memory.holders.with_stale_key(adapter, request.local_key, span)
        {
            self.checks.stale_uses.stale_key_posted(
                &mut self.log,
                &mut self.memory,
                call,
                id,
                span,
                request,
            );
        }
        if posted.may_prove_peer_stale(self.log.hints()) {
            self.checks.remote_accesses.posted(&mut self.log, call, posted);
        }
    }

    /// For a fork that nothing protects the registered pages from.
    pub fn forked(&mut self, call: &Call, pid: u32) {
        self.checks.forks.forked(&mut self.log, call, pid);
    }

    pub(super) fn deregister(&mut self, call: &Call, id: Id) -> Option<Box<Holder>> {
        let holder = self.memory.deregister(&mut self.log, call, id)?;
        self.checks.exposures.ended(&mut self.log, id, holder.span());
        self.accounting.deregistered(&mut self.log, &self.memory, &holder);
        self.checks.wrong_releases.ended(
            &mut self.log,
            id,
            self.accounting.accounts.is_tearing_down,
        );
        self.repair.iter_mut().for_each(|repair| repair.deregistered(&self.log, &holder));
        Some(holder)
    }
}

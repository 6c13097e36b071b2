//! Registrations with a GPU driver that have outlived their memory.

use std::collections::VecDeque;

use pinwatch_trace::{Pinner, Remedy, Span};

use super::Delivery;
use crate::arch::PAGE;
use crate::recorder::table::Id;
use crate::recorder::{Recorder, cutoff};

const MAX_REMEMBERED: usize = 4096;

/// The addresses that the guard has unregistered, and the program may yet.
#[derive(Default)]
pub struct Unregistered(VecDeque<u64>);

#[derive(Clone, Copy)]
pub struct Outlived {
    id: Id,
    pub span: Span,
    pub context: u64,
    /// If the address is still the same buffer's: the flags to register it with again.
    pub renewal: Option<u32>,
}

impl Recorder {
    /// What is left of a registration may be in use by a kernel, so one that has lost only a part
    /// is left alone until a call meets that part.
    pub(super) fn gpu_holder_outlived(&mut self, id: Id) {
        let (holder, span) = (&self.holders.table[id], self.holders.table.span(id));
        let body = Some(span.inner_pages(PAGE)).filter(|pages| !pages.is_empty()).unwrap_or(span);
        let is_freed = holder.freed.is_some_and(|(_, block)| block.contains(body));
        if is_freed || holder.decay.covers(body) || holder.decay.spares_address() {
            self.make_due(id);
        }
    }

    /// A call of the driver is about to copy or register `span`.
    pub fn guard_gpu_use(&mut self, name: &'static str, span: Span) {
        if !self.is_registered_with_gpu(span) {
            return;
        }
        self.examine_witnesses(span, |log| log.here(name));
        let stale: Vec<Id> = self.holders.stale(Pinner::GpuDriver, span).collect();
        stale.into_iter().for_each(|id| self.make_due(id));
    }

    /// Unregistering would void a capture that is under way, so that puts it off.
    pub fn outlived_gpu_registrations(&mut self) -> Vec<Outlived> {
        let due =
            if self.is_capturing_anything() { Vec::new() } else { self.due(Pinner::GpuDriver) };
        let describe = |id: Id| {
            let holder = &self.holders.table[id];
            let is_renewed = holder.freed.is_none() && holder.decay.spares_address();
            let (span, context) = (self.holders.table.span(id), holder.registration.domain);
            Outlived { id, span, context, renewal: is_renewed.then_some(holder.flags) }
        };
        due.into_iter().map(describe).collect()
    }

    /// `renewed` is whether the address was registered again, and `error` that of unregistering.
    pub fn gpu_registration_ended(&mut self, outlived: Outlived, error: i32, renewed: bool) {
        let Some(holder) = self.holders.table.get(outlived.id) else { return };
        let site = holder.freed.map_or(holder.decay.first_site, |(site, _)| site);
        let (first_site, again) = (holder.site, holder.again(outlived.span));
        let remedy = match (error, renewed) {
            (0, true) => Remedy::Renewed,
            (0, false) => Remedy::Unregistered,
            _ => Remedy::Refused,
        };
        self.repaired(outlived.id, site, remedy, Delivery::default(), error);
        if error != 0 {
            return;
        }
        self.deregistered(Pinner::GpuDriver, again.handle, cutoff(), |_| site);
        if renewed {
            return self.registered(first_site, again);
        }
        let unregistered = &mut self.guard.gpu.0;
        unregistered.push_back(outlived.span.start);
        unregistered.drain(..unregistered.len().saturating_sub(MAX_REMEMBERED));
    }

    /// The registration has gone with its context, or with the driver as the process exits.
    pub fn gpu_repair_is_moot(&mut self, outlived: Outlived) {
        if let Some(holder) = self.holders.table.get_mut(outlived.id) {
            holder.is_repaired = true;
        }
    }

    /// Whether the guard has done for the program what it now asks, and has not said so yet.
    pub fn take_unregistered(&mut self, address: u64) -> bool {
        let unregistered = &mut self.guard.gpu.0;
        let place = unregistered.iter().rposition(|&start| start == address);
        place.and_then(|place| unregistered.remove(place)).is_some()
    }
}

//! Registrations with a GPU driver that have outlived their memory.

use pinwatch_trace::{Affects, Pinner, Remedy, Site, Span};

use super::{Delivery, Repair};
use crate::host::{Cap, Gap, Host};
use crate::log::{BoundedQueue, Id, Log};
use crate::memory::{Holder, Holders};

const UNREGISTERED: Cap = Cap::lossy(
    4096,
    &Gap {
        name: "guard-unregistered",
        affects: Affects::Detail,
        text: "--guard has unregistered too many buffers from the GPU driver to remember them \
               all, so the program's own late unregistering of one may fail",
    },
);

/// The addresses that the guard has unregistered, and the program may yet.
pub struct Unregistered(BoundedQueue<u64>);

impl Default for Unregistered {
    fn default() -> Self {
        Self(BoundedQueue::new(UNREGISTERED))
    }
}

#[derive(Clone, Copy)]
pub struct Outlived {
    pub(crate) id: Id,
    pub span: Span,
    pub context: u64,
    /// If the address is still the same buffer's: the flags to register it with again.
    pub renewal: Option<u32>,
}

/// What is left of a registration may be in use by a kernel, so one that has lost only a part is
/// left alone until a call meets that part.
pub(super) fn is_beyond_use(holder: &Holder, page: u64) -> bool {
    let body =
        Some(holder.span().inner_pages(page)).filter(|it| !it.is_empty()).unwrap_or(holder.span());
    holder.free.as_ref().is_some_and(|free| free.span.contains(body))
        || holder.has_lost_all(body)
        || holder.has_kept_address()
}

impl Repair {
    /// A call of the driver is about to copy or register `span`.
    pub fn before_gpu_use(&mut self, log: &Log<impl Host>, holders: &Holders, span: Span) {
        for id in
            holders.ids(span, |it| it.is_registration_with(Pinner::GpuDriver) && it.has_lost(span))
        {
            self.make_due(log, &holders[id]);
        }
    }

    pub fn outlived_gpu_registrations(
        &mut self,
        log: &Log<impl Host>,
        holders: &Holders,
    ) -> Vec<Outlived> {
        let describe = |id: Id| {
            let (holder, registered) = (&holders[id], holders[id].registration()?);
            let is_renewed = holder.free.is_none() && holder.has_kept_address();
            let renewal = is_renewed.then_some(registered.flags);
            Some(Outlived { id, span: holder.span(), context: registered.event.domain, renewal })
        };
        self.due(log, holders, Pinner::GpuDriver).into_iter().filter_map(describe).collect()
    }

    /// Records what came of unregistering, and returns the site of the release that called for it.
    /// `remedy` is `None` if the registration had gone with its context or its driver.
    pub fn gpu_repair_made(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        outlived: Outlived,
        remedy: Option<Remedy>,
        error: i32,
    ) -> Option<Site> {
        let holder = holders.get(outlived.id)?;
        self.repaired.insert(outlived.id);
        let site = holder.free.as_ref().or(holder.first_release.as_ref().map(|it| &it.0))?.site;
        self.record(log, holders, outlived.id, site, (remedy?, Delivery::default(), error));
        if remedy == Some(Remedy::Unregistered) {
            self.unregistered.0.push(log, outlived.span.start);
        }
        Some(site)
    }

    /// Whether the guard has done for the program what it now asks, and has not said so yet.
    pub fn take_unregistered(&mut self, address: u64) -> bool {
        let place = self.unregistered.0.iter().rposition(|&start| start == address);
        place.and_then(|place| self.unregistered.0.remove(place)).is_some()
    }
}

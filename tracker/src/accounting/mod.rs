//! Counts where the memory went, and what each call site makes and ends.

mod accounts;
mod levels;
mod meter;
mod pins;
mod regions;

use pinwatch_trace::{Measure, MemoryKind, Pinner, Resource, Site, Span, facts};

use self::accounts::{Accounts, GROWTH_UNKNOWN};
use self::meter::{Meter, NOTICED};
use self::pins::Pins;
use self::regions::Regions;
pub use self::regions::Space;
use crate::host::{Call, Cap, Host};
use crate::log::{BoundedMap, Kept, Log, Table};
use crate::memory::{GpuBlock, Holder, Memory};

const OBJECTS: Cap = Cap::lossy(1 << 16, &GROWTH_UNKNOWN);

#[derive(Clone, Copy)]
pub enum SpaceEvent {
    Reserved(Space, Span),
    Released(Space, Span),
    /// The pages of `old` are now those at the start of `new`.
    Moved {
        old: Span,
        new: Span,
    },
    /// Under `--memory`: the moments at which the kernel's figures are read.
    BeforeCall,
    AfterCall,
    Exit,
}

pub struct Accounting {
    pub accounts: Accounts,
    regions: Regions,
    pins: Pins,
    /// The pinned blocks and GPU registrations that no transfer has used yet.
    idle: Table<Kept>,
    /// Where each event and stream was made.
    objects: BoundedMap<(Resource, u64), Site>,
    /// Only under `--memory`, if the kernel's figures can be read.
    meter: Option<Meter>,
}

fn measure_of(kind: MemoryKind) -> Measure {
    if kind == MemoryKind::Pinned { Measure::Pinned } else { Measure::Device }
}

impl Accounting {
    pub fn new(log: &mut Log<impl Host>) -> Self {
        let is_measured = log.options.measures && log.host.totals().is_some();
        if is_measured {
            log.fact(facts::MEASURED, "");
        }
        let (accounts, regions, pins, idle) = Default::default();
        let (objects, meter) = (BoundedMap::new(OBJECTS), is_measured.then(Meter::default));
        Self { accounts, regions, pins, idle, objects, meter }
    }

    pub fn apply(&mut self, log: &mut Log<impl Host>, call: &Call, event: SpaceEvent) {
        let (accounts, regions) = (&mut self.accounts, &mut self.regions);
        match event {
            SpaceEvent::Reserved(space, span) => {
                let site = log.site(call);
                regions.reserve(log, accounts, site, space, span);
            }
            SpaceEvent::Released(space, span) if regions.release(log, accounts, space, span) => {}
            SpaceEvent::Released(..) => return,
            SpaceEvent::Moved { old, new } => {
                let site = log.site(call);
                regions.remap(log, accounts, site, old, new);
            }
            SpaceEvent::BeforeCall => return self.measure(log, call, false, NOTICED),
            SpaceEvent::AfterCall => return self.measure(log, call, true, NOTICED),
            SpaceEvent::Exit => {
                let call = Call::named(call.name).at(log.named(call.name));
                return self.measure(log, &call, false, 0);
            }
        }
        // Where the kernel's figure is read, that is the level.
        if self.meter.is_none() {
            log.roughly_now();
            self.accounts.note_level(log, Measure::Reserved);
        }
    }

    fn measure(&mut self, log: &mut Log<impl Host>, call: &Call, is_inside: bool, noticed: u64) {
        if let Some(meter) = &mut self.meter {
            let site = log.site(call);
            meter.measure(log, (&mut self.accounts, &mut self.regions), site, is_inside, noticed);
        }
    }

    pub fn gpu_allocated(&mut self, log: &mut Log<impl Host>, block: &Kept, kind: MemoryKind) {
        self.accounts.forget_teardown(log);
        self.accounts.change(log, measure_of(kind), block.site, block.span.len() as i64);
        self.accounts.note_level(log, measure_of(kind));
        if kind == MemoryKind::Pinned {
            self.pinned_for_gpu(log, Resource::Block, block);
        }
    }

    pub fn gpu_block_ended(&mut self, log: &mut Log<impl Host>, memory: &Memory, block: &GpuBlock) {
        let &GpuBlock { ref record, kind, is_imported: false } = block else { return };
        self.accounts.change(log, measure_of(kind), record.site, -(record.span.len() as i64));
        if kind == MemoryKind::Pinned {
            self.pins.ended(log, &mut self.accounts, memory, record);
            self.unpinned_for_gpu(log, Resource::Block, record);
        } else {
            self.accounts.note_level(log, Measure::Device);
        }
    }

    pub fn registered(&mut self, log: &mut Log<impl Host>, memory: &Memory, holder: &Holder) {
        if holder.registration().is_some_and(|it| !it.event.on_demand) {
            self.pins.recount(log, &mut self.accounts, memory, &holder.record);
            self.accounts.note_level(log, Measure::Pinned);
        }
        if holder.pinner() == Pinner::GpuDriver {
            self.pinned_for_gpu(log, Resource::Registration, &holder.record);
        }
    }

    pub fn deregistered(&mut self, log: &mut Log<impl Host>, memory: &Memory, holder: &Holder) {
        self.pins.ended(log, &mut self.accounts, memory, &holder.record);
        if holder.pinner() == Pinner::GpuDriver {
            self.unpinned_for_gpu(log, Resource::Registration, &holder.record);
        }
    }

    /// Pinned memory counts as idle until a copy or a message uses any of it.
    #[inline(always)]
    pub fn transferred(&mut self, log: &mut Log<impl Host>, span: Span) {
        if !self.idle.is_empty() {
            self.end_idleness(log, span);
        }
    }

    #[inline(never)]
    fn end_idleness(&mut self, log: &mut Log<impl Host>, span: Span) {
        if self.idle.has_any_over(span) {
            for (span, pin) in
                self.idle.ids(span, |_, _| true).into_iter().filter_map(|id| self.idle.remove(id))
            {
                self.accounts.change_untransferred(log, pin.site, -(span.len() as i64));
            }
        }
    }

    pub fn object_created(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        resource: Resource,
        handle: u64,
    ) {
        // The last one with this handle ended with its context.
        self.object_destroyed(log, resource, handle);
        let site = log.site(call);
        if self.objects.insert(log, (resource, handle), site) {
            self.accounts.count_made(log, resource, site, 0);
        }
    }

    pub fn object_destroyed(&mut self, log: &Log<impl Host>, resource: Resource, handle: u64) {
        if let Some(site) = self.objects.remove(&(resource, handle)) {
            self.accounts.count_ended(log, resource, site, 0);
        }
    }

    fn pinned_for_gpu(&mut self, log: &mut Log<impl Host>, resource: Resource, pin: &Kept) {
        self.idle.insert(pin.seq, pin.span, pin.clone());
        self.accounts.change_untransferred(log, pin.site, pin.span.len() as i64);
        self.accounts.count_made(log, resource, pin.site, pin.span.len());
    }

    fn unpinned_for_gpu(&mut self, log: &Log<impl Host>, resource: Resource, pin: &Kept) {
        self.idle.remove(pin.seq);
        self.accounts.count_ended(log, resource, pin.site, pin.span.len());
    }
}

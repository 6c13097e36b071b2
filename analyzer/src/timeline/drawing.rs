//! Turns records into shapes.

use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Access, Allocation, Channel, Event, Field, Import, MemoryKind, Pinner,
    Record, Registration, Site, Transfer,
};
use rustc_hash::FxHashMap;

use super::clock::{Clock, MAX_TIME};
use super::generations::Generations;
use super::stale_parts::StaleParts;
use crate::report::timeline::{Kind, Label, OPEN, Shape};
use crate::report::words::counted;
use crate::rules::Context;

struct Drawing<'a> {
    context: &'a Context<'a>,
    clock: &'a Clock,
    shapes: Vec<Shape>,
    labels: Vec<Label>,
    label_ids: FxHashMap<(Kind, &'static str, Site), u32>,
    generations: Generations,
    network: StaleParts,
    gpu: StaleParts,
}

/// Returns the shapes, their labels, and a sentence on what was left out.
pub fn draw(context: &Context, clock: &Clock) -> (Vec<Shape>, Vec<Label>, Option<String>) {
    let (shapes, labels, label_ids, network, gpu) = Default::default();
    let generations = Generations::new(context.trace.page_size());
    let mut drawing =
        Drawing { context, clock, shapes, labels, label_ids, generations, network, gpu };
    for record in context.trace.records.iter().filter(|record| !record.span.is_empty()) {
        drawing.add(record);
    }
    let given_up = drawing.network.given_up + drawing.gpu.given_up;
    let left_out = (given_up > 0).then(|| {
        format!("the later stale parts of {} with very many", counted(given_up, "registration"))
    });
    (drawing.shapes, drawing.labels, left_out)
}

impl Drawing<'_> {
    fn add(&mut self, record: &Record) {
        let (span, now) = (record.span, self.clock.at(record.seq));
        match record.event {
            Event::Allocation(block) => {
                let mut pages =
                    self.lifetime(record, Allocation::ENDED, Kind::Pages, memory_name(block.kind));
                // A heap or mapped block is recorded late, at its first use.
                let made = record.time.checked_sub(self.context.trace.identity.started);
                pages.from = made.map_or(now, |made| made.min(now));
                self.generations.allocate(&mut self.shapes, pages, record.seq);
            }
            Event::Registration(registration) => self.register(record, registration),
            Event::Transfer(transfer) => self.transfer(record, transfer),
            Event::Release(release) => {
                let what = if release.witnessed { "release, noticed here" } else { "release" };
                self.mark(record, Kind::Release, what);
                self.generations.release(&mut self.shapes, span, now, release.cutoff);
                self.network.release(&mut self.shapes, span, now, release.cutoff);
                self.gpu.release(&mut self.shapes, span, now, release.cutoff);
            }
            Event::Free(free) => {
                self.mark(record, Kind::Free, "free");
                // No release is recorded for memory that the CPU does not map.
                if free.kind == MemoryKind::Device {
                    self.generations.release(&mut self.shapes, span, now, free.cutoff);
                }
                self.gpu.release(&mut self.shapes, span, now, free.cutoff);
            }
            Event::Import(import) if import.error == 0 => {
                let mapping = self.shape(record, Kind::Registration, "IPC mapping");
                let closed = record.get(Import::CLOSED);
                let to = closed.map_or(OPEN, |time| time.after(0).clamp(now, MAX_TIME));
                self.shapes.push(Shape { to, ..mapping });
            }
            _ => remark(record).into_iter().for_each(|what| self.mark(record, Kind::Remark, what)),
        }
    }

    fn register(&mut self, record: &Record, registration: Registration) {
        let what = match registration.pinner {
            _ if registration.on_demand => "on-demand registration",
            Pinner::Network => "network registration",
            Pinner::GpuDriver => "GPU registration",
        };
        let shape = self.lifetime(record, Registration::ENDED, Kind::Registration, what);
        let stale = Shape { label: self.label(Kind::Stale, what, record.site), ..shape };
        if registration.mpi_call != 0 {
            let api = self.context.trace.catalog.call(registration.mpi_call);
            for label in [shape.label, stale.label] {
                api.clone_into(&mut self.labels[label as usize].api);
            }
        }
        self.imply_pages(shape, record.seq);
        self.shapes.push(shape);
        match registration.pinner {
            _ if registration.on_demand => {}
            Pinner::Network => self.network.add(stale, record.seq),
            Pinner::GpuDriver => self.gpu.add(stale, record.seq),
        }
    }

    fn transfer(&mut self, record: &Record, transfer: Transfer) {
        let kind = if transfer.channel == Channel::Gpu { Kind::Copy } else { Kind::Transfer };
        let what = match transfer.access {
            Access::Read => "read",
            Access::Write => "write",
            Access::ReadWrite => "read and write",
        };
        let mut shape = self.shape(record, kind, what);
        (shape.number, shape.is_suspect) = (record.get(Transfer::STARTED), transfer.suspect);
        shape.to = match record.unfinished() > 0 {
            true => OPEN,
            false => self.clock.at(record.get(Transfer::LATEST).unwrap_or(0).max(record.seq)),
        };
        if record.span.len() > ALWAYS_COPIED_BYTES {
            self.imply_pages(shape, record.seq);
        }
        self.shapes.push(shape);
    }

    fn imply_pages(&mut self, user: Shape, seq: u64) {
        let label = self.label(Kind::ImpliedPages, "memory", Site::default());
        let pages = Shape { label, is_suspect: false, ..user };
        self.generations.imply(&mut self.shapes, pages, seq);
    }

    fn mark(&mut self, record: &Record, kind: Kind, what: &'static str) {
        let shape = self.shape(record, kind, what);
        self.shapes.push(Shape { is_suspect: kind == Kind::Remark, ..shape });
    }

    fn lifetime(
        &mut self,
        record: &Record,
        ended: Field<Option<u64>>,
        kind: Kind,
        what: &'static str,
    ) -> Shape {
        let to = record.get(ended).map_or(OPEN, |seq| self.clock.at(seq.max(record.seq)));
        Shape { to, ..self.shape(record, kind, what) }
    }

    fn shape(&mut self, record: &Record, kind: Kind, what: &'static str) -> Shape {
        let (label, from) = (self.label(kind, what, record.site), self.clock.at(record.seq));
        let is_estimated = record.time == 0;
        Shape { label, from, to: from, is_estimated, ..Shape::default().over(record.span) }
    }

    fn label(&mut self, kind: Kind, what: &'static str, site: Site) -> u32 {
        *self.label_ids.entry((kind, what, site)).or_insert_with(|| {
            let catalog = &self.context.trace.catalog;
            let stack = self.context.symbols.stack(catalog, site.stack);
            let call = catalog.call(site.call).to_owned();
            let api = stack.api.or_else(|| (site.call != 0).then(|| call.clone()));
            let place = stack.site.map(|site| site.to_string()).unwrap_or_default();
            let (what, api) = (what.to_owned(), api.unwrap_or_default());
            self.labels.push(Label { kind, what, call, api, place });
            self.labels.len() as u32 - 1
        })
    }
}

fn memory_name(kind: MemoryKind) -> &'static str {
    match kind {
        MemoryKind::Pinned => "pinned memory",
        MemoryKind::Heap => "heap memory",
        MemoryKind::Anonymous => "mapped memory",
        MemoryKind::File => "file or shared memory",
        MemoryKind::Library => "MPI's memory",
        MemoryKind::Managed => "managed memory",
        MemoryKind::Device => "device memory",
    }
}

fn remark(record: &Record) -> Option<&'static str> {
    Some(match record.event {
        // Only a request with a stale key is given a stack.
        Event::WorkRequest(_) if record.site.stack != 0 => "work request with a stale key",
        Event::Refusal(_) | Event::Denial(_) => "refused registration",
        Event::Interference(_) => "touch of a buffer in flight",
        Event::Fork(_) => "use of pages that a child shares",
        Event::Stray(_) => "stray use",
        Event::Rejection(_) => "failed release",
        Event::Export(_) => super::trim::EXPORT,
        Event::Import(_) => "failed IPC mapping",
        Event::ImportUse(_) => "use of an IPC mapping",
        _ => return None,
    })
}

//! Records the release of pages that a holder or a watch depends on.

use pinwatch_trace::{Event, Heard, Hooks, Intrusion, MemoryKind, Release, Route, Site, Span};

use super::Recorder;
use super::log::Log;
use crate::arch::PAGE;
use crate::sys;
use crate::thread::Thread;

/// How many freed GPU blocks, whose pages the driver kept, are looked at again after each free.
const MAX_LINGERING: usize = 64;

/// The call to which a release is laid.
#[derive(Clone, Copy)]
pub struct Cause {
    pub site: Site,
    pub route: Route,
    pub by_driver: bool,
}

impl Cause {
    pub fn of_free(kind: MemoryKind, site: Site) -> Self {
        let by_driver = kind.is_gpu_drivers();
        Self { site, route: if by_driver { Route::Unseen } else { Route::Heap }, by_driver }
    }

    pub fn event(self, cutoff: u64) -> Release {
        let Self { route, by_driver, .. } = self;
        Release {
            route,
            by_driver,
            witnessed: false,
            cutoff,
            after: Site::default(),
            before: Site::default(),
        }
    }
}

impl Recorder {
    /// Whether the release of `span` could be of interest.
    pub fn depends_on(&self, span: Span) -> bool {
        self.holders.table.touches(span) || self.watches.table.touches(span)
    }

    pub fn depends_on_anything(&self) -> bool {
        self.holders.table.len() + self.watches.table.len() > 0
    }

    /// The parts of `span` that holders, watches and buffers in flight lie on.
    pub fn depended_on_parts(&self, span: Span) -> Vec<Span> {
        let holders = self.holders.table.overlapping(span).map(|(_, span, _)| span);
        let watches = self.watches.table.overlapping(span).map(|(_, span, _)| span);
        let in_flight = self.flight.over(span).map(|id| self.folds[id].buffer.span);
        holders
            .chain(watches)
            .chain(in_flight)
            .map(|part| part.outer_pages(PAGE).intersection(span))
            .collect()
    }

    /// The call `name` released the pages of `span`.
    pub fn released(&mut self, name: &'static str, route: Route, span: Span, cutoff: u64) {
        let cause =
            Cause { site: Site::default(), route, by_driver: Thread::current().is_in_driver() };
        // A free is told as that, and a driver waits for its own work first.
        if route != Route::Heap && !cause.by_driver {
            self.take_from_flight(Intrusion::Release, span, cutoff, &mut |log| log.here(name));
        }
        self.write_release(span, cause.event(cutoff), |log| log.here_or_in_driver(name));
    }

    pub(super) fn write_release(
        &mut self,
        span: Span,
        release: Release,
        site: impl FnOnce(&mut Log) -> Site,
    ) {
        let (holders, watches) = (&self.holders.table, &self.watches.table);
        let mut holder_ids = holders.ids_until(span, release.cutoff);
        holder_ids.retain(|&id| {
            holders[id].decay.would_change(holders.span(id).intersection(span), &release)
        });
        let mut watch_ids = watches.ids_until(span, release.cutoff);
        watch_ids.retain(|&id| {
            watches[id].decay.would_change(watches.span(id).intersection(span), &release)
        });
        if holder_ids.is_empty() && watch_ids.is_empty() {
            return;
        }
        let site = site(&mut self.log);
        self.log.define_stack(release.after);
        self.log.define_stack(release.before);
        let record = self.log.write(site, span, Event::Release(release));
        for id in holder_ids {
            let part = self.holders.table.span(id).intersection(span);
            let holder = &mut self.holders.table[id];
            holder.decay.add(&mut self.log, part, site, &release, record);
            self.holders.stale_keys.insert(&holder.registration, id);
            self.holder_outlived(id);
        }
        for &id in &watch_ids {
            let part = self.watches.table.span(id).intersection(span);
            self.watches.table[id].decay.add(&mut self.log, part, site, &release, record);
            self.buffer_outlived(id, part);
            self.drop_spent_witness(id);
        }
        watch_ids.into_iter().for_each(|id| self.note_watch_released(id));
    }

    /// A cache's hooks reported that `span` is about to be released.
    pub fn heard(&mut self, name: &'static str, hooks: Hooks, span: Span) {
        let (holders, watches) = (&mut self.holders.table, &mut self.watches.table);
        let mut holder_ids = holders.ids(span);
        holder_ids.retain(|&id| !holders[id].decay.was_heard_by(hooks));
        let mut watch_ids = watches.ids(span);
        watch_ids.retain(|&id| !watches[id].decay.was_heard_by(hooks));
        if holder_ids.is_empty() && watch_ids.is_empty() {
            return;
        }
        // Where none of our wrappers is running, this is the only sight of the caller.
        let thread = Thread::current();
        let unwrapped = !thread.releasing.get();
        let site = Site {
            call: self.log.call_id(name),
            stack: if unwrapped { self.log.here(name).stack } else { 0 },
        };
        let record = self.log.write(site, span, Event::Heard(Heard { hooks }));
        holder_ids
            .into_iter()
            .for_each(|id| holders[id].decay.add_heard(&mut self.log, hooks, record));
        for id in watch_ids {
            watches[id].decay.add_heard(&mut self.log, hooks, record);
            if unwrapped {
                let cause = Cause { site, route: Route::Unmap, by_driver: thread.is_in_driver() };
                watches[id].suspected_cause.get_or_insert(cause);
            }
        }
        self.episodes.note(&mut self.log, span, record);
    }

    /// Remembers that `cause` may release the pages of `span`, now or later, unseen.
    pub(super) fn suspect_cause(&mut self, span: Span, cutoff: u64, cause: Cause) {
        for id in self.watches.table.ids_until(span, cutoff) {
            self.watches.table[id].suspected_cause = Some(cause);
        }
    }

    pub fn freed_by_driver(&mut self, site: Site, kind: MemoryKind, span: Span, cutoff: u64) {
        self.abandon_work_over(span);
        if let Some(free) = self.write_free(kind, span, cutoff, |_| site) {
            self.bury_gpu_block(span.start, cutoff, free);
        }
        let pages = span.outer_pages(PAGE);
        if kind == MemoryKind::Pinned
            && self.depends_on(pages)
            && !self.watches.lingering.contains(&pages)
        {
            self.watches.lingering.push_back(pages);
        }
        self.sweep_driver_blocks(site, cutoff);
    }

    /// Finds the freed blocks whose pages the driver has taken away around libc. A small block
    /// keeps its pages until its last neighbour is freed.
    pub fn sweep_driver_blocks(&mut self, site: Site, cutoff: u64) {
        let mut lingering = std::mem::take(&mut self.watches.lingering);
        lingering.retain(|&pages| {
            let is_gone = !sys::is_readable(pages.start);
            if is_gone {
                self.write_release(
                    pages,
                    Cause::of_free(MemoryKind::Pinned, site).event(cutoff),
                    |_| site,
                );
            }
            !is_gone && self.depends_on(pages)
        });
        lingering.drain(..lingering.len().saturating_sub(MAX_LINGERING));
        self.watches.lingering = lingering;
    }
}

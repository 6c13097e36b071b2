//! Puts holders under the kernel monitor, and turns its reports into releases.

use pinwatch_trace::{Affects, Means, MemoryKind, Pinner, Release, Route, Site, Span};

use super::witnesses::Cause;
use super::{Change, Holder, Memory};
use crate::host::{Call, Gap, Host, Pages, Releaser, Report};
use crate::log::{Id, Log};

static LOST_REPORTS: Gap = Gap {
    name: "monitor",
    affects: Affects::AnyCache,
    text: "the kernel monitor was stopped or fell behind, so some releases were not seen",
};

static UNMONITORED: Gap = Gap {
    name: "unmonitored-registrations",
    affects: Affects::Detail,
    text: "the program registered memory that the kernel monitor does not watch, so a release of it \
           that bypassed libc would not have been seen",
};

impl Memory {
    /// Finds what will watch a new holder for certain.
    pub(super) fn cover(&mut self, log: &mut Log<impl Host>, id: Id, held: Span) {
        // The address may have come from a release in another thread that is not yet reported.
        log.host.await_reports(held);
        self.take_reports(log, None, id - 1);
        let kind = self.blocks.around(held).map(|it| it.what.kind);
        let is_drivers = kind.is_some_and(MemoryKind::is_gpu_drivers);
        self.holders[id].is_on_device = kind == Some(MemoryKind::Device)
            && self.holders[id].is_registration_with(Pinner::Network);
        let pages = Pages { are_shared: false, are_registered: self.holders.is_registered(held) };
        self.holders[id].sampling.cover = match held.is_empty() {
            true => None,
            false if is_drivers => Some(Means::Driver),
            false if log.host.monitor(held, pages) => Some(Means::Monitor),
            // What the CPU cannot read is a device's memory.
            false => (!log.host.is_readable(held.start)).then_some(Means::Driver),
        };
        if !self.holders[id].is_monitored() && !held.is_empty() {
            self.holders.doubt(id);
        }
        let holder = &self.holders[id];
        if holder.registration().is_some_and(|it| it.is_exposed)
            && holder.sampling.cover.is_none()
            && !held.is_empty()
        {
            log.report(&UNMONITORED);
        }
        // The monitor may have ended just now.
        self.take_reports(log, None, id - 1);
    }

    /// `call` is the one under way. No report concerns a holder that is newer than `newest`.
    pub fn take_reports(&mut self, log: &mut Log<impl Host>, call: Option<&Call>, newest: Id) {
        while let Some(report) = log.host.next_report() {
            match report {
                Report::Release { span, cutoff, releaser } => {
                    self.reported(log, call, span, cutoff.min(newest), releaser)
                }
                Report::Loss => log.report(&LOST_REPORTS),
                Report::End(reason) => {
                    log.fact(pinwatch_trace::facts::NO_MONITOR, &reason);
                    for id in self.holders.all().into_iter().rev() {
                        if self.holders[id].is_monitored() {
                            let parts = (&mut self.holders, &self.blocks);
                            self.witnesses.take_over(log, parts, id, self.latest_use);
                        }
                    }
                }
            }
        }
    }

    fn reported(
        &mut self,
        log: &mut Log<impl Host>,
        call: Option<&Call>,
        span: Span,
        cutoff: u64,
        releaser: Releaser,
    ) {
        let has_pages = |it: &Holder| !it.has_lost_all(it.span().intersection(span));
        let affected = self.holders.ids(span, |it| it.record.seq <= cutoff && has_pages(it));
        let suspected = affected.iter().find_map(|&id| self.holders[id].sampling.suspected_cause);
        let unseen = |site| Cause { site, route: Route::Unseen, by_driver: false };
        let Cause { site, route, by_driver } = match releaser {
            Releaser::Instruction(stack) => {
                let site = Site { stack, ..log.named("syscall instruction") };
                self.changes.push(Change::Vanished(span, site, cutoff));
                unseen(site)
            }
            _ if affected.is_empty() => return,
            Releaser::Libc(route) => {
                suspected.unwrap_or_else(|| Cause { route, ..unseen(log.named("libc")) })
            }
            Releaser::Unknown => suspected.unwrap_or_else(|| unseen(log.named("unknown"))),
        };
        if !affected.is_empty() {
            if route == Route::Unseen && !by_driver {
                self.changes.push(Change::RawRelease);
            }
            let (after, before) =
                (self.latest_use, call.map_or(Site::default(), |it| log.site(it)));
            let release = Release { route, by_driver, witnessed: true, cutoff, after, before };
            self.record_release(log, &Call::named("").at(site), span, release);
        }
    }
}

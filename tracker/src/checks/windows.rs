//! Records when a window's memory was freed, and when this process accessed its peers' windows.
//! Only the two traces together show that an access went to freed memory.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Affects, Note, Site, Span, WindowAccess, WindowLoss};
use rustc_hash::FxHashMap;

use crate::host::{Call, Cap, Gap, Host};
use crate::log::{Kept, Log};
use crate::transfers::Ticket;

/// For one window: the pairs of a line and a target.
const ACCESSES: Cap = Cap::lossy(
    16_384,
    &Gap {
        name: "window-accesses",
        affects: Affects::Detail,
        text: "a window was accessed from too many lines to record them all, so an access to \
               memory that its target had freed may be reported as latent",
    },
)
.with_ring_share(8);

/// A window over memory of the program's own.
#[derive(Clone, Copy)]
pub struct NewWindow {
    /// The same in all its processes, and for no other group of processes.
    pub group: u64,
    /// This process's rank in that group.
    pub rank: i32,
    /// A displacement `d` names the address `base + d * unit`.
    pub base: u64,
    pub unit: u32,
}

struct Window {
    id: u64,
    what: NewWindow,
    fences: u64,
    accesses: FxHashMap<(Site, i32), Access>,
    /// Those that no call has completed yet.
    open: Vec<(Site, i32)>,
}

struct Access {
    record: Kept,
    is_open: bool,
}

#[derive(Default)]
pub struct Windows {
    by_handle: FxHashMap<u64, Window>,
    /// By group: how many windows it has made. Its processes make them in the same order.
    made: FxHashMap<u64, u64>,
    /// By exposure: its window's handle.
    exposures: FxHashMap<Ticket, u64>,
    losses: FxHashMap<Ticket, Kept>,
}

impl Windows {
    pub fn made(&mut self, handle: u64, what: NewWindow) {
        let count = self.made.entry(what.group).or_default();
        *count += 1;
        let id = crate::log::hash((what.group, *count));
        let (accesses, open) = Default::default();
        self.by_handle.insert(handle, Window { id, what, fences: 0, accesses, open });
    }

    pub fn forget(&mut self, handle: u64) {
        self.by_handle.remove(&handle);
    }

    pub fn exposed(&mut self, handle: u64, tickets: &[Ticket]) {
        self.exposures.extend(tickets.iter().map(|&ticket| (ticket, handle)));
    }

    /// An exposure has ended, so the peers may no longer mean its memory.
    pub fn withdrawn(&mut self, log: &mut Log<impl Host>, ticket: Ticket) {
        self.exposures.remove(&ticket);
        if let Some(loss) = self.losses.remove(&ticket) {
            let now = log.elapsed();
            log.set(&loss, WindowLoss::WITHDRAWN, now);
        }
    }

    #[inline]
    pub fn accessed(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        (handle, target): (u64, i32),
        displacement: u64,
    ) {
        let Some(window) = self.by_handle.get_mut(&handle) else { return };
        let key = (log.site(call), target);
        if !window.accesses.contains_key(&key) && log.has_room(&ACCESSES, window.accesses.len()) {
            let note = Note::WindowAccess(WindowAccess { window: window.id, target });
            let record = log.write(key.0, Span::default(), note);
            log.set(&record, WindowAccess::LOWEST, displacement);
            log.set(&record, WindowAccess::HIGHEST, displacement);
            window.accesses.insert(key, Access { record, is_open: false });
        }
        let Some(Access { record, is_open }) = window.accesses.get_mut(&key) else { return };
        if !std::mem::replace(is_open, true) {
            window.open.push(key);
        }
        let now = log.elapsed();
        log.set(record, WindowAccess::LATEST, now);
        let (lowest, highest) = (WindowAccess::LOWEST, WindowAccess::HIGHEST);
        log.set(record, lowest, log.get(record, lowest).min(displacement));
        log.set(record, highest, log.get(record, highest).max(displacement));
    }

    /// The accesses so far are complete. All processes count a window's fences alike, which orders
    /// an access and a free with no clock.
    pub fn synchronized(&mut self, log: &Log<impl Host>, handle: u64, is_fence: bool) {
        let Some(window) = self.by_handle.get_mut(&handle) else { return };
        window.fences += u64::from(is_fence);
        for key in window.open.drain(..) {
            let Some(access) = window.accesses.get_mut(&key) else { continue };
            access.is_open = false;
            if is_fence {
                log.set(&access.record, WindowAccess::FENCE, window.fences);
            }
        }
    }

    /// Says which window's memory an `interference` took from `ticket`, if any.
    pub fn lost(&mut self, log: &mut Log<impl Host>, ticket: Ticket, interference: &Kept) {
        let Some(window) = self.exposures.get(&ticket).and_then(|it| self.by_handle.get(it)) else {
            return;
        };
        let (NewWindow { rank, base, unit, .. }, subject) = (window.what, interference.seq);
        let loss = WindowLoss { subject: subject.into(), window: window.id, rank, base, unit };
        let record = log.write(Site::default(), interference.span, Note::WindowLoss(loss));
        log.set(&record, WindowLoss::FENCES, window.fences);
        if log.get(interference, WEIGHT) > 0 {
            log.keep_for_good(&record);
        }
        self.losses.insert(ticket, record);
    }
}

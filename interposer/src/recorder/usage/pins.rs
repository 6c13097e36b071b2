//! Pinned and device memory. Pages that are pinned twice count once, for the earlier pin.

use pinwatch_trace::{Measure, MemoryKind, Site, Span};

use crate::recorder::Recorder;
use crate::recorder::table::{Id, Table};

/// Bounds the work where everything overlaps, at the price of counting some pages twice.
const MAX_OVERLAPPING: usize = 16;

struct Pin {
    site: Site,
    /// What it adds to the earlier pins.
    bytes: u64,
    /// Pins from after this hold other pages, although at the same address.
    released_at: u64,
    was_transferred: bool,
}

#[derive(Default)]
pub struct Pins {
    table: Table<Pin>,
    untransferred: usize,
}

impl Recorder {
    /// `id` names a block or a registration. One that `is_for_transfers` needs no proof of use.
    pub(in crate::recorder) fn pinned(
        &mut self,
        id: Id,
        site: Site,
        span: Span,
        is_for_transfers: bool,
    ) {
        let pin = Pin { site, bytes: 0, released_at: u64::MAX, was_transferred: is_for_transfers };
        self.usage.pins.table.insert(id, span, pin);
        if !is_for_transfers {
            self.usage.pins.untransferred += 1;
            self.usage.accounts.change_untransferred(&mut self.log, site, span.len() as i64);
        }
        self.recount_pin(id);
        self.usage.accounts.note_level(&mut self.log, Measure::Pinned);
    }

    pub(in crate::recorder) fn unpinned(&mut self, id: Id) {
        let Some((span, pin)) = self.usage.pins.table.remove(id) else { return };
        self.usage.pins.untransferred -= usize::from(!pin.was_transferred);
        self.usage.accounts.change(&mut self.log, Measure::Pinned, pin.site, -(pin.bytes as i64));
        let later = self.usage.pins.table.overlapping(span).map(|(other, ..)| other);
        let later: Vec<Id> = later.take(MAX_OVERLAPPING).filter(|&other| other > id).collect();
        later.into_iter().for_each(|other| self.recount_pin(other));
        self.usage.accounts.note_level(&mut self.log, Measure::Pinned);
    }

    pub(in crate::recorder) fn pin_outlived_pages(&mut self, id: Id, cutoff: u64) {
        if let Some(pin) = self.usage.pins.table.get_mut(id) {
            pin.released_at = pin.released_at.min(cutoff);
        }
    }

    #[inline]
    pub(in crate::recorder) fn note_transferred(&mut self, span: Span) {
        let Pins { table, untransferred } = &mut self.usage.pins;
        let is_first = |(.., pin): &(Id, Span, &Pin)| !pin.was_transferred;
        while *untransferred > 0 {
            let Some((id, pinned, &Pin { site, .. })) = table.overlapping(span).find(is_first)
            else {
                break;
            };
            (table[id].was_transferred, *untransferred) = (true, *untransferred - 1);
            self.usage.accounts.change_untransferred(&mut self.log, site, -(pinned.len() as i64));
        }
    }

    pub(in crate::recorder) fn count_block(
        &mut self,
        id: Id,
        kind: MemoryKind,
        site: Site,
        span: Span,
    ) {
        if kind.is_gpu_drivers() {
            self.usage.accounts.forget_teardown(&self.log);
        }
        match kind {
            MemoryKind::Pinned => self.pinned(id, site, span, false),
            _ => self.count_on_device(kind, site, span.len() as i64),
        }
    }

    pub(in crate::recorder) fn discount_block(
        &mut self,
        id: Id,
        kind: MemoryKind,
        site: Site,
        span: Span,
    ) {
        match kind {
            MemoryKind::Pinned => self.unpinned(id),
            _ => self.count_on_device(kind, site, -(span.len() as i64)),
        }
    }

    fn count_on_device(&mut self, kind: MemoryKind, site: Site, bytes: i64) {
        if kind.is_gpu_drivers() {
            self.usage.accounts.change(&mut self.log, Measure::Device, site, bytes);
            self.usage.accounts.note_level(&mut self.log, Measure::Device);
        }
    }

    fn recount_pin(&mut self, id: Id) {
        let table = &mut self.usage.pins.table;
        let span = table.span(id);
        let others = table.overlapping(span).take(MAX_OVERLAPPING);
        let earlier = others.filter(|&(other, _, pin)| other < id && pin.released_at >= id);
        let bytes = span.without(earlier.map(|(_, span, _)| span)).iter().map(|it| it.len()).sum();
        let added = bytes as i64 - std::mem::replace(&mut table[id].bytes, bytes) as i64;
        self.usage.accounts.change(&mut self.log, Measure::Pinned, table[id].site, added);
    }
}

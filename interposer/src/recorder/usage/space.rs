//! Follows the address space through the mapping calls and the allocator.

use pinwatch_trace::{Measure, Site, Span, facts};

use super::regions::Region;
use crate::recorder::Recorder;
use crate::sys;

/// Past this many, further ones are laid to no call.
const MAX_REGIONS: usize = 50_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// New pages: a mapping, or a heap block that has one to itself.
    Fresh,
    /// A mapping that cannot be touched. Laid over another, it hands that back to its reservation.
    Inaccessible,
    /// A heap block, whose pages are there before it and after it.
    InHeap,
}

impl Recorder {
    pub fn space_reserved(&mut self, site: Site, space: Space, span: Span) {
        let taken = self.vacate_space(span, space == Space::InHeap);
        let lender_of = |old: &Region| old.lender.unwrap_or(old.owner);
        if space == Space::Inaccessible {
            let vacant = span.without(taken.iter().map(|old| old.span));
            vacant.into_iter().for_each(|part| self.own_space(site, None, part, 0));
            taken.iter().for_each(|old| self.own_space(lender_of(old), None, old.span, 0));
        } else {
            let is_measured = space == Space::InHeap && self.usage.meter.is_some();
            let resident = if is_measured { sys::resident_bytes(span) } else { 0 };
            self.own_space(site, taken.first().map(lender_of), span, resident);
        }
        self.space_changed();
    }

    pub fn space_released(&mut self, space: Space, span: Span) {
        let taken = self.vacate_space(span, space == Space::InHeap);
        for old in taken.iter().filter(|_| space == Space::InHeap) {
            old.lender.inspect(|&lender| self.own_space(lender, None, old.span, old.resident));
        }
        if !taken.is_empty() {
            self.space_changed();
        }
    }

    /// The pages of `old` are now those at the start of `new`, and stay their owner's.
    pub fn space_moved(&mut self, site: Site, old: Span, new: Span) {
        let taken = self.vacate_space(old, true);
        self.vacate_space(new, false);
        let resident = taken.iter().map(|it| it.resident).sum::<u64>().min(new.len());
        self.own_space(taken.first().map_or(site, |it| it.owner), None, new, resident);
        self.space_changed();
    }

    /// What comes with resident bytes takes them from those that are laid to no call.
    pub(super) fn own_space(
        &mut self,
        owner: Site,
        lender: Option<Site>,
        span: Span,
        resident: u64,
    ) {
        if self.usage.regions.len() >= MAX_REGIONS {
            return self.log.fact(facts::ACCOUNTS_FULL, "");
        }
        self.usage.regions.insert(Region { span, owner, lender, resident });
        let (accounts, log) = (&mut self.usage.accounts, &mut self.log);
        accounts.change(log, Measure::Reserved, owner, span.len() as i64);
        accounts.change(log, Measure::Resident, Site::default(), -(resident as i64));
        accounts.change(log, Measure::Resident, owner, resident as i64);
    }

    pub(super) fn vacate_space(&mut self, span: Span, keeps_pages: bool) -> Vec<Region> {
        let (accounts, log) = (&mut self.usage.accounts, &mut self.log);
        let taken = self.usage.regions.take(span);
        for &Region { span, owner, resident, .. } in &taken {
            accounts.change(log, Measure::Reserved, owner, -(span.len() as i64));
            accounts.change(log, Measure::Resident, owner, -(resident as i64));
            if keeps_pages {
                accounts.change(log, Measure::Resident, Site::default(), resident as i64);
            } else if let Some(meter) = &mut self.usage.meter {
                meter.expect_fall(resident);
            }
        }
        taken
    }

    /// Where the kernel's figure is read, that is the level.
    fn space_changed(&mut self) {
        if self.usage.meter.is_none() {
            self.log.latest_time = sys::now();
            self.usage.accounts.note_level(&mut self.log, Measure::Reserved);
        }
    }
}

//! Which call each part of the address space belongs to.

use std::collections::BTreeMap;

use pinwatch_trace::{Affects, Measure, Site, Span, facts};
use smallvec::SmallVec;

use super::accounts::Accounts;
use crate::host::{Cap, Gap, Host};
use crate::log::Log;

const REGIONS: Cap = Cap::lossy(
    50_000,
    &Gap {
        name: "regions",
        affects: Affects::Detail,
        text: "there were too many mappings and large blocks to say which call holds each one",
    },
);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    /// New pages: a mapping, or a heap block that has one to itself.
    Fresh,
    /// A mapping that cannot be touched. Laid over another, it hands that back to its reservation.
    Inaccessible,
    /// A heap block, whose pages are there before it and after it.
    InHeap,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Region {
    pub span: Span,
    pub owner: Site,
    /// Who has the addresses again once the owner is done, if it took them from a reservation.
    pub lender: Option<Site>,
    /// As last measured.
    pub resident: u64,
}

#[derive(Default)]
pub struct Regions {
    /// By the last byte of each. They do not overlap.
    map: BTreeMap<u64, Region>,
    /// The resident bytes that have left with their regions, until the meter takes note.
    pub released_resident: u64,
}

impl Region {
    /// With its share of the resident bytes, until they are measured again.
    fn part(self, span: Span) -> Self {
        let share =
            u128::from(self.resident) * u128::from(span.len()) / u128::from(self.span.len());
        Self { span, resident: share as u64, ..self }
    }

    fn lender_or_owner(&self) -> Site {
        self.lender.unwrap_or(self.owner)
    }
}

impl Regions {
    pub fn reserve(
        &mut self,
        log: &mut Log<impl Host>,
        accounts: &mut Accounts,
        owner: Site,
        space: Space,
        span: Span,
    ) {
        let taken = self.vacate(log, accounts, span, space == Space::InHeap);
        let whole = |owner, span| Region { span, owner, lender: None, resident: 0 };
        if space == Space::Inaccessible {
            let vacant = span
                .without(taken.iter().map(|old| old.span))
                .into_iter()
                .map(|part| whole(owner, part));
            let returned = taken.iter().map(|old| whole(old.lender_or_owner(), old.span));
            vacant.chain(returned).for_each(|region| self.occupy(log, accounts, region));
        } else {
            let is_measured = space == Space::InHeap && log.options.measures;
            let resident = if is_measured { log.host.resident_bytes(span) } else { 0 };
            let lender = taken.first().map(Region::lender_or_owner);
            self.occupy(log, accounts, Region { span, owner, lender, resident });
        }
    }

    /// Returns whether any of it was known.
    pub fn release(
        &mut self,
        log: &mut Log<impl Host>,
        accounts: &mut Accounts,
        space: Space,
        span: Span,
    ) -> bool {
        let taken = self.vacate(log, accounts, span, space == Space::InHeap);
        for old in taken.iter().filter(|_| space == Space::InHeap) {
            old.lender.inspect(|&owner| {
                self.occupy(log, accounts, Region { owner, lender: None, ..*old })
            });
        }
        !taken.is_empty()
    }

    /// The pages of `old` are now those at the start of `new`, and stay their owner's.
    pub fn remap(
        &mut self,
        log: &mut Log<impl Host>,
        accounts: &mut Accounts,
        site: Site,
        old: Span,
        new: Span,
    ) {
        let taken = self.vacate(log, accounts, old, true);
        self.vacate(log, accounts, new, false);
        let resident = taken.iter().map(|it| it.resident).sum::<u64>().min(new.len());
        let owner = taken.first().map_or(site, |it| it.owner);
        self.occupy(log, accounts, Region { span: new, owner, lender: None, resident });
    }

    pub fn over(&self, span: Span) -> impl Iterator<Item = &Region> {
        self.map
            .range(span.start..)
            .map(|(_, it)| it)
            .take_while(move |it| it.span.start < span.end)
    }

    /// Sets each region's resident bytes. Returns each region with what it had before.
    pub fn remeasure(&mut self, resident: impl Fn(&Region) -> u64) -> Vec<(Region, u64)> {
        let measured =
            self.map.values().map(|it| (Region { resident: resident(it), ..*it }, it.resident));
        let measured: Vec<_> = measured.collect();
        measured
            .iter()
            .filter(|(now, before)| now.resident != *before)
            .for_each(|&(now, _)| self.insert(now));
        measured
    }

    /// Its addresses must be vacant. Its resident bytes come from those that have no owner.
    pub fn occupy(&mut self, log: &mut Log<impl Host>, accounts: &mut Accounts, region: Region) {
        if !log.has_room(&REGIONS, self.map.len()) {
            return log.fact(facts::ACCOUNTS_FULL, "");
        }
        self.insert(region);
        accounts.change(log, Measure::Reserved, region.owner, region.span.len() as i64);
        accounts.change(log, Measure::Resident, Site::default(), -(region.resident as i64));
        accounts.change(log, Measure::Resident, region.owner, region.resident as i64);
    }

    /// Cuts out what lies in `span`. The resident bytes of all parts add up to what they were.
    pub fn vacate(
        &mut self,
        log: &mut Log<impl Host>,
        accounts: &mut Accounts,
        span: Span,
        keeps_pages: bool,
    ) -> SmallVec<[Region; 1]> {
        let mut taken = SmallVec::<[Region; 1]>::new();
        self.over(span).filter(|_| !span.is_empty()).for_each(|&it| taken.push(it));
        for region in &mut taken {
            self.map.remove(&(region.span.end - 1));
            let whole = *region;
            let rests =
                [Span { end: span.start, ..whole.span }, Span { start: span.end, ..whole.span }];
            for rest in rests.into_iter().filter(|it| !it.is_empty()).map(|rest| whole.part(rest)) {
                region.resident -= rest.resident;
                self.insert(rest);
            }
            region.span = region.span.intersection(span);
            accounts.change(log, Measure::Reserved, region.owner, -(region.span.len() as i64));
            accounts.change(log, Measure::Resident, region.owner, -(region.resident as i64));
            match keeps_pages {
                true => {
                    accounts.change(log, Measure::Resident, Site::default(), region.resident as i64)
                }
                false => self.released_resident += region.resident,
            }
        }
        taken
    }

    fn insert(&mut self, region: Region) {
        if !region.span.is_empty() {
            self.map.insert(region.span.end - 1, region);
        }
    }
}

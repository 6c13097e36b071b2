//! Under `--memory`: finds during which call memory became resident, and who had reserved it.
//!
//! The kernel's totals are cheap, and are read around every call. Only when they have moved are
//! the mappings read one by one, which takes time in proportion to the resident memory.

use pinwatch_trace::{Event, Growth, Measure, Site, Span, facts};
use rustc_hash::FxHashMap;

use super::accounts::{Accounts, TOO_MANY_SITES, open_tally};
use super::regions::{Region, Regions};
use crate::host::{Cap, Host, Mapping, MappingOwner, Totals};
use crate::log::{Kept, Log, Repeats};

/// A smaller change waits, and is attributed to the call that takes it past this.
pub const NOTICED: u64 = 1 << 20;
/// Less than this is not worth a record of its own.
const SMALLEST_GROWTH: i64 = 64 << 10;
/// Later growths share one record, which names no call.
const GROWTHS: Cap = Cap::lossy(4096, &TOO_MANY_SITES).with_ring_share(128);
/// Surveys may take one part in this many of the time, beyond an allowance in nanoseconds.
const TIME_SHARE: u64 = 20;
const ALLOWANCE: u64 = 250_000_000;
/// Out of time, a survey is still made for a change of this part of the resident memory.
const LARGE_SHARE: u64 = 8;

/// The time between two readings: inside `call`, or between `after` and it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Period {
    call: Site,
    is_inside: bool,
    after: Site,
}

pub struct Meter {
    /// The totals that the accounts stand for.
    booked: Totals,
    latest_call: Site,
    /// The mappings of the last survey, in order. `None` if one has been left out since.
    known: Option<Vec<Span>>,
    /// Growth that was booked with no survey, and that the next one will find again.
    unsurveyed: i64,
    surveying_time: u64,
    /// By period and owner.
    growths: Repeats<(Period, Site)>,
    other_growth: Option<Kept>,
}

impl Default for Meter {
    fn default() -> Self {
        let (booked, latest_call, known, other_growth) = Default::default();
        let growths = Repeats::new(GROWTHS);
        Self { booked, latest_call, known, unsurveyed: 0, surveying_time: 0, growths, other_growth }
    }
}

impl Meter {
    /// Reads the totals before `call` or, if `is_inside`, after it.
    pub fn measure(
        &mut self,
        log: &mut Log<impl Host>,
        (accounts, regions): (&mut Accounts, &mut Regions),
        call: Site,
        is_inside: bool,
        noticed: u64,
    ) {
        let after = std::mem::replace(&mut self.latest_call, call);
        self.booked.resident =
            self.booked.resident.saturating_sub(std::mem::take(&mut regions.released_resident));
        let Some(now) = log.host.totals() else { return };
        let change = now
            .reserved
            .abs_diff(self.booked.reserved)
            .max(now.resident.abs_diff(self.booked.resident));
        if change < noticed {
            return;
        }
        let started = log.now();
        let has_time = self.surveying_time < ALLOWANCE + log.age() / TIME_SHARE;
        let period =
            Period { call, is_inside, after: if is_inside { Site::default() } else { after } };
        self.booked = now;
        let growths = if has_time || noticed == 0 || change > now.resident / LARGE_SHARE {
            let growths = self.survey(log, accounts, regions, period);
            self.surveying_time += log.host.now().saturating_sub(started);
            growths
        } else {
            accounts.reconcile(log, Measure::Reserved, now.reserved);
            let growth = accounts.reconcile(log, Measure::Resident, now.resident);
            (self.known, self.unsurveyed) = (None, self.unsurveyed + growth.max(0));
            vec![(Site::default(), growth)]
        };
        for (owner, bytes) in growths.into_iter().filter(|&(_, bytes)| bytes >= SMALLEST_GROWTH) {
            self.note_growth(log, period, owner, bytes as u64);
        }
    }

    /// Brings the regions and accounts up to date, and returns how much each owner's have grown.
    fn survey(
        &mut self,
        log: &mut Log<impl Host>,
        accounts: &mut Accounts,
        regions: &mut Regions,
        period: Period,
    ) -> Vec<(Site, i64)> {
        let mut mappings = log.host.mappings();
        // Another thread may change them while they are read.
        mappings.dedup_by(|later, earlier| later.span.start < earlier.span.end);
        let spans: Vec<Span> = mappings.iter().map(|mapping| mapping.span).collect();
        if spans.is_empty() {
            return Vec::new();
        }
        let known = self.known.replace(spans.clone()).filter(|_| period.is_inside);
        for gap in (Span { start: 0, end: u64::MAX }).without(spans) {
            regions.vacate(log, accounts, gap, false);
        }
        // The reading has those releases in it already.
        regions.released_resident = 0;
        let mut resident: FxHashMap<u64, u64> = FxHashMap::default();
        for mapping in &mappings {
            adopt(log, accounts, regions, mapping, known.as_deref(), period.call);
        }
        for mapping in mappings.iter().filter(|mapping| mapping.resident > 0) {
            share_out(log, regions, mapping, &mut resident);
        }
        let mut changes: FxHashMap<Site, i64> = FxHashMap::default();
        for (region, before) in
            regions.remeasure(|it| resident.get(&it.span.start).copied().unwrap_or(0))
        {
            *changes.entry(region.owner).or_default() += region.resident as i64 - before as i64;
        }
        changes.iter().for_each(|(&owner, &by)| accounts.change(log, Measure::Resident, owner, by));
        accounts.reconcile(log, Measure::Reserved, self.booked.reserved);
        let total = mappings.iter().map(|mapping| mapping.resident).sum();
        let mut unowned = accounts.reconcile(log, Measure::Resident, total);

        let found: i64 = changes.values().map(|&change| change.max(0)).sum();
        // Nothing tells the growth of this period from that of the ones that had no survey.
        let is_blurred = std::mem::take(&mut self.unsurveyed) > found / 10;
        changes.retain(|_, &mut change| {
            let is_reported = change >= SMALLEST_GROWTH && !is_blurred;
            unowned += if is_reported { 0 } else { change.max(0) };
            is_reported
        });
        changes.into_iter().chain([(Site::default(), unowned)]).collect()
    }

    fn note_growth(&mut self, log: &mut Log<impl Host>, period: Period, owner: Site, bytes: u64) {
        let write = |log: &mut Log<_>, Period { call, is_inside, after }, owner| {
            [after, owner].into_iter().for_each(|site| log.define_stack(site));
            open_tally(log, call, Event::Growth(Growth { owner, is_inside, after }))
        };
        let record = if self.growths.has_room_for(log, &(period, owner)) {
            self.growths.count(log, (period, owner), |log| write(log, period, owner))
        } else {
            log.fact(facts::ACCOUNTS_FULL, "");
            self.other_growth.as_ref().inspect(|record| log.add(record, Growth::TIMES, 1));
            self.other_growth
                .get_or_insert_with(|| write(log, Period::default(), Site::default()))
                .clone()
        };
        log.add(&record, Growth::BYTES, bytes);
        log.hurry();
    }
}

/// A mapping that came about inside a call, past the wrappers, is that call's.
fn adopt(
    log: &mut Log<impl Host>,
    accounts: &mut Accounts,
    regions: &mut Regions,
    mapping: &Mapping,
    known: Option<&[Span]>,
    call: Site,
) {
    let (span, page) = (mapping.span, log.options.page);
    let (owner, known) = match (mapping.owner, known) {
        (MappingOwner::Pinwatch, _) => (log.named("pinwatch"), &[][..]),
        (MappingOwner::Unknown, Some(known)) => (call, known),
        _ => return,
    };
    let known = known[known.partition_point(|it| it.end <= span.start)..].iter().copied();
    let owned = regions.over(span).map(|region| region.span.outer_pages(page));
    for span in span.without(known.take_while(|it| it.start < span.end).chain(owned)) {
        regions.occupy(log, accounts, Region { span, owner, lender: None, resident: 0 });
    }
}

/// Adds a mapping's resident bytes to its regions, by their starts. The kernel merges like
/// neighbours into one mapping, so it may have several, and parts that are no one's.
fn share_out(
    log: &Log<impl Host>,
    regions: &Regions,
    mapping: &Mapping,
    resident: &mut FxHashMap<u64, u64>,
) {
    let mut parts: Vec<(Option<u64>, Span)> = regions
        .over(mapping.span)
        .map(|it| (Some(it.span.start), it.span.intersection(mapping.span)))
        .collect();
    if parts.is_empty() {
        return;
    }
    let rest =
        mapping.span.without(parts.iter().map(|&(_, part)| part.outer_pages(log.options.page)));
    parts.extend(rest.into_iter().map(|part| (None, part)));
    let is_even = parts.len() == 1 || mapping.resident == mapping.span.len();
    let weight =
        |&(_, part): &(_, Span)| if is_even { part.len() } else { log.host.resident_bytes(part) };
    let weights: Vec<u64> = parts.iter().map(weight).collect();
    let whole = u128::from(weights.iter().sum::<u64>().max(1));
    for ((start, _), weight) in parts.into_iter().zip(weights) {
        let share = u128::from(mapping.resident) * u128::from(weight) / whole;
        start.inspect(|&start| *resident.entry(start).or_default() += share as u64);
    }
}

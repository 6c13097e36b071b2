//! Under `--memory`: finds during which call memory became resident, and who had reserved it.
//!
//! The kernel's totals are cheap, and are read around every call. Only when they have moved are
//! the mappings read one by one, which takes time in proportion to the resident memory.

use pinwatch_trace::{Event, Growth, Measure, Site, Slot, Span, Tally, facts};
use rustc_hash::FxHashMap;

use crate::arch::{PAGE, PRIVATE_ADDRESSES};
use crate::descriptors::Descriptor;
use crate::mappings::{self, Mapping};
use crate::recorder::Recorder;
use crate::sys;

/// A smaller change waits, and is laid to the call that takes it past this.
const NOTICED: u64 = 1 << 20;
/// Less than this is not worth a record of its own.
const SMALLEST_GROWTH: i64 = 64 << 10;
const MAX_GROWTHS: usize = 4096;
/// Surveys may take one part in this many of the time, beyond an allowance in nanoseconds.
const TIME_SHARE: u64 = 20;
const ALLOWANCE: u64 = 250_000_000;
/// Out of time, a survey is still made for a change of this part of the resident memory.
const LARGE_SHARE: u64 = 8;
/// Where the library asks the kernel to put its own mappings.
const OURS: Span = Span::new(PRIVATE_ADDRESSES as u64, 1 << 33);

#[derive(Clone, Copy, Default)]
struct Totals {
    reserved: u64,
    resident: u64,
}

/// The time between two readings: inside `call`, or between `after` and it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Period {
    call: Site,
    is_inside: bool,
    after: Site,
}

pub struct Meter {
    statm: Descriptor,
    /// The totals that the accounts stand for.
    booked: Totals,
    latest_call: Site,
    /// The mappings of the last survey, in order. `None` if one has been left out since.
    known: Option<Vec<Span>>,
    /// Growth that was booked with no survey, and that the next one will find again.
    unsurveyed: i64,
    surveying_time: u64,
    growths: FxHashMap<(Period, Site), Slot>,
}

impl Meter {
    pub fn expect_fall(&mut self, resident: u64) {
        self.booked.resident = self.booked.resident.saturating_sub(resident);
    }

    fn read(&self) -> Option<Totals> {
        let mut line = [0; 160];
        let length = sys::read_from_start(self.statm.fd, &mut line).ok()?;
        let mut bytes = mappings::numbers(&line[..length]).map(|pages| pages.saturating_mul(PAGE));
        Some(Totals { reserved: bytes.next()?, resident: bytes.next()? })
    }
}

fn open_statm() -> sys::Result<Descriptor> {
    sys::open(c"/proc/self/statm", libc::O_RDONLY).and_then(Descriptor::adopt)
}

impl Recorder {
    pub(in crate::recorder) fn start_measuring(&mut self) {
        let Ok(statm) = open_statm() else { return };
        self.log.fact(facts::MEASURED, "");
        self.usage.meter = Some(Meter {
            statm,
            booked: Totals::default(),
            latest_call: Site::default(),
            known: None,
            unsurveyed: 0,
            surveying_time: 0,
            growths: FxHashMap::default(),
        });
    }

    pub fn measure_before(&mut self, name: &'static str) -> Site {
        let call = self.log.here(name);
        self.measure(call, false, NOTICED);
        call
    }

    pub fn measure_after(&mut self, call: Site) {
        self.measure(call, true, NOTICED);
    }

    pub fn measure_at_exit(&mut self) {
        if self.usage.meter.is_some() {
            let call = Site { call: self.log.call_id("exit"), stack: 0 };
            self.measure(call, false, 0);
        }
    }

    fn measure(&mut self, call: Site, is_inside: bool, noticed: u64) -> Option<()> {
        let meter = self.usage.meter.as_mut()?;
        let after = std::mem::replace(&mut meter.latest_call, call);
        let change_in = |meter: &Meter| {
            let now = meter.read()?;
            let reserved = now.reserved.abs_diff(meter.booked.reserved);
            Some((now, reserved.max(now.resident.abs_diff(meter.booked.resident))))
        };
        let mut reading = change_in(meter);
        if reading.is_some_and(|(_, change)| change < noticed) {
            return None;
        }
        // The program may have closed the descriptor, and opened another file under its number.
        if !meter.statm.is_still_ours() {
            meter.statm = open_statm().ok()?;
            reading = change_in(meter);
        }
        let ((now, change), started) = (reading?, sys::now());
        let has_time = meter.surveying_time
            < ALLOWANCE + started.saturating_sub(self.log.started) / TIME_SHARE;
        let period =
            Period { call, is_inside, after: if is_inside { Site::default() } else { after } };
        (meter.booked, self.log.latest_time) = (now, started);
        let growths = if has_time || noticed == 0 || change > now.resident / LARGE_SHARE {
            let growths = self.survey(period);
            self.usage.meter.as_mut()?.surveying_time += sys::now().saturating_sub(started);
            growths
        } else {
            self.usage.accounts.settle(&mut self.log, Measure::Reserved, now.reserved);
            let growth = self.usage.accounts.settle(&mut self.log, Measure::Resident, now.resident);
            (meter.known, meter.unsurveyed) = (None, meter.unsurveyed + growth.max(0));
            vec![(Site::default(), growth)]
        };
        growths.into_iter().for_each(|(owner, bytes)| _ = self.note_growth(period, owner, bytes));
        Some(())
    }

    /// Brings the regions and accounts up to date, and returns how much each owner's have grown.
    fn survey(&mut self, period: Period) -> Vec<(Site, i64)> {
        let mut mappings = mappings::with_residence();
        // Another thread may change them while they are read.
        mappings.dedup_by(|later, earlier| later.span.start < earlier.span.end);
        let spans: Vec<Span> = mappings.iter().map(|mapping| mapping.span).collect();
        let Some(meter) = self.usage.meter.as_mut().filter(|_| !spans.is_empty()) else {
            return Vec::new();
        };
        let known = meter.known.replace(spans.clone()).filter(|_| period.is_inside);
        let (unsurveyed, booked) = (std::mem::take(&mut meter.unsurveyed), meter.booked);
        for gap in (Span { start: 0, end: u64::MAX }).without(spans) {
            self.vacate_space(gap, false);
        }
        if let Some(meter) = &mut self.usage.meter {
            // The reading has those falls in it already.
            meter.booked = booked;
        }
        mappings.iter().for_each(|mapping| self.adopt(mapping, known.as_deref(), period.call));

        let mut resident: FxHashMap<u64, u64> = FxHashMap::default();
        for mapping in mappings.iter().filter(|mapping| mapping.resident > 0) {
            self.share_out(mapping, &mut resident);
        }
        let mut changes: FxHashMap<Site, i64> = FxHashMap::default();
        for region in self.usage.regions.all() {
            let now = resident.get(&region.span.start).copied().unwrap_or(0);
            let before = std::mem::replace(&mut region.resident, now);
            *changes.entry(region.owner).or_default() += now as i64 - before as i64;
        }
        let (accounts, log) = (&mut self.usage.accounts, &mut self.log);
        changes.iter().for_each(|(&owner, &by)| accounts.change(log, Measure::Resident, owner, by));
        accounts.settle(log, Measure::Reserved, booked.reserved);
        let total = mappings.iter().map(|mapping| mapping.resident).sum();
        let mut unowned = accounts.settle(log, Measure::Resident, total);

        let found: i64 = changes.values().map(|&change| change.max(0)).sum();
        // Nothing tells the growth of this period from that of the ones that had no survey.
        let is_blurred = unsurveyed > found / 10;
        changes.retain(|_, &mut change| {
            let is_told = change >= SMALLEST_GROWTH && !is_blurred;
            unowned += if is_told { 0 } else { change.max(0) };
            is_told
        });
        changes.into_iter().chain([(Site::default(), unowned)]).collect()
    }

    /// A mapping that came about inside a call, past the wrappers, is that call's.
    fn adopt(&mut self, mapping: &Mapping, known: Option<&[Span]>, call: Site) {
        let span = mapping.span;
        let (owner, known) = match known {
            _ if OURS.contains(span) => {
                (Site { call: self.log.call_id("pinwatch"), stack: 0 }, &[][..])
            }
            Some(known) if !mapping.is_communal => (call, known),
            _ => return,
        };
        let known = known[known.partition_point(|it| it.end <= span.start)..].iter().copied();
        let owned = self.usage.regions.over(span).map(|region| region.span.outer_pages(PAGE));
        for part in span.without(known.take_while(|it| it.start < span.end).chain(owned)) {
            self.own_space(owner, None, part, 0);
        }
    }

    /// Adds a mapping's resident bytes to its regions, by their starts. The kernel merges like
    /// neighbours into one mapping, so it may have several, and parts that are no one's.
    fn share_out(&self, mapping: &Mapping, resident: &mut FxHashMap<u64, u64>) {
        let regions = self.usage.regions.over(mapping.span);
        let mut parts: Vec<(Option<u64>, Span)> =
            regions.map(|it| (Some(it.span.start), it.span.intersection(mapping.span))).collect();
        if parts.is_empty() {
            return;
        }
        let rest = mapping.span.without(parts.iter().map(|&(_, part)| part.outer_pages(PAGE)));
        parts.extend(rest.into_iter().map(|part| (None, part)));
        let is_even = parts.len() == 1 || mapping.resident == mapping.span.len();
        let weight =
            |&(_, part): &(_, Span)| if is_even { part.len() } else { sys::resident_bytes(part) };
        let weights: Vec<u64> = parts.iter().map(weight).collect();
        let whole = u128::from(weights.iter().sum::<u64>().max(1));
        for ((start, _), weight) in parts.into_iter().zip(weights) {
            let share = u128::from(mapping.resident) * u128::from(weight) / whole;
            start.inspect(|&start| *resident.entry(start).or_default() += share as u64);
        }
    }

    fn note_growth(&mut self, period: Period, owner: Site, bytes: i64) -> Option<()> {
        let growths = &mut self.usage.meter.as_mut().filter(|_| bytes >= SMALLEST_GROWTH)?.growths;
        let mut key = (period, owner);
        if !growths.contains_key(&key) && growths.len() >= MAX_GROWTHS.min(self.log.share(128)) {
            self.log.fact(facts::ACCOUNTS_FULL, "");
            key = Default::default();
        }
        if let Some(&slot) = growths.get(&key) {
            self.log.ring.add_tally(slot, Tally::Started, 1);
        } else {
            let (Period { call, is_inside, after }, owner) = key;
            [after, owner].into_iter().for_each(|site| self.log.define_stack(site));
            let event = Event::Growth(Growth { owner, is_inside, after });
            growths.insert(key, self.log.open_tally(call, event)?);
        }
        self.log.ring.add_tally(growths[&key], Tally::Received, bytes as u64);
        self.log.hurry();
        Some(())
    }
}

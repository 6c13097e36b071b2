//! Writes records, and the catalog entries that they refer to.

mod alarms;
mod bounded;
mod examples;
mod kept;
mod recent;
mod repeats;
mod span_slab;
mod table;
mod word_map;

use std::hash::{BuildHasher, Hash};

use pinwatch_trace::tallies::{Elapsed, REPEATS};
use pinwatch_trace::{
    self as trace, Entry, Field, Gauge, Identity, Memory, Note, Payload, Record, Ring, Site, Span,
    facts,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub use self::alarms::{Alarm, Hazard};
pub use self::bounded::{BoundedMap, BoundedQueue};
pub use self::examples::{FEW, ONE, Occurrence};
pub use self::kept::{Kept, Written};
pub use self::recent::RecentRecords;
pub use self::repeats::Repeats;
pub use self::span_slab::{Id, SlabKey, SpanSlab};
pub use self::table::{Ids, Table};
pub use self::word_map::WordMap;
use crate::host::{Call, Cap, Gap, HashedSlots, Hints, Host, Options};

pub struct Log<H: Host> {
    pub host: H,
    pub options: Options,
    ring: Ring<H::Storage>,
    started: u64,
    /// The latest time that was read, which spares what follows a record reading the clock again.
    latest_time: u64,
    unkept: kept::Unkept,
    examples: examples::Examples,
    /// Only under `--on-hazard`.
    alarms: Option<alarms::Alarms>,
    calls: FxHashMap<&'static str, u16>,
    /// By the address of the name, which spares hashing its text.
    recent_calls: HashedSlots<(&'static str, u16), 128>,
    facts: FxHashMap<String, String>,
    /// By the id of their names.
    gaps: WordMap<Kept>,
    /// Something was written that must reach the file before the hook returns.
    is_urgent: bool,
}

#[inline]
pub fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

impl<H: Host> Log<H> {
    pub fn new(host: H, storage: H::Storage, pid: u32, options: Options) -> Self {
        let started = host.now();
        Self {
            host,
            options,
            ring: Ring::create(storage, Identity { pid, started }),
            started,
            latest_time: started,
            unkept: Default::default(),
            examples: Default::default(),
            alarms: None,
            calls: Default::default(),
            recent_calls: HashedSlots([("none", 0); _]),
            facts: Default::default(),
            gaps: Default::default(),
            is_urgent: true,
        }
    }

    #[inline]
    pub fn hints(&self) -> &Hints {
        self.host.hints()
    }

    #[inline]
    pub fn next_seq(&mut self) -> u64 {
        self.hints().next_seq()
    }

    pub fn ring_mut(&mut self) -> &mut Ring<H::Storage> {
        &mut self.ring
    }

    /// Reads the clock.
    pub fn now(&mut self) -> u64 {
        self.latest_time = self.host.now();
        self.latest_time
    }

    /// As [`Self::now`], but quicker, and early by up to 3% of the time since the start.
    #[inline]
    pub fn roughly_now(&mut self) -> u64 {
        const LONGEST_TICK_NANOSECONDS: u64 = 10_000_000;
        if self.age() < 32 * LONGEST_TICK_NANOSECONDS {
            return self.now();
        }
        self.latest_time = self.latest_time.max(self.host.roughly_now());
        self.latest_time
    }

    pub fn latest_time(&self) -> u64 {
        self.latest_time
    }

    /// The time since the start, as of the latest reading of the clock, in nanoseconds.
    pub fn age(&self) -> u64 {
        self.latest_time.saturating_sub(self.started)
    }

    pub fn elapsed_at(&self, time: u64) -> Option<Elapsed> {
        Some(Elapsed::between(self.started, time))
    }

    pub fn elapsed(&mut self) -> Option<Elapsed> {
        let now = self.now();
        self.elapsed_at(now)
    }

    #[inline(always)]
    pub fn site(&mut self, call: &Call) -> Site {
        call.site.get().unwrap_or_else(|| self.find_site(call))
    }

    #[inline(never)]
    fn find_site(&mut self, call: &Call) -> Site {
        let site = Site { call: self.call_id(call.name), stack: self.host.stack() };
        call.site.set(Some(site));
        site
    }

    /// A site with no stack.
    pub fn named(&mut self, name: &'static str) -> Site {
        Site { call: self.call_id(name), stack: 0 }
    }

    #[inline]
    pub fn call_id(&mut self, name: &'static str) -> u16 {
        match *self.recent_calls.at(name.as_ptr() as u64) {
            (recent, id) if std::ptr::eq(recent, name) => id,
            _ => self.look_up_call(name),
        }
    }

    #[cold]
    fn look_up_call(&mut self, name: &'static str) -> u16 {
        let next = self.calls.len() as u16 + 1;
        let id = *self.calls.entry(name).or_insert(next);
        if id == next {
            self.define(&Entry::Call(id, name.into()));
        }
        *self.recent_calls.at_mut(name.as_ptr() as u64) = (name, id);
        id
    }

    /// Writes a record that is in the file before the hook returns.
    pub fn write(&mut self, site: Site, span: Span, event: impl Payload) -> Kept {
        self.is_urgent = true;
        let now = self.now();
        self.write_at(now, site, span, event)
    }

    /// Writes a record that a file which is not mapped gets only with the next urgent one.
    pub fn write_at(&mut self, time: u64, site: Site, span: Span, event: impl Payload) -> Kept {
        let record = self.append(time, site, span, event);
        self.share(record)
    }

    /// As [`Self::write_at`], for a record that has one owner.
    #[inline(always)]
    pub fn append(&mut self, time: u64, site: Site, span: Span, event: impl Payload) -> Written {
        self.define_stack(site);
        let (seq, thread) = (self.next_seq(), self.host.thread());
        self.release_unkept();
        let slot =
            self.ring.append(&Record { time, site, thread, ..Record::new(seq, event, span) });
        self.retain(&Written { seq, site, span, slot })
    }

    /// Makes what was just written as durable as a record of [`Self::write`].
    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    #[inline]
    pub fn take_urgency(&mut self) -> bool {
        self.is_urgent && std::mem::take(&mut self.is_urgent)
    }

    #[inline]
    pub fn get<T: Default>(&self, record: &Written, field: Field<T>) -> T {
        record.slot.map(|slot| self.ring.get(slot, field)).unwrap_or_default()
    }

    #[inline]
    pub fn set<T>(&self, record: &Written, field: Field<T>, value: T) {
        if let Some(slot) = record.slot {
            self.ring.set(slot, field, value);
        }
    }

    #[inline]
    pub fn add(&self, record: &Written, field: Field<u64>, amount: u64) {
        self.set(record, field, self.get(record, field).saturating_add(amount));
    }

    /// Stamps the end of a block or registration into its own record, which thereby never looks
    /// alive, whatever else is evicted.
    pub fn mark_ended(&mut self, record: &Kept, field: Field<Option<u64>>) {
        self.set(record, field, Some(self.hints().cutoff()));
        self.is_urgent = true;
    }

    pub fn set_gauge(&self, gauge: Gauge, value: u64) {
        self.ring.set_gauge(gauge, value);
    }

    #[inline]
    pub fn define_stack(&mut self, site: Site) {
        while let Some(entry) = self.host.unwritten(site.stack) {
            self.define(&entry);
        }
    }

    pub fn define(&mut self, entry: &Entry) {
        let seq = self.next_seq();
        self.release_unkept();
        self.ring.define(seq, entry);
    }

    pub fn fact(&mut self, key: &str, value: &str) {
        if self.facts.get(key).is_none_or(|known| known != value) {
            self.facts.insert(key.into(), value.into());
            self.define(&Entry::Fact(key.into(), value.into()));
            self.is_urgent = true;
        }
    }

    pub fn stated(&self, key: &str) -> Option<&str> {
        self.facts.get(key).map(String::as_str)
    }

    pub fn has_fact(&self, key: &str) -> bool {
        self.facts.contains_key(key)
    }

    /// Whether `cap` allows one more item beside `held`. If not, the trace says what is lost.
    #[inline]
    pub fn has_room(&mut self, cap: &Cap, held: usize) -> bool {
        let room = cap.check_room(&self.host, self.ring.memory().capacity(), held);
        if let Err(Some(gap)) = room {
            self.report(gap);
        }
        room.is_ok()
    }

    /// Counts one more time that evidence was dropped.
    #[cold]
    pub fn report(&mut self, gap: &'static Gap) {
        let site = self.named(gap.name);
        match self.gaps.get(site.call.into()) {
            Some(record) => self.add(record, REPEATS, 1),
            None => self.write_gap(site, gap),
        }
    }

    #[inline(never)]
    fn write_gap(&mut self, site: Site, gap: &'static Gap) {
        self.fact(&[facts::GAP, gap.name].concat(), gap.text);
        let note = Note::Gap(trace::Gap { affects: gap.affects });
        let record = self.write(site, Span::default(), note);
        self.gaps.insert(site.call.into(), record);
    }

    /// Whether over half of the ring can no longer be reused.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.ring.retained() > self.ring.memory().capacity() / 2
    }
}

//! Writes records and the catalog entries that they refer to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pinwatch_trace::{
    Entry, Event, Gauge, Identity, Record, Ring, Run, Site, Slot, Span, Stop, Tally, facts,
};
use rustc_hash::FxHashMap;

use crate::modules::Loaded;
use crate::stacks::Stacks;
use crate::storage::Storage;
use crate::thread::Thread;
use crate::{sys, warning};

/// Layouts stay in the trace for good. This many runs take about 1 MiB.
const MAX_LAYOUT_RUNS: usize = 20_000;
const RECENT_CALLS: usize = 61;

/// Written only under the recorder's lock.
static SEQUENCE: AtomicU64 = AtomicU64::new(0);

/// The latest sequence number. Read before a call, it separates what the call can have
/// affected from what other threads create while it is returning.
#[inline]
pub fn cutoff() -> u64 {
    SEQUENCE.load(Relaxed)
}

pub struct Log {
    pub ring: Ring<Storage>,
    pub started: u64,
    /// The latest time that was read, which spares what follows a record reading the clock again.
    pub latest_time: u64,
    stacks: Stacks,
    calls: FxHashMap<&'static str, u16>,
    /// By the address of the name, which spares hashing it.
    recent_calls: [(&'static str, u16); RECENT_CALLS],
    facts: FxHashMap<String, String>,
    layouts: FxHashMap<Arc<[Run]>, u32>,
    layout_runs: usize,
    /// Something was written that must reach the file before the hook returns.
    urgent: bool,
    exited: bool,
}

/// A record in the ring. The next write may evict it, unless it is kept.
#[derive(Clone, Copy)]
pub struct Written {
    pub seq: u64,
    /// `None` if there was no room.
    pub slot: Option<Slot>,
}

/// Records that the ring keeps until they are let go.
#[derive(Default)]
pub struct Evidence(Vec<Slot>);

impl Evidence {
    pub fn keep(&mut self, log: &mut Log, slot: Option<Slot>) {
        if let Some(slot) = slot {
            log.ring.retain(slot);
            self.0.push(slot);
        }
    }

    pub fn keep_all(&mut self, log: &mut Log, other: &Self) {
        other.0.iter().for_each(|&slot| self.keep(log, Some(slot)));
    }

    pub fn let_go(self, log: &mut Log) {
        self.0.into_iter().for_each(|slot| log.ring.release(slot));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Log {
    pub fn new(storage: Storage) -> Self {
        let started = sys::now();
        Self {
            ring: Ring::create(storage, Identity { pid: std::process::id(), started }),
            started,
            latest_time: started,
            stacks: Stacks::new(),
            calls: FxHashMap::default(),
            recent_calls: [("none", 0); RECENT_CALLS],
            facts: FxHashMap::default(),
            layouts: FxHashMap::default(),
            layout_runs: 0,
            urgent: true,
            exited: false,
        }
    }

    #[inline]
    pub fn next_seq(&mut self) -> u64 {
        let seq = cutoff() + 1;
        SEQUENCE.store(seq, Relaxed);
        seq
    }

    /// The call `name`, with this thread's whole stack.
    pub fn here(&mut self, name: &'static str) -> Site {
        Site { call: self.call_id(name), stack: self.stacks.capture() }
    }

    /// The call `name`, with a stack that was taken earlier.
    pub fn site_of(&mut self, name: &'static str, return_addresses: &[u64]) -> Site {
        Site { call: self.call_id(name), stack: self.stacks.id_of(return_addresses) }
    }

    /// As [`Self::here`], but what happens inside a GPU driver's call belongs to that call.
    pub fn here_or_in_driver(&mut self, name: &'static str) -> Site {
        let thread = Thread::current();
        if thread.is_in_driver() { thread.driver_call.get() } else { self.here(name) }
    }

    /// Writes a record that stays for good, and whose tallies do the counting.
    pub fn open_tally(&mut self, site: Site, event: Event) -> Option<Slot> {
        let slot = self.write_at(sys::now(), site, Span::default(), event).slot?;
        self.ring.retain(slot);
        self.ring.set_tally(slot, Tally::Weight, 0);
        Some(slot)
    }

    pub fn is_through_network_layer(&self, site: Site) -> bool {
        self.stacks.is_through_network_layer(site.stack)
    }

    pub fn stack_here(&mut self) -> u32 {
        self.stacks.capture()
    }

    /// See [`Stacks::position`].
    #[inline]
    pub fn position(&mut self, return_address: usize) -> u64 {
        self.stacks.position(return_address as u64)
    }

    #[inline]
    pub fn call_id(&mut self, name: &'static str) -> u16 {
        let place = name.as_ptr() as usize % RECENT_CALLS;
        if !std::ptr::eq(self.recent_calls[place].0, name) {
            self.recent_calls[place] = (name, self.find_call_id(name));
        }
        self.recent_calls[place].1
    }

    fn find_call_id(&mut self, name: &'static str) -> u16 {
        if let Some(&id) = self.calls.get(name) {
            return id;
        }
        let id = self.calls.len() as u16 + 1;
        self.calls.insert(name, id);
        self.define(&Entry::Call(id, name.into()));
        id
    }

    /// Zero once the layouts have used up their share; those that are `needed` have a larger one.
    pub fn layout_id(&mut self, runs: &Arc<[Run]>, needed: bool) -> u32 {
        if let Some(&id) = self.layouts.get(runs) {
            return id;
        }
        if self.layout_runs + runs.len() > MAX_LAYOUT_RUNS * if needed { 4 } else { 1 } {
            self.note_coarse_layout();
            return 0;
        }
        let id = self.layouts.len() as u32 + 1;
        self.layout_runs += runs.len();
        self.layouts.insert(runs.clone(), id);
        self.define(&Entry::Layout(id, runs.to_vec()));
        id
    }

    pub fn note_coarse_layout(&mut self) {
        self.blind_spot(
            "layouts",
            "some scattered buffers have too many parts, so only their outer bounds are known",
        );
    }

    /// Writes a lifetime event.
    pub fn write(&mut self, site: Site, span: Span, event: Event) -> Written {
        self.urgent = true;
        self.write_at(sys::now(), site, span, event)
    }

    /// Makes what was just written as durable as a lifetime event.
    pub fn hurry(&mut self) {
        self.urgent = true;
    }

    pub fn write_at(&mut self, time: u64, site: Site, span: Span, event: Event) -> Written {
        self.define_stack(site);
        self.latest_time = self.latest_time.max(time);
        let seq = self.next_seq();
        let record =
            Record { time, site, thread: Thread::current().id(), ..Record::new(seq, event, span) };
        Written { seq, slot: self.ring.append(&record) }
    }

    pub fn define_stack(&mut self, site: Site) {
        while let Some(entry) = self.stacks.take_unwritten(site.stack) {
            self.define(&entry);
        }
    }

    /// Stamps the end of a block or holder into its own record, which thereby never looks
    /// alive, whatever else is evicted.
    pub fn mark_ended(&mut self, slot: Option<Slot>) {
        if let Some(slot) = slot {
            self.ring.set_tally(slot, Tally::Last, cutoff());
            self.urgent = true;
        }
    }

    pub fn fact(&mut self, key: &str, value: &str) {
        if self.facts.get(key).is_none_or(|known| known != value) {
            self.facts.insert(key.into(), value.into());
            self.define(&Entry::Fact(key.into(), value.into()));
            self.urgent = true;
        }
    }

    #[inline]
    pub fn fact_count(&self) -> u64 {
        self.facts.len() as u64
    }

    pub fn has_fact(&self, key: &str) -> bool {
        self.facts.contains_key(key)
    }

    pub fn blind_spot(&mut self, name: &str, explanation: &str) {
        self.fact(&[facts::BLIND_SPOT, name].concat(), explanation);
    }

    pub fn count_lost(&mut self) {
        self.ring.count(Gauge::Lost);
        self.urgent = true;
    }

    pub fn note_exit(&mut self) {
        self.ring.set_gauge(Gauge::Exited, 1);
        self.fact(facts::EXITED_AT, &sys::now().to_string());
        self.exited = true;
    }

    /// Returns the spans of the modules that were unloaded.
    pub fn set_modules(&mut self, loaded: Vec<Loaded>) -> Vec<Span> {
        let (entries, gone) = self.stacks.set_modules(loaded);
        entries.iter().for_each(|entry| self.define(entry));
        gone
    }

    /// So many slots are one in `parts` of the ring.
    pub fn share(&self, parts: usize) -> usize {
        self.ring.memory().slots() / parts
    }

    /// Whether over half of the ring can no longer be reused.
    pub fn is_crowded(&self) -> bool {
        self.ring.retained() > self.share(2)
    }

    /// Ends each step of the recorder. Returns whether the file was brought up to date.
    #[inline]
    pub fn settle(&mut self, is_last: bool) -> bool {
        let is_due = self.urgent | self.exited | is_last || self.ring.memory().failure.is_some();
        if is_due {
            self.flush();
        }
        is_due
    }

    #[cold]
    fn flush(&mut self) {
        self.urgent = false;
        self.ring.memory_mut().flush();
        if let Some(error) = self.ring.memory_mut().failure.take() {
            self.ring.set_gauge(Gauge::Stopped, Stop::Storage as u64);
            self.ring.memory_mut().flush();
            warning::warn(&format!("cannot extend the trace file: {error}"), false);
        }
    }

    fn define(&mut self, entry: &Entry) {
        let seq = self.next_seq();
        self.ring.define(seq, entry);
    }
}

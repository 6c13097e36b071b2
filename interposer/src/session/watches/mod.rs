//! Under `--watch-access`: the sensors on each pending buffer, kept in step with the tracker.

mod sighting;
mod slots;
mod watch;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pinwatch_trace::{Affects, Coverage, Operation, Sensor, Site, Span};
use pinwatch_tracker::{Call, Gap, Seen, Ticket, WatchOrder, WatchPlan, Watching};
use rustc_hash::FxHashMap;

use self::slots::Slots;
use self::watch::Watch;
use super::{Locked, Tracker, observe};
use crate::host::watch::alternate_stacks::AlternateStacks;
use crate::host::watch::protection::Rights;
use crate::host::watch::watchpoints;
use crate::os::thread::Thread;

static POLLED: Gap = Gap {
    name: "watch-polled",
    affects: Affects::Detail,
    text: "the host read a few bytes that a GPU had just written, with no wait. That was not \
           judged, since it may have been polling them",
};

static OVERDUE: Gap = Gap {
    name: "watch-overdue",
    affects: Affects::Detail,
    text: "--watch-access stopped watching some receives whose data had waited for over a second \
           and 10,000 MPI calls, in case the program was spinning on it",
};

/// Whether any buffer is watched now.
pub static ARE_ANY: AtomicBool = AtomicBool::new(false);
static WATCHES: Locked<Watches> = Locked::new();

#[derive(Default)]
struct Means {
    slots: Slots,
    rights: Rights,
    stacks: AlternateStacks,
}

#[derive(Default)]
struct Watches {
    by_ticket: FxHashMap<Ticket, Watch>,
    means: Means,
}

/// The watches and the tracker, during the call that has changed or touched them.
pub struct Step<'a> {
    pub tracker: &'a mut Tracker,
    call: &'a Call,
    watches: &'a mut Watches,
}

/// As [`observe`].
pub fn step<R>(name: &'static str, work: impl FnOnce(&mut Step) -> R) -> Option<R> {
    observe(name, |tracker, call| work(&mut Step::new(tracker, call)))
}

/// For the end of each of the tracker's steps.
#[inline(never)]
pub(super) fn follow_orders(tracker: &mut Tracker, call: &Call) {
    let mut step = Step::new(tracker, call);
    for order in step.tracker.watch_orders() {
        match order {
            WatchOrder::Start(ticket) => {
                if let Some(plan) = step.tracker.plan_watch(ticket) {
                    step.start(ticket, plan, false);
                }
            }
            WatchOrder::Unprotect(ticket) => step.unprotect(ticket),
            WatchOrder::End { ticket, is_judged } => step.end(ticket, is_judged),
        }
    }
    ARE_ANY.store(!step.watches.by_ticket.is_empty(), Relaxed);
}

impl<'a> Step<'a> {
    fn new(tracker: &'a mut Tracker, call: &'a Call) -> Self {
        Self { watches: WATCHES.get(tracker), tracker, call }
    }

    pub fn start(&mut self, ticket: Ticket, plan: WatchPlan, is_copied: bool) {
        watchpoints::open();
        if let Some(obstacle) = watchpoints::obstacle() {
            let explanation = format!(
                "--watch-access had no watchpoints, so it saw no load outside whole pages: {obstacle}"
            );
            self.tracker.blind_spot("watchpoints", &explanation);
        }
        let (watch, coverage) = Watch::start(ticket, plan, &mut self.watches.means, self.tracker);
        self.tracker.watching(ticket, coverage, is_copied);
        if coverage != Coverage::Nothing {
            self.watches.by_ticket.insert(ticket, watch);
        }
    }

    /// Its stores are still found, by comparison.
    pub fn unprotect(&mut self, ticket: Ticket) {
        if let Some(watch) = self.watches.by_ticket.get_mut(&ticket) {
            watch.unprotect(self.tracker);
        }
    }

    /// `is_judged`: the bytes are compared.
    pub fn end(&mut self, ticket: Ticket, is_judged: bool) {
        let Some(mut watch) = self.take(ticket) else { return };
        let verdict = watch.sighting.take().filter(|_| is_judged).map(|it| it.verdict(watch.how));
        if let Some(Err(gap)) = verdict {
            self.tracker.report(gap);
        }
        let seen = verdict.and_then(Result::ok).flatten().or_else(|| {
            let address = is_judged.then(|| watch.first_store())??;
            Some(self.seen(address, Operation::Store, Sensor::Comparison))
        });
        self.tracker.watch_ended(ticket, seen);
    }

    /// Returns false if every load from the buffer would be seen.
    pub fn give_up_unless_whole(&mut self, ticket: Ticket) -> bool {
        let is_whole = self.watches.by_ticket.get(&ticket).map(|it| it.is_whole);
        (is_whole == Some(false)).then(|| self.tracker.report(&OVERDUE));
        is_whole != Some(true)
    }

    /// Ends the watches of the GPU's work, or else all the others. Returns whether there were any.
    pub fn end_all(&mut self, are_gpus: bool) -> bool {
        let meant = self.watches.by_ticket.iter().filter(|(_, it)| it.is_gpus() == are_gpus);
        let tickets: Vec<Ticket> = meant.map(|(&ticket, _)| ticket).collect();
        tickets.iter().for_each(|&ticket| self.end(ticket, true));
        !tickets.is_empty()
    }

    /// The watch for which the page at `address` is protected.
    pub fn protecting(&self, address: u64) -> Option<Ticket> {
        let mut over = self.tracker.watched_over(Span::new(address, 1)).map(|(ticket, _)| ticket);
        over.find(|it| self.watches.by_ticket.get(it).is_some_and(|it| it.protects(address)))
    }

    /// The watches that forbid this operation on bytes of `span`, each with the first of those.
    pub fn forbidding(&self, span: Span, operation: Operation) -> Vec<(Ticket, u64)> {
        let forbids = |ticket: &Ticket| match self.watches.by_ticket.get(ticket).map(|it| it.how) {
            Some(Watching::Target | Watching::Download) => true,
            Some(Watching::Source) => operation == Operation::Store,
            _ => false,
        };
        let whole = pinwatch_trace::Bytes { span, runs: None };
        let over = self.tracker.watched_over(span).filter(|(ticket, _)| forbids(ticket));
        over.filter_map(|(it, buffer)| Some((it, buffer.bytes().first_shared(whole)?.start)))
            .collect()
    }

    /// The watch that has a watchpoint on the word at `address`, and where its buffer starts.
    pub fn trapping(&self, address: u64) -> Option<(Ticket, u64)> {
        let ticket = self.watches.means.slots.at(address)?.ticket;
        Some((ticket, self.watches.by_ticket.get(&ticket)?.span().start))
    }

    /// Whether the word of a watchpoint differs from what it was when that was set.
    pub fn has_changed(&self, address: u64) -> bool {
        self.watches.means.slots.at(address).is_some_and(|it| sighting::read(it.word) != it.value)
    }

    /// The program has touched the word of a watchpoint. Returns whether that ends the watch.
    pub fn trapped(&mut self, address: u64) -> bool {
        let has_changed = self.has_changed(address);
        let Some(slot) = self.watches.means.slots.at(address) else { return false };
        let Some(how) = self.watches.by_ticket.get(&slot.ticket).map(|it| it.how) else {
            return false;
        };
        let operation = match (how, has_changed) {
            (Watching::Source, _) | (Watching::Target, true) => Operation::Store,
            (Watching::Target | Watching::Download, false) => Operation::Load,
            // The GPU writes to the word too, so only its last value can tell.
            _ => {
                let seen = self.seen(address, Operation::LoadOrStore, Sensor::Watchpoint);
                if let Some(watch) = self.watches.by_ticket.get_mut(&slot.ticket)
                    && !sighting::note(&mut watch.sighting, seen, slot, how)
                {
                    self.watches.means.slots.release(slot.ticket);
                }
                return false;
            }
        };
        self.accessed(slot.ticket, address, operation, Sensor::Watchpoint);
        true
    }

    /// Records a forbidden access. The watch ends, so that this and later ones go through.
    pub fn accessed(&mut self, ticket: Ticket, address: u64, operation: Operation, sensor: Sensor) {
        if self.take(ticket).is_some() {
            let seen = self.seen(address, operation, sensor);
            self.tracker.watch_ended(ticket, Some(seen));
        }
    }

    /// For the start of a call that may wait for the GPU.
    pub fn look_at_downloads(&mut self) {
        self.watches.by_ticket.values_mut().for_each(Watch::look);
    }

    /// Whether a verdict depends on what queued work has yet to write.
    pub fn awaits_gpu(&self) -> bool {
        self.watches.by_ticket.values().any(Watch::awaits_gpu)
    }

    fn take(&mut self, ticket: Ticket) -> Option<Watch> {
        let mut watch = self.watches.by_ticket.remove(&ticket)?;
        watch.lift(self.tracker);
        self.watches.means.slots.release(ticket);
        Some(watch)
    }

    fn seen(&mut self, address: u64, operation: Operation, sensor: Sensor) -> Seen {
        let site = match self.call.name {
            "" => Site::default(),
            _ => self.tracker.site(self.call),
        };
        Seen { site, thread: Thread::current().id(), address, operation, sensor }
    }
}

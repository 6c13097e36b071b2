//! The sensors on one buffer: its whole pages are protected, watchpoints cover what they can of
//! the rest, and all that is not protected is compared with a snapshot.

use pinwatch_trace::{Affects, Channel, Coverage, Span};
use pinwatch_tracker::{Buffer, Gap, Ticket, WatchPlan, Watching};

use super::Means;
use super::sighting::{self, Sighting};
use super::slots::Slot;
use crate::host::watch::protection::Protection;
use crate::host::watch::snapshot::Snapshot;
use crate::host::watch::{pool, watchpoints};
use crate::host::{checksum, signals, witness};
use crate::os::thread::Thread;
use crate::os::{sys, valgrind};
use crate::session::Tracker;

static LIFTED: Gap = Gap {
    name: "watch-lifted",
    affects: Affects::Detail,
    text: "--watch-access had to open the pages of some pending buffers early, for a library or a \
           system call, and saw no loads from them afterwards",
};

/// So many changed bytes of a download are enough to tell whether they change again.
const CHANGES: usize = 64;

pub struct Watch {
    buffer: Buffer,
    pub how: Watching,
    may_compare: bool,
    /// Every byte has a sensor.
    pub is_whole: bool,
    /// In the order of their addresses.
    pages: Vec<Span>,
    protections: Vec<Protection>,
    /// Of the bytes outside `pages`, and of those pages once they are not protected.
    rest: Option<Snapshot>,
    opened: Option<Snapshot>,
    /// The bytes of a download that had changed when the program was about to wait.
    changes: Vec<(u64, u8)>,
    pub sighting: Option<Sighting>,
}

impl Watch {
    pub fn start(
        ticket: Ticket,
        WatchPlan { buffer, how, may_protect, may_compare }: WatchPlan,
        means: &mut Means,
        tracker: &mut Tracker,
    ) -> (Self, Coverage) {
        let (pages, protections, changes, rest, opened, sighting, is_whole) = Default::default();
        let mut watch = Self {
            buffer,
            how,
            may_compare,
            is_whole,
            pages,
            protections,
            rest,
            opened,
            changes,
            sighting,
        };
        let has_handlers =
            !valgrind::is_present() && signals::WATCHING.into_iter().all(signals::take);
        if how == Watching::Managed {
            let word = watchpoints::words_of(watch.span()).next().filter(|_| has_handlers);
            // Reading it now would pull its page off the GPU.
            let slot = word.map(|word| Slot { ticket, word, value: None, is_sample: true });
            let is_set = slot.is_some_and(|slot| means.slots.set(slot, true));
            return (watch, if is_set { Coverage::OneWord } else { Coverage::Nothing });
        }
        if has_handlers && may_protect {
            watch.protect(means, tracker);
        }
        watch.rest = watch.snapshot(tracker, Self::rest_blocks);
        let has_all_words = has_handlers && may_compare && watch.set_watchpoints(ticket, means);
        let is_whole = has_all_words || watch.rest_blocks().next().is_none();
        watch.is_whole = is_whole;
        let coverage = match how {
            _ if !is_whole && watch.pages.is_empty() && watch.rest.is_none() => Coverage::Nothing,
            Watching::Source => Coverage::Stores,
            _ if is_whole => Coverage::LoadsAndStores,
            _ if watch.pages.is_empty() => Coverage::Stores,
            _ => Coverage::SomeLoads,
        };
        if coverage == Coverage::Nothing {
            means.slots.release(ticket);
        }
        (watch, coverage)
    }

    pub fn span(&self) -> Span {
        self.buffer.span
    }

    pub fn is_gpus(&self) -> bool {
        self.buffer.channel == Channel::Gpu
    }

    pub fn protects(&self, address: u64) -> bool {
        self.protections.iter().any(|it| it.span.range().contains(&address))
    }

    fn protect(&mut self, means: &mut Means, tracker: &mut Tracker) {
        let whole_pages = self.buffer.bytes().blocks().map(|it| it.inner_pages(sys::page()));
        let mut whole_pages = whole_pages.filter(|pages| !pages.is_empty()).peekable();
        // Once the buffer's function has returned, the kernel has no room for a signal there.
        let is_on_stack = Thread::current().may_have_on_stack(self.buffer.span.start);
        if whole_pages.peek().is_none() || is_on_stack && !means.stacks.provide() {
            return;
        }
        for span in whole_pages {
            let may_load = self.how == Watching::Source;
            // The parts of a send may overlap.
            let is_new = self.pages.last().is_none_or(|last| last.end <= span.start);
            let rights = is_new.then(|| means.rights.of(span)).flatten();
            if rights.is_some_and(|rights| may_load && rights & libc::PROT_WRITE == 0) {
                self.pages.push(span);
            } else if let Some(it) = rights.and_then(|it| Protection::new(span, it, may_load)) {
                witness::is_misled_by_protection().then(|| tracker.write_protected(span));
                self.protections.push(it);
                self.pages.push(span);
            }
        }
    }

    /// The blocks of the buffer, without the protected pages.
    fn rest_blocks(&self) -> impl Iterator<Item = Span> {
        let sides = |block: Span| {
            let pages = block.inner_pages(sys::page());
            match self.pages.binary_search(&pages) {
                Ok(_) => [Span { end: pages.start, ..block }, Span { start: pages.end, ..block }],
                Err(_) => [block, Span::default()],
            }
        };
        self.buffer.bytes().blocks().flat_map(sides).filter(|it| !it.is_empty())
    }

    fn page_blocks(&self) -> impl Iterator<Item = Span> {
        self.pages.iter().copied()
    }

    fn snapshot<'a, I: Iterator<Item = Span>>(
        &'a self,
        tracker: &mut Tracker,
        blocks: impl Fn(&'a Self) -> I,
    ) -> Option<Snapshot> {
        let bytes = blocks(self).map(Span::len).sum();
        (self.may_compare && bytes > 0 && checksum::can_read_all(blocks(self))).then_some(())?;
        let mut snapshot = Snapshot::with_room(bytes);
        match &mut snapshot {
            // SAFETY: the blocks were readable just now, and it has room for them.
            Some(snapshot) => unsafe { snapshot.take(blocks(self)) },
            None => tracker.report(&pool::FULL),
        }
        snapshot
    }

    /// Returns whether they cover all that is not protected.
    fn set_watchpoints(&self, ticket: Ticket, means: &mut Means) -> bool {
        let (most, sees_loads) = (watchpoints::COUNT, self.how != Watching::Source);
        let words: Vec<Span> =
            self.rest_blocks().flat_map(watchpoints::words_of).take(most + 1).collect();
        let is_small = words.len() <= most || self.buffer.size <= 8 * most as u64;
        // Vector code may load the gaps of a scattered buffer together with its parts.
        let count = match is_small {
            true => words.len(),
            false => usize::from(self.buffer.layout.is_none()),
        };
        let slot = |word| Slot { ticket, word, value: sighting::read(word), is_sample: !is_small };
        let set = |word: &&Span| means.slots.set(slot(**word), sees_loads);
        words[..count].iter().take_while(set).count() == words.len()
    }

    /// Gives the pages their rights back.
    pub fn lift(&mut self, tracker: &mut Tracker) {
        if self.protections.drain(..).map(Protection::lift).filter(|was_on| !was_on).count() > 0 {
            tracker.report(&LIFTED);
        }
    }

    /// As [`Self::lift`], for a watch that goes on.
    pub fn unprotect(&mut self, tracker: &mut Tracker) {
        if !self.protections.is_empty() {
            self.lift(tracker);
            self.is_whole = false;
            self.opened = self.snapshot(tracker, Self::page_blocks);
            (self.how != Watching::Source).then(|| tracker.report(&LIFTED));
        }
    }

    fn changes(&self) -> impl Iterator<Item = (u64, u8)> {
        let rest = self.rest.iter().filter(|_| checksum::can_read_all(self.rest_blocks()));
        let opened = self.opened.iter().filter(|_| checksum::can_read_all(self.page_blocks()));
        // SAFETY: these are the blocks that were taken, and they were readable just now.
        let (rest, opened) = unsafe {
            (
                rest.flat_map(|it| it.changes(self.rest_blocks())),
                opened.flat_map(|it| it.changes(self.page_blocks())),
            )
        };
        rest.chain(opened)
    }

    fn is_download(&self) -> bool {
        matches!(self.how, Watching::Download | Watching::Flag)
    }

    pub fn look(&mut self) {
        if self.is_download() && self.changes.is_empty() {
            self.changes = self.changes().take(CHANGES).collect();
        }
    }

    pub fn awaits_gpu(&self) -> bool {
        self.sighting.is_some() || !self.changes.is_empty()
    }

    /// The address of a byte that the comparison shows the program to have written.
    pub fn first_store(&self) -> Option<u64> {
        if !self.is_download() {
            return self.changes().next().map(|(address, _)| address);
        }
        // The download writes each byte once.
        let has_changed_again = |&&(address, value): &&(u64, u8)| {
            sighting::read(Span::new(address, 1)).is_some_and(|now| now != value.into())
        };
        self.changes.iter().find(has_changed_again).map(|&(address, _)| address)
    }
}

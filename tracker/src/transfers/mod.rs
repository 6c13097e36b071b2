//! Transfers: their records, their time in flight, and the handles through which they complete.

mod buffer;
mod handles;
mod in_flight;
mod layout;
mod marks;
mod place;
mod requests;
mod waits;

use std::cell::Cell;

use pinwatch_trace::{Affects, Entry, Event, Site, Span, Transfer};
use rustc_hash::FxHashMap;

pub use self::buffer::{Arrays, Buffer, Buffers, Certainty, Outcome};
pub use self::handles::Variable;
pub use self::in_flight::{Among, Flying, InFlight, Ticket, Tickets};
pub use self::layout::{Layout, Shape, TOO_SCATTERED};
pub use self::marks::Marks;
pub use self::place::{Place, Stream};
use self::place::{SETS, own_set};
pub use self::requests::{RequestEvent, Requests};
pub use self::waits::{Entered, Envelope, Waits};
use crate::host::{Cap, Gap, Host};
use crate::log::{Log, RecentRecords, Written, hash};

/// Lossless, since a transfer that is not known as a repeat gets a record of its own.
const REPEATED_TRANSFERS: Cap = Cap::lossless(4096, "repeated-transfers");

/// Layouts stay in the trace for good. This many runs take about 1 MiB.
const STORED_RUNS: Cap = Cap::lossy(
    20_000,
    &Gap {
        name: "layouts",
        affects: Affects::Detail,
        text: "there were too many scattered buffers to store the parts of each in the trace",
    },
)
.with_ring_share(4);

#[derive(Default)]
pub struct Transfers {
    pub in_flight: InFlight,
    /// The transfers that are over, until the caller has ended them.
    pub endings: Vec<Ending>,
    repeats: [RecentRecords; SETS],
    /// The catalog's ids, by digest.
    layouts: FxHashMap<u64, u32>,
    stored_runs: usize,
}

/// How a transfer leaves the list of those in flight.
#[derive(Clone, Copy)]
pub enum Ending {
    Completed(Ticket, Outcome),
    /// Its buffer is the program's again, but its request is still to be completed.
    Landed(Ticket),
    /// Its end will not be seen, so nothing may be concluded from its bytes.
    Unseen(Ticket),
}

/// Transfers with the same key would have the same record.
#[derive(Clone, Copy)]
pub struct Key {
    site: Site,
    span: Span,
    /// Also covers the peer, the kind of use, the layout, the sizes, and what the memory has been through.
    digest: u64,
}

impl Key {
    /// `memory` must differ whenever the addresses have come to mean other memory.
    #[inline(always)]
    pub fn new(site: Site, buffer: &Buffer, memory: u64) -> Self {
        let layout = buffer.layout.as_ref().map_or(0, |layout| layout.digest());
        let how = (buffer.peer as u64) << 32 | (buffer.access as u64) << 8 | buffer.hold as u64;
        let (span, place) = (buffer.span, u64::from(site.stack) << 16 | u64::from(site.call));
        Self {
            site,
            span,
            digest: hash((place, span, memory, layout, buffer.largest_message, how)),
        }
    }
}

impl Transfers {
    /// Counts a repeat, if `key` has been seen.
    #[inline(always)]
    pub fn repeat(&self, log: &mut Log<impl Host>, key: Key) -> Option<Written> {
        self.repeats[own_set(log)].repeat(log, key.digest, (key.site, key.span))
    }

    #[inline(always)]
    pub fn remember(&mut self, log: &mut Log<impl Host>, key: Key, record: &Written) {
        self.repeats[own_set(log)].remember(log, &REPEATED_TRANSFERS, key.digest, record);
    }

    /// `time` is [`crate::Call::time`].
    #[inline(always)]
    pub fn write(
        &mut self,
        log: &mut Log<impl Host>,
        (site, time): (Site, &Cell<u64>),
        buffer: &Buffer,
        suspect: bool,
    ) -> Written {
        let &Buffer { span, channel, access, hold, direct, peer, largest_message, .. } = buffer;
        log.hints().note_use(span);
        let layout = buffer.layout.as_ref().map_or(0, |layout| self.layout_id(log, layout));
        let transfer =
            Transfer { channel, access, direct, suspect, peer, largest_message, layout, hold };
        // The clock costs too much for a small message.
        let is_timed = suspect || buffer.may_be_pinned();
        if is_timed && time.get() == 0 {
            time.set(log.now());
        }
        log.append(if is_timed { time.get() } else { 0 }, site, span, Event::Transfer(transfer))
    }

    /// Notes how much a receive got, unless the trace could not say where those bytes lie.
    pub fn note_received(&self, log: &Log<impl Host>, flying: &Flying, bytes: u64) {
        let layout = flying.buffer.layout.as_ref();
        if layout.is_none_or(|layout| self.layouts.contains_key(&layout.digest())) {
            let most = log.get(&flying.record, Transfer::RECEIVED).max(Some(bytes));
            log.set(&flying.record, Transfer::RECEIVED, most);
        }
    }

    /// Zero if there is no room for it.
    fn layout_id(&mut self, log: &mut Log<impl Host>, layout: &Layout) -> u32 {
        if let Some(&id) = self.layouts.get(&layout.digest()) {
            return id;
        }
        if !log.has_room(&STORED_RUNS, self.stored_runs + layout.runs().len() - 1) {
            return 0;
        }
        let id = self.layouts.len() as u32 + 1;
        self.stored_runs += layout.runs().len();
        self.layouts.insert(layout.digest(), id);
        log.define(&Entry::Layout(id, layout.runs().to_vec()));
        id
    }
}

/// The program has asked for a transfer's completion, or has given up its chance to.
#[inline(always)]
pub fn count_finished(log: &mut Log<impl Host>, record: &Written) {
    let seq = log.next_seq();
    log.add(record, Transfer::FINISHED, 1);
    log.set(record, Transfer::LATEST, Some(seq));
}

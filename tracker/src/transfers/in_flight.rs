//! The one list of buffers in flight, found by ticket or by address.

use arrayvec::ArrayVec;
use pinwatch_trace::{Access, Hold, Span, Transfer};

use super::buffer::{Buffer, Certainty};
use super::place::Place;
use crate::host::{Gap, Host};
use crate::log::{Kept, Log, Table};

/// Names a transfer from its start to its end. Tickets sort by age.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Ticket(u64);

pub type Tickets = ArrayVec<Ticket, 3>;

impl Ticket {
    /// Sorts before all that are given out.
    pub(crate) const FIRST: Self = Self(0);

    #[inline]
    fn new(since: u64, buffer: &Buffer) -> Self {
        Self(since * TABLES as u64 + table_of(buffer) as u64)
    }

    /// The sequence number at which the transfer began.
    #[inline]
    pub fn since(self) -> u64 {
        self.0 / TABLES as u64
    }

    #[inline]
    fn table(self) -> usize {
        self.0 as usize % TABLES
    }
}

/// Any number of transfers may read one buffer, or be queued on it. They are listed apart by these
/// two properties, and kernels apart from all, so that a new one looks only at possible rivals.
const WRITES: usize = 1;
const STREAM_ORDERED: usize = 2;
const KERNELS: usize = 4;
const TABLES: usize = 5;

#[inline]
fn table_of(buffer: &Buffer) -> usize {
    if buffer.hold == Hold::Kernel {
        return KERNELS;
    }
    WRITES * usize::from(buffer.access.writes())
        + STREAM_ORDERED * usize::from(buffer.is_stream_ordered())
}

/// Which transfers a search covers. Each choice includes the one before.
#[derive(Clone, Copy)]
pub enum Among {
    Unqueued = 2,
    Copies = 4,
    Kernels = 5,
}

pub struct Flying {
    pub buffer: Buffer,
    /// Its own record, or that of the transfer which it repeats.
    pub record: Kept,
    /// `None` unless it is queued in a stream.
    pub place: Option<Place>,
    /// It stands for transfers that are no longer followed one by one.
    pub is_summary: bool,
    /// Its memory has gone, so all else that happens to it follows from that.
    pub is_lost: bool,
    /// Another transfer has shared bytes with it.
    pub has_conflict: bool,
    /// Whether the size of what it really receives matters.
    wants_size: bool,
}

#[derive(Default)]
pub struct InFlight {
    tables: [Table<Flying>; TABLES],
    wanting_sizes: usize,
}

/// Where the parts of a buffer start that may lie in heap blocks of their own. The parts of one
/// run lie at a fixed stride, and so in one block, unless there are just two.
#[inline]
pub fn count_starts(log: &Log<impl Host>, buffer: &Buffer, change: i8) {
    log.hints().count_start(buffer.span.start, change);
    for run in buffer.layout.iter().flat_map(|layout| layout.runs()) {
        for offset in [run.offset, run.offset.wrapping_add(run.stride)] {
            log.hints().count_start(buffer.span.start.wrapping_add(offset), change);
        }
    }
}

impl InFlight {
    #[inline]
    pub fn add(&mut self, log: &mut Log<impl Host>, buffer: Buffer, record: Kept) -> Ticket {
        let since = log.next_seq();
        log.set(&record, Transfer::LATEST, Some(since));
        count_starts(log, &buffer, 1);
        let ticket = Ticket::new(since, &buffer);
        self.insert(ticket, buffer, record);
        ticket
    }

    #[inline]
    pub fn remove(&mut self, log: &Log<impl Host>, ticket: Ticket) -> Option<Flying> {
        self.take(log, ticket).inspect(|flying| count_starts(log, &flying.buffer, -1))
    }

    /// Adds the bytes of `ticket`, which is about to be ended, to a `summary` of such transfers.
    /// So a cap on transfers in flight loses nothing unless something meets the summary.
    pub fn summarize(
        &mut self,
        log: &mut Log<impl Host>,
        ticket: Ticket,
        summary: &mut Option<Ticket>,
        gap: &'static Gap,
    ) {
        let Some(&Flying { ref buffer, ref record, place, .. }) = self.get(ticket) else { return };
        let (mut span, mut writes, record) = (buffer.span, buffer.access.writes(), record.clone());
        let (channel, hold) = (buffer.channel, buffer.hold);
        // These marks are never taken back, since the summary does not know its parts.
        count_starts(log, buffer, 1);
        let since = summary.map_or_else(|| log.next_seq(), Ticket::since);
        if let Some(Flying { buffer, .. }) = summary.and_then(|older| self.take(log, older)) {
            (span, writes) = (span.envelope(buffer.span), writes | buffer.access.writes());
        }
        let access = if writes { Access::ReadWrite } else { Access::Read };
        let hold = if hold == Hold::Kernel { Hold::Queue } else { hold };
        let whole = Buffer::contiguous(channel, access, span);
        let buffer = Buffer { hold, certainty: Certainty::Bounds(gap), ..whole };
        let ticket = *summary.insert(Ticket::new(since, &buffer));
        self.insert(ticket, buffer, record);
        (self[ticket].place, self[ticket].is_summary) = (place, true);
    }

    /// Ends a summary, which counts as no transfer.
    pub fn remove_summary(&mut self, log: &Log<impl Host>, summary: Ticket) {
        self.take(log, summary);
    }

    #[inline]
    fn insert(&mut self, ticket: Ticket, buffer: Buffer, record: Kept) {
        let (place, is_summary, is_lost, has_conflict, wants_size) = Default::default();
        let flying =
            Flying { buffer, record, place, is_summary, is_lost, has_conflict, wants_size };
        self.tables[ticket.table()].insert(ticket.0, flying.buffer.span, flying);
    }

    #[inline]
    fn take(&mut self, log: &Log<impl Host>, ticket: Ticket) -> Option<Flying> {
        let (_, flying) = self.tables[ticket.table()].remove(ticket.0)?;
        if flying.wants_size {
            self.wanting_sizes -= 1;
            log.hints().set_wants_sizes(self.wanting_sizes > 0);
        }
        Some(flying)
    }

    #[inline]
    pub fn get(&self, ticket: Ticket) -> Option<&Flying> {
        self.tables[ticket.table()].get(ticket.0)
    }

    /// Has the hooks ask how much a receive really gets.
    #[inline]
    pub fn want_size(&mut self, log: &Log<impl Host>, ticket: Ticket) {
        let flying = &mut self[ticket];
        if flying.buffer.has_status && !std::mem::replace(&mut flying.wants_size, true) {
            self.wanting_sizes += 1;
            log.hints().set_wants_sizes(true);
        }
    }

    #[inline]
    pub fn wants_size(&self, tickets: &[Ticket]) -> bool {
        self.wanting_sizes > 0
            && tickets.iter().any(|&it| self.get(it).is_some_and(|it| it.wants_size))
    }

    pub fn over(&self, span: Span) -> impl Iterator<Item = (Ticket, &Flying)> {
        self.search(span, |_| true)
    }

    pub fn unqueued_over(&self, span: Span) -> impl Iterator<Item = (Ticket, &Flying)> {
        self.search(span, |table| table < STREAM_ORDERED)
    }

    pub fn queued_over(&self, span: Span) -> impl Iterator<Item = (Ticket, &Flying)> {
        self.search(span, |table| table >= STREAM_ORDERED)
    }

    /// The others over a transfer's span, where one of the two may write.
    #[inline]
    pub fn rivals(&self, ticket: Ticket, among: Among) -> impl Iterator<Item = (Ticket, &Flying)> {
        let own = ticket.table();
        let may_conflict =
            move |table| table < among as usize && (own | table) & (WRITES | KERNELS) != 0;
        self.search(self[ticket].buffer.span, may_conflict)
            .filter(move |&(other, _)| other != ticket)
    }

    #[inline]
    fn search(
        &self,
        span: Span,
        is_wanted: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = (Ticket, &Flying)> {
        let tables =
            (0..TABLES).filter(move |&table| is_wanted(table) && !self.tables[table].is_empty());
        tables.flat_map(move |table| self.tables[table].over(span)).map(|(id, it)| (Ticket(id), it))
    }
}

impl std::ops::Index<Ticket> for InFlight {
    type Output = Flying;

    #[inline]
    fn index(&self, ticket: Ticket) -> &Flying {
        &self.tables[ticket.table()][ticket.0]
    }
}

impl std::ops::IndexMut<Ticket> for InFlight {
    #[inline]
    fn index_mut(&mut self, ticket: Ticket) -> &mut Flying {
        &mut self.tables[ticket.table()][ticket.0]
    }
}

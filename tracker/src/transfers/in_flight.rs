//! The one list of buffers in flight, found by ticket or by address.

use pinwatch_trace::{Access, Hold, Span, Transfer};

use super::buffer::{Buffer, Certainty};
use super::marks::Marks;
use super::place::{Place, SETS, own_set};
use crate::host::{Gap, Host, StackId};
use crate::log::{Log, SlabKey, SpanSlab, Written};

/// Names a transfer from its start to its end. Tickets sort by age.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Ticket {
    /// When it began, above the number of its table.
    id: u64,
    key: SlabKey,
}

/// Those of one call's [`super::Buffers`]. Unlike an `ArrayVec`, it is copied with a few moves.
#[derive(Clone, Copy, Default)]
pub struct Tickets {
    all: [Ticket; 3],
    len: usize,
}

impl Tickets {
    #[inline(always)]
    pub(crate) fn push(&mut self, ticket: Ticket) {
        self.all[self.len] = ticket;
        self.len += 1;
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }
}

impl std::ops::Deref for Tickets {
    type Target = [Ticket];

    #[inline(always)]
    fn deref(&self) -> &[Ticket] {
        &self.all[..self.len]
    }
}

impl Ticket {
    /// The sequence number at which the transfer began.
    #[inline]
    pub fn since(self) -> u64 {
        self.id >> TABLE_BITS
    }

    #[inline]
    fn table(self) -> usize {
        self.id as usize % (1 << TABLE_BITS)
    }
}

/// Any number of transfers may read one buffer, or be queued on it. They are listed apart by these
/// two properties, and kernels apart from all, so that a new one looks only at possible rivals.
const WRITES: usize = 1;
const STREAM_ORDERED: usize = 2;
const KERNELS: usize = 4;
const KINDS: usize = 5;
const TABLE_BITS: u32 = (KINDS * SETS).ilog2() + 1;
/// The work in a program's only stream is hardly ever searched, however much of it there is.
const UNINDEXED: usize = 2048;

#[inline]
fn kind_of(buffer: &Buffer) -> usize {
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
    pub record: Written,
    /// `None` unless it is queued in a stream.
    pub place: Option<Place>,
    /// It stands for transfers that are no longer followed one by one.
    pub is_summary: bool,
    /// Its memory has gone, so all else that happens to it follows from that.
    pub is_lost: bool,
    /// It has met a stale holder, or lies where it should not.
    pub is_suspect: bool,
    /// Another transfer has shared bytes with it.
    pub has_conflict: bool,
    /// The stack that its buffer lies on, if that is followed.
    pub stack: Option<StackId>,
    pub marks: Marks,
    /// Whether the size of what it really receives matters.
    wants_size: bool,
}

pub struct InFlight {
    tables: [SpanSlab<Flying, UNINDEXED>; KINDS * SETS],
    /// A bit for each table that is not empty.
    occupied: u64,
    wanting_sizes: usize,
}

impl Default for InFlight {
    fn default() -> Self {
        Self { tables: std::array::from_fn(|_| SpanSlab::default()), occupied: 0, wanting_sizes: 0 }
    }
}

impl InFlight {
    #[inline(always)]
    pub fn add(
        &mut self,
        log: &mut Log<impl Host>,
        (buffer, marks): (&Buffer, Marks),
        record: Written,
    ) -> Ticket {
        let since = log.next_seq();
        log.set(&record, Transfer::LATEST, Some(since));
        marks.count(log, buffer, 1);
        self.insert(log, since, buffer, record, marks)
    }

    /// Does nothing for one that has ended.
    #[inline(always)]
    pub fn remove(&mut self, log: &mut Log<impl Host>, ticket: Ticket) {
        let table = &mut self.tables[ticket.table()];
        let Some(flying) = table.get_mut(ticket.id, ticket.key) else { return };
        log.release(&mut flying.record);
        flying.marks.count(log, &flying.buffer, -1);
        if flying.wants_size {
            self.wanting_sizes -= 1;
            log.hints().set_wants_sizes(self.wanting_sizes > 0);
        }
        table.remove(ticket.key);
        if table.len() == 0 {
            self.occupied &= !(1 << ticket.table());
        }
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
        let Some(&Flying { ref buffer, ref record, place, marks, .. }) = self.get(ticket) else {
            return;
        };
        let (mut span, mut writes, record) =
            (buffer.span, buffer.access.writes(), log.retain(record));
        let (channel, hold) = (buffer.channel, buffer.hold);
        // These marks are never taken back, since the summary does not know its parts.
        marks.count(log, buffer, 1);
        let since = summary.map_or_else(|| log.next_seq(), Ticket::since);
        if let Some(Flying { buffer, .. }) = summary.and_then(|older| self.get(older)) {
            (span, writes) = (span.envelope(buffer.span), writes | buffer.access.writes());
        }
        summary.inspect(|&older| self.remove(log, older));
        let access = if writes { Access::ReadWrite } else { Access::Read };
        let hold = if hold == Hold::Kernel { Hold::Queue } else { hold };
        let whole = Buffer::contiguous(channel, access, span);
        let buffer = Buffer { hold, certainty: Certainty::Bounds(gap), ..whole };
        let ticket = *summary.insert(self.insert(log, since, &buffer, record, Marks::None));
        (self[ticket].place, self[ticket].is_summary) = (place, true);
    }

    #[inline(always)]
    fn insert(
        &mut self,
        log: &Log<impl Host>,
        since: u64,
        buffer: &Buffer,
        record: Written,
        marks: Marks,
    ) -> Ticket {
        let table = own_set(log) * KINDS + kind_of(buffer);
        let flying = || Flying {
            buffer: buffer.clone(),
            record,
            place: None,
            is_summary: false,
            is_lost: false,
            is_suspect: false,
            has_conflict: false,
            stack: None,
            marks,
            wants_size: false,
        };
        if self.tables[table].len() == 0 {
            self.occupied |= 1 << table;
        }
        let id = since << TABLE_BITS | table as u64;
        Ticket { id, key: self.tables[table].insert(id, buffer.span, flying) }
    }

    #[inline(always)]
    pub fn get(&self, ticket: Ticket) -> Option<&Flying> {
        self.tables[ticket.table()].get(ticket.id, ticket.key)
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

    #[inline]
    pub fn over(&self, span: Span) -> impl Iterator<Item = (Ticket, &Flying)> {
        self.search(span, kinds_below(KINDS))
    }

    pub fn unqueued_over(&self, span: Span) -> impl Iterator<Item = (Ticket, &Flying)> {
        self.search(span, kinds_below(STREAM_ORDERED))
    }

    pub fn queued_over(&self, span: Span) -> impl Iterator<Item = (Ticket, &Flying)> {
        self.search(span, kinds_below(KINDS) & !kinds_below(STREAM_ORDERED))
    }

    /// Those over the span of a buffer that is not yet in flight, where one of the two may write.
    pub fn rivals(&self, buffer: &Buffer, among: Among) -> impl Iterator<Item = (Ticket, &Flying)> {
        self.search(buffer.span, rival_tables(buffer, among))
    }

    /// Whether there are any such. It is much quicker.
    #[inline(always)]
    pub fn has_rivals(&mut self, buffer: &Buffer, among: Among) -> bool {
        self.has_any_in(buffer.span, rival_tables(buffer, among))
    }

    #[inline]
    pub fn has_any_over(&mut self, span: Span) -> bool {
        self.has_any_in(span, !0)
    }

    #[inline(always)]
    fn has_any_in(&mut self, span: Span, tables: u64) -> bool {
        for table in self.occupied_among(tables) {
            self.tables[table].index_if_worthwhile();
            if self.tables[table].has_any_over(span) {
                return true;
            }
        }
        false
    }

    fn search(&self, span: Span, tables: u64) -> impl Iterator<Item = (Ticket, &Flying)> {
        let found = self.occupied_among(tables).flat_map(move |it| self.tables[it].over(span));
        found.map(|(id, key, flying)| (Ticket { id, key }, flying))
    }

    /// `tables` has a bit for each one that is wanted.
    #[inline]
    fn occupied_among(&self, tables: u64) -> impl Iterator<Item = usize> + use<> {
        let mut left = tables & self.occupied;
        std::iter::from_fn(move || {
            let table = (left != 0).then(|| left.trailing_zeros())?;
            left &= left - 1;
            Some(table as usize)
        })
    }
}

#[inline]
fn rival_tables(buffer: &Buffer, among: Among) -> u64 {
    const WRITERS: u64 =
        IN_EVERY_SET * (1 << WRITES | 1 << (STREAM_ORDERED + WRITES) | 1 << KERNELS);
    let tables = if WRITERS >> kind_of(buffer) & 1 == 0 { WRITERS } else { !0 };
    tables & kinds_below(among as usize)
}

/// A bit for the first table of each set.
const IN_EVERY_SET: u64 = ((1 << (KINDS * SETS)) - 1) / ((1 << KINDS) - 1);

const fn kinds_below(kind: usize) -> u64 {
    IN_EVERY_SET * ((1 << kind) - 1)
}

impl std::ops::Index<Ticket> for InFlight {
    type Output = Flying;

    #[inline(always)]
    fn index(&self, ticket: Ticket) -> &Flying {
        self.get(ticket).expect("it is in flight")
    }
}

impl std::ops::IndexMut<Ticket> for InFlight {
    #[inline(always)]
    fn index_mut(&mut self, ticket: Ticket) -> &mut Flying {
        self.tables[ticket.table()].get_mut(ticket.id, ticket.key).expect("it is in flight")
    }
}

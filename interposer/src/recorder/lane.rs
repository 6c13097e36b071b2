//! The quick way for a small send or receive that has been seen before and meets nothing.
//!
//! It only counts up the fold's record, and lists the transfer here. Any other step of the recorder
//! first moves what is listed into the ordinary tables, so none of them need know of the lane.
//! Nothing here allocates, makes a system call or can panic.

use arrayvec::ArrayVec;
use pinwatch_trace::{Counters, Span};

use super::Recorder;
use super::buffer::{Buffer, Caller};
use super::folds::FoldId;
use super::transfers::{Ticket, Tickets};
use crate::options;

const SHORTCUTS: usize = 512;
const MAX_OPEN: usize = 32;
/// No library's request has this handle.
const STILL_IN_CALL: usize = 0;

/// The raw arguments of a call with one buffer, which lead to its fold without being decoded.
#[derive(Clone, Copy, Default)]
pub struct Shortcut {
    pub binding: usize,
    pub return_address: usize,
    pub address: usize,
    pub count: usize,
    pub datatype: usize,
    pub peer: i32,
}

#[derive(Clone, Copy)]
struct Known {
    shortcut: Shortcut,
    /// It is void once the folds' era has moved on.
    era: u64,
    span: Span,
    fold: FoldId,
    counters: Counters,
    writes: bool,
}

struct Open {
    span: Span,
    handle: usize,
    since: u64,
    fold: FoldId,
    counters: Counters,
    writes: bool,
}

/// Stands for a transfer in the lane while its call is under way.
#[derive(Clone, Copy)]
pub struct Pass {
    since: u64,
    fold: FoldId,
}

pub struct Lane {
    known: Box<[Option<Known>; SHORTCUTS]>,
    open: ArrayVec<Open, MAX_OPEN>,
}

impl Shortcut {
    #[inline(always)]
    fn place(&self) -> usize {
        let mixed = self.return_address ^ self.address.rotate_left(17) ^ (self.peer as usize) << 40;
        mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SHORTCUTS.ilog2())
    }

    #[inline(always)]
    fn is(&self, other: &Self) -> bool {
        self.address == other.address
            && self.return_address == other.return_address
            && self.peer == other.peer
            && self.count == other.count
            && self.datatype == other.datatype
            && self.binding == other.binding
    }
}

impl Pass {
    /// For a transfer that was moved out of the lane during its call.
    pub fn tickets(self) -> Tickets {
        Tickets::from_iter([Ticket::plain(self.fold)])
    }
}

impl Lane {
    pub fn new() -> Self {
        let known = vec![None; SHORTCUTS].into_boxed_slice().try_into();
        Self { known: known.unwrap_or_else(|_| unreachable!()), open: ArrayVec::new() }
    }

    #[inline(always)]
    fn finish(&mut self, at: usize) {
        if let Some(open) = self.open.get(at) {
            open.counters.finish();
        }
        if at + 1 == self.open.len() {
            self.open.truncate(at);
        } else {
            self.open.swap_pop(at);
        }
    }
}

impl Recorder {
    /// Begins a transfer the ordinary way, and opens the lane to its repeats if they can use it.
    pub fn begin_repeatable(
        &mut self,
        caller: Caller,
        buffer: &Buffer,
        shortcut: Shortcut,
    ) -> Option<Ticket> {
        let ticket = self.begin(caller, buffer)?;
        let (fold, epoch) = (&self.folds[ticket.fold], self.flight.epoch);
        let is_plain = !buffer.may_be_pinned() && buffer.layout.is_none() && options::allows_lane();
        // In Python and Fortran, one return address stands for many lines.
        if is_plain
            && !fold.has_clashed
            && fold.clear_at == epoch
            && self.log.position(caller.return_address) == 0
        {
            let (era, span, writes) = (self.folds.era, buffer.span, buffer.access.writes());
            let counters = self.log.ring.memory().counters(fold.slot);
            self.lane.known[shortcut.place()] =
                Some(Known { shortcut, era, span, fold: ticket.fold, counters, writes });
        }
        Some(ticket)
    }

    #[inline(always)]
    pub fn enter_lane(&mut self, shortcut: &Shortcut) -> Option<Pass> {
        let known = self.lane.known.get(shortcut.place())?.as_ref()?;
        let &Known { span, fold, counters, writes, .. } = known;
        let conflicts = |open: &Open| {
            open.span.start < span.end && span.start < open.span.end && writes | open.writes
        };
        if !known.shortcut.is(shortcut)
            || known.era != self.folds.era
            || self.lane.open.iter().any(conflicts)
            // A long list settles only on the ordinary way.
            || !self.flight.is_short()
            || self.flight.has_young_over(span)
        {
            return None;
        }
        let since = self.log.next_seq();
        self.lane
            .open
            .try_push(Open { span, handle: STILL_IN_CALL, since, fold, counters, writes })
            .ok()?;
        counters.start(since);
        Some(Pass { since, fold })
    }

    /// This and the next give `None` if the transfer is no longer the last one in the lane.
    #[inline(always)]
    pub fn finish_in_lane(&mut self, pass: Pass) -> Option<()> {
        self.lane.open.last().filter(|open| open.since == pass.since)?;
        self.lane.finish(self.lane.open.len() - 1);
        Some(())
    }

    #[inline(always)]
    pub fn request_started_in_lane(&mut self, pass: Pass, handle: usize) -> Option<()> {
        let open = self.lane.open.last_mut().filter(|open| open.since == pass.since)?;
        (open.handle, open.since) = (handle, self.log.next_seq());
        Some(())
    }

    /// Finishes requests from the last one back, for as long as they are in the lane. Returns how
    /// many are left, and whether that is none and no other request has a finished send's handle.
    #[inline(always)]
    pub fn complete_in_lane(
        &mut self,
        handles: &[usize],
        null: usize,
        cutoff: u64,
    ) -> (usize, bool) {
        let mut is_shared = false;
        for (position, &handle) in handles.iter().enumerate().rev().filter(|&(_, &it)| it != null) {
            let is_this = |open: &Open| open.handle == handle && open.since <= cutoff;
            let Some(at) = self.lane.open.iter().rposition(is_this) else {
                return (position + 1, false);
            };
            is_shared |= self.lane.open.get(at).is_some_and(|open| !open.writes)
                && self.requests.has(handle);
            self.lane.finish(at);
        }
        (0, !is_shared && !self.lane.open.iter().any(|open| handles.contains(&open.handle)))
    }

    #[inline(always)]
    pub fn clear_lane(&mut self) {
        if !self.lane.open.is_empty() {
            self.move_out_of_lane();
        }
    }

    /// The lane's stores do not mark a page for writing out, so they must stop when it is clean.
    #[inline(always)]
    pub fn settle(&mut self, is_last: bool) {
        if self.log.settle(is_last) && !self.log.ring.memory().is_mapped() {
            self.folds.forget_shortcuts();
        }
    }

    #[inline(never)]
    fn move_out_of_lane(&mut self) {
        let mut open = self.lane.open.take();
        open.sort_unstable_by_key(|open| open.since);
        for Open { handle, since, fold, .. } in open {
            self.folds.retain(fold);
            self.put_in_flight(fold, since);
            if handle != STILL_IN_CALL {
                self.request_pending(handle, Pass { since, fold }.tickets(), since);
            }
        }
    }
}

//! Memory that a library may still read or write, beside the buffers in flight: the arrays of a
//! pending collective, and the buffer of a request that was freed while it was active.
//!
//! Only the end of that memory is judged, by a free or by the return of its function.

use pinwatch_trace::{
    Access, Affects, Channel, Hold, Intrusion, Lent, Loan as LoanNote, Note, Site, Span,
};
use rustc_hash::FxHashMap;

use super::conflicts::write_interference;
use super::frames::StackBuffers;
use crate::host::{Call, Cap, Gap, Host, StackId};
use crate::log::{FEW, Hazard, Id, Ids, Kept, Log, Table};
use crate::memory::Blocks;
use crate::transfers::{Buffer, Flying, InFlight, Marks, Ticket};

const FREED_REQUESTS: Cap = Cap::lossy(
    4096,
    &Gap {
        name: "freed-requests",
        affects: Affects::Detail,
        text: "very many active requests were freed with no call between that could show their \
               completion, so the buffers of later ones were not followed",
    },
)
.with_ring_share(8);

/// What a transfer needs to stay in place.
pub struct Loan {
    buffer: Buffer,
    marks: Marks,
    what: Lent,
    transfer: Kept,
    /// Where its request was freed, if it was.
    request_free: Site,
    stack: Option<StackId>,
}

#[derive(Default)]
pub struct Loans {
    pub on_stacks: StackBuffers,
    loans: Table<Loan>,
    arrays: FxHashMap<Ticket, Vec<Id>>,
    of_freed_requests: Vec<Id>,
    /// The program may know that any transfer has ended which began up to this sequence number.
    known_until: u64,
}

impl Loan {
    pub fn of(log: &mut Log<impl Host>, flying: &Flying) -> Self {
        let (buffer, transfer) = (flying.buffer.clone(), log.keep(&flying.record));
        Self {
            buffer,
            marks: flying.marks,
            what: Lent::Buffer,
            transfer,
            request_free: Site::default(),
            stack: None,
        }
    }

    /// Records the end of the memory: of `freed`, or else of its frame. Returns the interference.
    pub fn write_end(
        &self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        call: &Call,
        freed: Option<(Intrusion, Span)>,
    ) -> Kept {
        let &Self { what, request_free, .. } = self;
        let (how, span) = freed.unwrap_or((Intrusion::Free, self.buffer.span));
        let (place, has_returned) = ((log.site(call), span), freed.is_none());
        let mut occurrence = write_interference(log, blocks, &self.transfer, how, place, None);
        let subject = occurrence.record.seq.into();
        log.define_stack(request_free);
        let note = Note::Loan(LoanNote { subject, what, has_returned, request_free });
        occurrence.attach([&log.write(Site::default(), self.buffer.span, note)]);
        occurrence.distinguish((what, has_returned, request_free));
        let record = occurrence.record.clone();
        if self.buffer.hold != Hold::Exposure {
            let hazard = if has_returned { Hazard::FrameGone } else { Hazard::FreedInFlight };
            log.raise(hazard, &record, self.transfer.site);
        }
        log.keep_example(occurrence, &FEW);
        record
    }
}

impl Loans {
    /// A transfer has begun that outlasts its call.
    #[inline(always)]
    pub fn begun(
        &mut self,
        log: &mut Log<impl Host>,
        in_flight: &mut InFlight,
        (ticket, buffer): (Ticket, &Buffer),
    ) {
        if let stack @ Some(_) = self.on_stacks.watch(log, buffer.span.start) {
            in_flight[ticket].stack = stack;
        }
        if buffer.arrays.is_some() {
            self.add_arrays(log, ticket, &in_flight[ticket]);
        }
    }

    #[inline(never)]
    fn add_arrays(&mut self, log: &mut Log<impl Host>, ticket: Ticket, flying: &Flying) {
        for &(what, span) in flying.buffer.arrays.iter().flat_map(|arrays| arrays.iter()) {
            let buffer = Buffer::contiguous(Channel::Local, Access::Read, span);
            let loan = Loan { buffer, marks: Marks::First, what, ..Loan::of(log, flying) };
            let id = self.add(log, loan);
            self.arrays.entry(ticket).or_default().push(id);
        }
    }

    pub fn landed(&mut self, log: &Log<impl Host>, ticket: Ticket) {
        for id in self.arrays.remove(&ticket).unwrap_or_default() {
            self.take(log, id);
        }
    }

    /// The request of a transfer in flight is being freed.
    pub fn request_freed(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        ticket: Ticket,
        flying: &Flying,
    ) {
        let is_buffered = !flying.buffer.direct && flying.buffer.layout.is_none();
        if ticket.since() > self.known_until
            && !flying.is_lost
            && !is_buffered
            && log.has_room(&FREED_REQUESTS, self.of_freed_requests.len())
        {
            let loan = Loan { request_free: log.site(call), ..Loan::of(log, flying) };
            let id = self.add(log, loan);
            self.of_freed_requests.push(id);
        }
    }

    /// Excuses the transfers so far, if a call may have told the program of their end. Comes before
    /// each new transfer and each verdict.
    #[inline]
    pub fn catch_up(&mut self, log: &Log<impl Host>) {
        if log.hints().take_news_of_peers() {
            self.known_until = log.hints().cutoff();
            if !self.of_freed_requests.is_empty() {
                self.excuse_freed_requests(log);
            }
        }
    }

    #[inline(never)]
    fn excuse_freed_requests(&mut self, log: &Log<impl Host>) {
        while let Some(id) = self.of_freed_requests.pop() {
            self.take(log, id);
        }
    }

    /// The memory of `span` was freed or released, by a call that began at `cutoff`.
    pub fn memory_ended(
        &mut self,
        log: &mut Log<impl Host>,
        blocks: &mut Blocks,
        call: &Call,
        (how, span): (Intrusion, Span),
        cutoff: u64,
    ) {
        self.catch_up(log);
        for id in self.loans.ids(span, |id, loan| id <= cutoff && loan.buffer.surely_touches(span))
        {
            let Some(loan) = self.take(log, id) else { continue };
            loan.write_end(log, blocks, call, Some((how, span)));
        }
    }

    pub fn has_any_in(&self, span: Span) -> bool {
        self.loans.has_any_over(span)
    }

    /// Those that begin in these frames of a stack.
    pub fn in_frames(&self, stack: StackId, frames: Span) -> Ids {
        let begins_there = |it: &Loan| frames.start <= it.buffer.span.start;
        self.loans.ids(frames, |_, it| it.stack == Some(stack) && begins_there(it))
    }

    pub fn take(&mut self, log: &Log<impl Host>, id: Id) -> Option<Loan> {
        let (_, loan) = self.loans.remove(id)?;
        loan.marks.count(log, &loan.buffer, -1);
        loan.stack.inspect(|&stack| self.on_stacks.forget(log, stack));
        Some(loan)
    }

    fn add(&mut self, log: &mut Log<impl Host>, loan: Loan) -> Id {
        let (id, span) = (log.next_seq(), loan.buffer.span);
        loan.marks.count(log, &loan.buffer, 1);
        log.hints().note_use(span);
        let stack = self.on_stacks.watch(log, span.start);
        self.loans.insert(id, span, Loan { stack, ..loan });
        id
    }
}

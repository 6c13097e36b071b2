//! The tracker's side of stack frames, and of the windows that peers access.

use pinwatch_trace::{Span, facts};

use super::Tracker;
use crate::checks::{Loan, NewWindow};
use crate::host::{Call, Host, StackId};
use crate::transfers::Flying;

impl<H: Host> Tracker<H> {
    /// Comes before each call of a communication library while [`crate::Hints::has_stack_buffers`]:
    /// a message that lands in a dead frame may kill the process inside that call.
    #[inline(never)]
    pub fn check_frames(&mut self, call: &Call) {
        self.checks.loans.catch_up(&self.log);
        if let Some((stack, frames)) = self.checks.loans.on_stacks.lost_frames(&mut self.log) {
            self.end_frames(call, stack, frames);
        }
    }

    #[inline(never)]
    fn end_frames(&mut self, call: &Call, stack: StackId, frames: Span) {
        let Self { log, memory, transfers, checks, .. } = self;
        let is_there =
            |it: &Flying| it.stack == Some(stack) && frames.start <= it.buffer.span.start;
        let there = transfers.in_flight.unqueued_over(frames).filter(|(_, it)| is_there(it));
        let mut tickets: Vec<_> = there.map(|(ticket, _)| ticket).collect();
        tickets.sort_unstable();
        let mut loans = Vec::new();
        for ticket in tickets {
            let flying = &mut transfers.in_flight[ticket];
            flying.stack = None;
            checks.loans.on_stacks.forget(log, stack);
            checks.accesses.end(ticket, false);
            if !std::mem::replace(&mut flying.is_lost, true) {
                loans.push((Loan::of(log, flying), Some(ticket)));
            }
        }
        for id in checks.loans.in_frames(stack, frames) {
            loans.extend(checks.loans.take(log, id).map(|loan| (loan, None)));
        }
        if !log.has_fact(facts::FINALIZED) {
            for (loan, ticket) in loans {
                let loss = loan.write_end(log, &mut memory.blocks, call, None);
                ticket.inspect(|&ticket| checks.windows.lost(log, ticket, &loss));
            }
        }
    }

    pub fn window_made(&mut self, handle: u64, window: NewWindow) {
        self.checks.windows.made(handle, window);
    }

    /// Comes before the real call: the window's handle may be given out again as soon as that ends.
    pub fn window_freed(&mut self, handle: u64) {
        self.checks.windows.forget(handle);
    }

    /// `window` is a handle, and the rank of the target within it.
    #[inline]
    pub fn window_accessed(&mut self, call: &Call, window: (u64, i32), displacement: u64) {
        self.checks.windows.accessed(&mut self.log, call, window, displacement);
    }

    pub fn window_synchronized(&mut self, handle: u64, is_fence: bool) {
        self.checks.windows.synchronized(&self.log, handle, is_fence);
    }
}

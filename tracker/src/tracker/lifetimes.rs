//! The tracker's side of stack frames, and of the windows that peers access.

use pinwatch_trace::facts;

use super::Tracker;
use crate::checks::{Loan, NewWindow, Tenant};
use crate::host::{Call, Host};

impl<H: Host> Tracker<H> {
    /// Comes before each call of a communication library while [`crate::Hints::has_stack_buffers`]:
    /// a message that lands in a dead frame may kill the process inside that call.
    #[inline]
    pub fn check_frames(&mut self, call: &Call) {
        let Self { log, memory, transfers, checks, .. } = self;
        checks.loans.catch_up(log);
        for tenant in checks.loans.on_stacks.take_homeless(log).unwrap_or_default() {
            let (loan, ticket) = match tenant {
                Tenant::Loan(id) => (checks.loans.take(log, id), None),
                Tenant::Transfer(ticket) => {
                    let flying = &mut transfers.in_flight[ticket];
                    let was_lost = std::mem::replace(&mut flying.is_lost, true);
                    checks.accesses.end(ticket, false);
                    ((!was_lost).then(|| Loan::of(flying)), Some(ticket))
                }
            };
            if let Some(loan) = loan.filter(|_| !log.has_fact(facts::FINALIZED)) {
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

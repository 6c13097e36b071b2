//! Under `--verify`: the memory that checks want to look at, and only a GPU driver can read.

use pinwatch_trace::Span;

use crate::host::Host;
use crate::log::Log;
use crate::transfers::Ticket;

/// Hooks copy its span to the host before the call that caused it returns.
#[derive(Clone, Copy)]
pub struct Readback {
    pub ticket: Ticket,
    /// `None` if an earlier call caused it, so that the program may have changed the bytes since.
    pub span: Option<Span>,
}

/// Each with its thread, and the sequence number at which it was requested.
#[derive(Default)]
pub struct Readbacks(Vec<(u32, u64, Ticket, Span)>);

impl Readbacks {
    pub fn request(&mut self, log: &mut Log<impl Host>, ticket: Ticket, span: Span) {
        self.0.push((log.host.thread(), log.next_seq(), ticket, span));
    }

    /// The next one of this thread, whose call began at `cutoff`.
    pub fn take(&mut self, host: &impl Host, cutoff: u64) -> Option<Readback> {
        let at = self.0.iter().position(|&(thread, ..)| thread == host.thread())?;
        let (_, since, ticket, span) = self.0.remove(at);
        Some(Readback { ticket, span: (since > cutoff).then_some(span) })
    }
}

//! One use of an address whose memory had ended under a holder.

use pinwatch_trace::{
    Access, Bytes, Channel, Comparison, Completion, Event, Hold, MemoryKind, Record, Route, Run,
    Span, Transfer,
};

use super::Holder;

#[derive(Debug)]
pub struct Use<'t> {
    /// A transfer, a refused registration, or a work request that no transfer explains.
    pub record: &'t Record,
    /// The block that held the address at the time.
    pub allocation: Option<&'t Record>,
    /// The registrations over it whose memory had ended, oldest first.
    pub stale: Vec<Holder<'t>>,
    /// The same for buffers that had been transferred before.
    pub earlier_buffers: Vec<Holder<'t>>,
    /// The registrations over it that hold today's pages, also those made during the use.
    pub fresh: Vec<&'t Record>,
    /// Each stale registration whose key the adapter was given meanwhile, with that work request.
    pub(super) stale_keys: Vec<(u64, &'t Record)>,
    pub completion: Option<&'t Record>,
    /// Which of its bytes it touches, if not all.
    pub(super) layout: Option<&'t [Run]>,
}

impl Use<'_> {
    pub fn transfer(&self) -> Option<Transfer> {
        if let Event::Transfer(transfer) = self.record.event { Some(transfer) } else { None }
    }

    /// Whether the address was an argument of a kernel. No copy both reads and writes.
    pub fn is_kernels(&self) -> bool {
        self.transfer()
            .is_some_and(|it| (it.channel, it.access) == (Channel::Gpu, Access::ReadWrite))
    }

    /// Whether it stands for what peers may do through this registration, outside any window.
    pub fn is_exposure_of(&self, holder: &Holder) -> bool {
        self.is_window_loss() && self.record.site == holder.record.site
    }

    /// Whether it stands for what peers may do to a window or registration that has lost pages.
    pub fn is_window_loss(&self) -> bool {
        self.transfer().is_some_and(|it| it.hold == Hold::Exposure && !it.direct)
    }

    /// The work request that gave the adapter the key of a stale registration.
    pub fn key_use(&self, holder: &Holder) -> Option<&Record> {
        self.stale_keys.iter().find(|&&(seq, _)| seq == holder.record.seq).map(|&(_, it)| it)
    }

    pub fn outcome(&self) -> Option<Completion> {
        if let Event::Completion(outcome) = self.completion?.event { Some(outcome) } else { None }
    }

    /// How many bytes a receive really got.
    pub fn received(&self) -> Option<u64> {
        self.record.get(Transfer::RECEIVED)
    }

    /// The size by which a stack chooses between copying the message and moving it in place.
    pub fn message_bytes(&self) -> u64 {
        let room = self.transfer().map_or(self.record.span.len(), |it| it.largest_message);
        self.received().map_or(room, |received| received.min(room))
    }

    /// From the first byte that it touches to the last.
    pub fn span(&self) -> Span {
        match (self.received(), self.layout) {
            (Some(bytes), None) => {
                self.record.span.intersection(Span::new(self.record.span.start, bytes))
            }
            _ => self.record.span,
        }
    }

    pub fn touches(&self, span: Span) -> bool {
        Bytes { span: self.span(), runs: self.layout }.touches(span)
    }

    /// Whether the released pages may be back, as when the same file is mapped again.
    pub fn may_have_the_same_pages(&self, route: Route) -> bool {
        let is_file = |block: &Record| matches!(block.event, Event::Allocation(it) if it.kind == MemoryKind::File);
        matches!(
            route,
            Route::Unmap | Route::Overlay | Route::Detach | Route::Remap | Route::RemapOver
        ) && self.allocation.is_none_or(is_file)
            && self.outcome().is_some_and(|outcome| outcome.comparison == Comparison::Same)
    }

    /// How many times this happened.
    pub fn count(&self) -> u64 {
        self.record.occurrences()
    }
}

//! The tracker's side of `--watch-access`.

use pinwatch_trace::{Affects, Channel, Coverage, Hold, MemoryKind, Span};

use super::Tracker;
use crate::checks::accesses::{
    SHARED, Seen, WatchOrder, WatchPlan, Watching, is_flag, is_pending_on_host,
};
use crate::host::{Gap, Host};
use crate::transfers::{Buffer, Flying, Ticket};

static DOUBTED: Gap = Gap {
    name: "watch-doubted",
    affects: Affects::Detail,
    text: "--watch-access did not watch some queued GPU work to the end, because a flag, a host \
           function or another call that is not followed may have ordered the host's accesses",
};

static UNSUITABLE: Gap = Gap {
    name: "watch-unsuitable",
    affects: Affects::Detail,
    text: "--watch-access does not watch partitioned messages, buffers of over 4,096 irregular \
           parts, or messages in managed memory or in a window",
};

impl<H: Host> Tracker<H> {
    /// To be asked at the end of each step.
    pub fn watch_orders(&mut self) -> Vec<WatchOrder> {
        let mut orders = std::mem::take(&mut self.checks.accesses.orders);
        if self.streams.has_doubts() {
            let is_doubted = |it: &Ticket| {
                self.transfers.in_flight.get(*it).is_some_and(|it| self.is_doubted(it))
            };
            for ticket in self.checks.accesses.tickets().filter(is_doubted).collect::<Vec<_>>() {
                self.log.report(&DOUBTED);
                orders.push(WatchOrder::End { ticket, is_judged: true });
            }
        }
        orders
    }

    /// `None` if the buffer is not to be watched. Otherwise [`Self::watching`] must follow.
    pub fn plan_watch(&mut self, ticket: Ticket) -> Option<WatchPlan> {
        let flying = self.transfers.in_flight.get(ticket)?;
        let is_managed_source = self.is_managed(&flying.buffer)
            && flying.buffer.channel == Channel::Gpu
            && !flying.buffer.access.writes();
        if !is_pending_on_host(&self.memory.blocks, &flying.buffer) || is_managed_source {
            return None;
        }
        match self.plan_pending(ticket, flying) {
            Ok(plan) if self.checks.accesses.has_room(&mut self.log) => return Some(plan),
            Ok(_) => {}
            Err(gap) => self.log.report(gap),
        }
        self.watching(ticket, Coverage::Nothing, false);
        None
    }

    /// `is_copied`: the library gets a private copy.
    pub fn watching(&mut self, ticket: Ticket, coverage: Coverage, is_copied: bool) {
        let Self { log, checks, transfers, .. } = self;
        checks.accesses.count(log, coverage, is_copied);
        if let Some(flying) =
            transfers.in_flight.get(ticket).filter(|_| coverage != Coverage::Nothing)
        {
            checks.accesses.watch(ticket, log.keep(&flying.record));
            transfers.in_flight.want_size(log, ticket);
        }
    }

    /// `seen` is the access that ends the watch, if one does.
    pub fn watch_ended(&mut self, ticket: Ticket, seen: Option<Seen>) {
        if let Some(seen) = seen {
            self.checks.accesses.record(&mut self.log, &mut self.memory.blocks, ticket, seen);
        }
        self.checks.accesses.unwatch(ticket);
    }

    /// The transfers of the request that has this handle now.
    pub fn tickets_of(&self, handle: u64) -> Vec<Ticket> {
        self.requests.tickets(handle, u64::MAX).to_vec()
    }

    /// Whether the transfer's memory has gone.
    pub fn is_lost(&self, ticket: Ticket) -> bool {
        self.transfers.in_flight.get(ticket).is_some_and(|flying| flying.is_lost)
    }

    /// The watched transfers that have bytes in `span`.
    pub fn watched_over(&self, span: Span) -> impl Iterator<Item = (Ticket, &Buffer)> {
        let over = self.transfers.in_flight.over(span).map(|(ticket, it)| (ticket, &it.buffer));
        over.filter(move |(it, buffer)| {
            self.checks.accesses.is_watched(*it) && buffer.bytes().touches(span)
        })
    }

    fn plan_pending(&self, ticket: Ticket, flying: &Flying) -> Result<WatchPlan, &'static Gap> {
        let (mut buffer, is_managed) = (flying.buffer.clone(), self.is_managed(&flying.buffer));
        let is_gpus = buffer.channel == Channel::Gpu;
        let is_in_window = (self.memory.blocks.over(buffer.span))
            .any(|it| it.what.kind == MemoryKind::Library && it.what.context != 0);
        // A peer may use a window as soon as its own call returns, before a copy could be put back.
        let is_unsuitable = is_managed || is_in_window || buffer.hold == Hold::Partitioned;
        if !buffer.is_exact() || !is_gpus && is_unsuitable {
            return Err(&UNSUITABLE);
        }
        if self.is_doubted(flying) {
            return Err(&DOUBTED);
        }
        let (mut may_protect, mut may_compare) = (true, true);
        for (other, Flying { buffer: theirs, .. }) in self.transfers.in_flight.over(buffer.span) {
            if other == ticket || theirs.bytes().first_shared(buffer.bytes()).is_none() {
                continue;
            }
            let are_queued = is_gpus && theirs.channel == Channel::Gpu;
            if !are_queued && (theirs.access.writes() || buffer.access.writes()) {
                return Err(&SHARED);
            }
            may_compare &= !theirs.access.writes();
            may_protect &= theirs.channel == Channel::Gpu || self.checks.accesses.is_watched(other);
        }
        let how = match buffer.access.writes() {
            _ if is_managed => Watching::Managed,
            false => Watching::Source,
            true if is_flag(&buffer) => Watching::Flag,
            true if is_gpus => Watching::Download,
            true => Watching::Target,
        };
        if buffer.hold == Hold::Kernel {
            // Its record begins at its argument.
            buffer.span.start = flying.record.span.start;
        }
        Ok(WatchPlan { buffer, how, may_protect, may_compare })
    }

    fn is_managed(&self, buffer: &Buffer) -> bool {
        let block = self.memory.blocks.gpu_at(buffer.span.start);
        block.is_some_and(|block| block.what.kind == MemoryKind::Managed)
    }

    fn is_doubted(&self, Flying { place, buffer, .. }: &Flying) -> bool {
        place.is_some_and(|place| !self.streams.is_beyond_doubt(place, is_flag(buffer)))
    }
}

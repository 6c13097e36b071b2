//! Records transfers. A repeat only counts up the record of the first one.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrayvec::ArrayVec;
use pinwatch_trace::{
    ALWAYS_COPIED_BYTES, Access, Channel, Event, Gauge, MemoryKind, Pinner, Run, Site, Slot, Span,
    Tally, Transfer,
};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Recorder;
use super::log::{Log, cutoff};
use super::watches::History;

/// When the table is full it starts afresh, and its records become evictable.
const MAX_FOLDS: usize = 8192;

/// The bytes that one argument of a call names.
#[derive(Clone)]
pub struct Buffer {
    pub span: Span,
    pub channel: Channel,
    pub access: Access,
    pub direct: bool,
    pub peer: i32,
    pub largest_message: u64,
    /// `None` if all of the span is touched, or the parts are not known.
    pub layout: Option<Arc<[Run]>>,
    /// A point-to-point receive, which may get less than it has room for.
    pub has_status: bool,
}

/// `MPI_Compare_and_swap` has three.
pub type Buffers = ArrayVec<Buffer, 3>;
pub type Tickets = ArrayVec<Ticket, 3>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Caller {
    pub name: &'static str,
    pub return_address: usize,
}

/// A transfer that has begun. Its record is retained until it is finished.
#[derive(Clone, Copy)]
pub struct Ticket {
    slot: Slot,
    /// The sequence number of a suspect transfer, else zero.
    episode: u64,
    pub wants_size: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub error: i32,
    pub received: Option<u64>,
}

#[derive(PartialEq, Eq, Hash)]
pub enum FoldKey {
    /// The call's name is compared by address. `context` covers the layout, the history and
    /// the line of a script.
    Transfer {
        name: usize,
        return_address: usize,
        span: Span,
        access: Access,
        peer: i32,
        context: u64,
    },
    WorkRequest {
        span: Span,
        local_key: u32,
        remote_key: u32,
        remote_address: u64,
    },
}

#[derive(Default)]
pub struct Folds(FxHashMap<FoldKey, (Slot, Site)>);

impl Folds {
    /// Counts a repeat, if `key` is one.
    #[inline]
    pub fn repeat(&self, log: &mut Log, key: &FoldKey) -> Option<(Slot, Site)> {
        self.0.get(key).copied().inspect(|&(slot, _)| log.ring.add_tally(slot, Tally::Started, 1))
    }

    pub fn insert(&mut self, log: &mut Log, key: FoldKey, slot: Slot, site: Site) {
        if self.0.len() >= MAX_FOLDS.min(log.ring.memory().slots() / 8) {
            self.0.drain().for_each(|(_, (slot, _))| log.ring.release(slot));
        }
        log.ring.retain(slot);
        self.0.insert(key, (slot, site)).inspect(|&(replaced, _)| log.ring.release(replaced));
    }
}

impl Buffer {
    pub fn contiguous(channel: Channel, access: Access, span: Span) -> Self {
        Self {
            span,
            channel,
            access,
            direct: true,
            peer: -1,
            largest_message: span.len(),
            layout: None,
            has_status: false,
        }
    }

    /// Whether a registration could carry it.
    fn may_be_pinned(&self) -> bool {
        self.channel == Channel::Gpu
            || self.channel != Channel::Local && self.span.len() > ALWAYS_COPIED_BYTES
    }

    fn is_watched(&self) -> bool {
        self.channel == Channel::Network
            && self.direct
            && self.largest_message > ALWAYS_COPIED_BYTES
    }

    #[inline]
    fn fold_key(&self, caller: Caller, context: u64) -> FoldKey {
        let layout = self.layout.as_ref().map_or(0, |runs| FxBuildHasher.hash_one(runs));
        let (name, return_address) = (caller.name.as_ptr() as usize, caller.return_address);
        FoldKey::Transfer {
            name,
            return_address,
            span: self.span,
            access: self.access,
            peer: self.peer,
            context: context ^ layout,
        }
    }
}

impl Recorder {
    #[inline]
    pub fn begin_transfers(&mut self, caller: Caller, buffers: &[Buffer]) -> Tickets {
        let begin = |buffer: &Buffer| match buffer.may_be_pinned() {
            true => self.begin_pinnable(caller, buffer),
            false => self.begin_copied(caller, buffer),
        };
        buffers.iter().filter_map(begin).collect()
    }

    /// Copies that touch no pinned memory are not recorded.
    pub fn begin_gpu_copy(&mut self, caller: Caller, access: Access, span: Span) -> Option<Ticket> {
        let seq = self.log.next_seq();
        self.log.ring.set_gauge(Gauge::LastGpuCopy, seq);
        let is_pinned =
            self.blocks.overlapping(span).any(|(.., block)| block.kind == MemoryKind::Pinned)
                || self
                    .holders
                    .table
                    .overlapping(span)
                    .any(|(.., holder)| holder.registration.pinner == Pinner::GpuDriver);
        is_pinned
            .then(|| self.begin_pinnable(caller, &Buffer::contiguous(Channel::Gpu, access, span)))?
    }

    #[inline]
    pub fn finish_transfers(&mut self, tickets: &[Ticket], outcome: Outcome) {
        for &Ticket { slot, episode, wants_size } in tickets {
            let received = outcome.received.filter(|_| wants_size);
            if let Some(bytes) = received {
                self.log.ring.set_tally(
                    slot,
                    Tally::Received,
                    self.log.ring.tally(slot, Tally::Received).max(bytes + 1),
                );
            }
            let seq = self.log.next_seq();
            self.log.ring.add_tally(slot, Tally::Finished, 1);
            self.log.ring.set_tally(slot, Tally::Last, seq);
            if episode != 0 {
                self.close_episode(episode, Outcome { received, ..outcome });
            }
            self.log.ring.release(slot);
        }
    }

    #[inline]
    fn begin_copied(&mut self, caller: Caller, buffer: &Buffer) -> Option<Ticket> {
        let key = buffer.fold_key(caller, self.log.script_position());
        let slot = match self.folds.repeat(&mut self.log, &key) {
            Some((slot, _)) => slot,
            None => {
                let site = self.log.call_site(caller.name, caller.return_address);
                let event = self.transfer_event(buffer, false);
                let slot = self.log.write_at(0, site, buffer.span, event).slot?;
                self.folds.insert(&mut self.log, key, slot, site);
                slot
            }
        };
        Some(self.issue_ticket(slot, 0, false))
    }

    fn begin_pinnable(&mut self, caller: Caller, buffer: &Buffer) -> Option<Ticket> {
        let span = buffer.span;
        self.examine_witnesses(span, |log| log.here(caller.name));
        let stale: Vec<_> =
            buffer.channel.pinner().map(|pinner| self.holders.stale(pinner, span).collect())?;
        let history = |recorder: &Self| {
            if buffer.is_watched() { recorder.watches.history(span) } else { History::default() }
        };
        let mut now = history(self);
        let position = self.log.script_position();
        let key = |history: u64| buffer.fold_key(caller, history ^ position);
        let repeat = stale.is_empty().then(|| self.folds.repeat(&mut self.log, &key(now.digest)));

        let (ticket, site) = if let Some((slot, site)) = repeat.flatten() {
            (self.issue_ticket(slot, 0, buffer.has_status), site)
        } else {
            let (site, suspect) =
                (self.log.here(caller.name), now.has_releases || !stale.is_empty());
            let (allocation, event) =
                (self.allocation_record(span), self.transfer_event(buffer, suspect));
            let record = self.log.write_at(crate::sys::now(), site, span, event);
            let slot = record.slot?;
            let ticket =
                self.issue_ticket(slot, if suspect { record.seq } else { 0 }, buffer.has_status);
            let foldable = stale.is_empty();
            if suspect {
                self.open_episode(buffer, site, record, allocation, stale);
            }
            if buffer.is_watched() && now.home.is_none() {
                self.watch_transfer(span, site, record, allocation);
                now = history(self);
            }
            if foldable {
                self.folds.insert(&mut self.log, key(now.digest), slot, site);
            }
            (ticket, site)
        };
        now.home.inspect(|&home| self.keep_sampling(home, site));
        Some(ticket)
    }

    #[inline]
    fn issue_ticket(&mut self, slot: Slot, episode: u64, wants_size: bool) -> Ticket {
        self.log.ring.retain(slot);
        self.log.ring.set_tally(slot, Tally::Last, cutoff());
        Ticket { slot, episode, wants_size }
    }

    fn transfer_event(&mut self, buffer: &Buffer, suspect: bool) -> Event {
        let &Buffer { channel, access, direct, peer, largest_message, .. } = buffer;
        let layout = buffer.layout.as_ref().map_or(0, |runs| self.log.layout_id(runs, suspect));
        // Without its layout, nothing says that the bytes moved are the ones that were released.
        let direct = direct && (layout != 0 || buffer.layout.is_none());
        Event::Transfer(Transfer {
            channel,
            access,
            direct,
            suspect,
            peer,
            largest_message,
            layout,
        })
    }
}

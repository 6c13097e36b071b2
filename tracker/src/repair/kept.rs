//! Where a registration's owner cannot be told of a release, its address must not come back.
//! All that is kept is let go once the registration has ended.

use pinwatch_trace::{Pinner, Remedy, Site, Span};

use super::{Delivery, Repair};
use crate::host::{Call, Cap, Host};
use crate::log::{Id, Log};
use crate::memory::{Holder, Holders, NewBlock};

/// Of blocks and addresses together. Lossless, since each refusal is recorded as a failed repair.
const KEPT: Cap = Cap::lossless(1024, "kept-memory");

/// A mapping that keeps an address out of use.
#[derive(Clone, Copy)]
pub struct Placeholder {
    pub span: Span,
    /// Tells it from what the program may have laid over it, past the wrappers.
    pub identity: u64,
    holder: Id,
    site: Site,
}

pub struct KeptMemory {
    bound: u64,
    addresses: Vec<Placeholder>,
    /// A GPU driver's blocks whose free is put off.
    blocks: Vec<NewBlock>,
}

impl KeptMemory {
    pub fn new(bound: u64) -> Self {
        Self { bound, addresses: Vec::new(), blocks: Vec::new() }
    }

    pub fn has_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }

    pub fn keep_address(
        &mut self,
        log: &mut Log<impl Host>,
        holder: Id,
        site: Site,
        span: Span,
        place: impl FnOnce(Span) -> Option<u64>,
    ) -> Remedy {
        let span = span.outer_pages(log.options.page);
        if self.addresses.iter().any(|it| it.span.contains(span)) {
            return Remedy::KeptAddress;
        }
        if !self.has_room_for(log, span) {
            return Remedy::OverBound;
        }
        let Some(identity) = place(span) else { return Remedy::Unreachable };
        self.addresses.push(Placeholder { span, identity, holder, site });
        Remedy::KeptAddress
    }

    fn has_room_for(&self, log: &mut Log<impl Host>, span: Span) -> bool {
        let spans =
            self.addresses.iter().map(|it| it.span).chain(self.blocks.iter().map(|it| it.span));
        log.has_room(&KEPT, self.addresses.len() + self.blocks.len())
            && spans.map(Span::len).sum::<u64>() + span.len() <= self.bound
    }
}

impl Repair {
    /// The placeholders that are to be removed, since no registration lies under them any more.
    pub fn take_unneeded_addresses(&mut self, holders: &Holders) -> Vec<Placeholder> {
        self.kept.addresses.extract_if(.., |it| !holders.is_registered(it.span)).collect()
    }

    /// The program is about to map something at `span` and nowhere else, and must find it vacant.
    pub fn give_back_addresses(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        span: Span,
    ) -> Vec<Placeholder> {
        let wanted: Vec<_> =
            self.kept.addresses.extract_if(.., |it| it.span.overlaps(span)).collect();
        for &Placeholder { holder, site, .. } in &wanted {
            if holders.get(holder).is_some() {
                self.record(
                    log,
                    holders,
                    holder,
                    site,
                    (Remedy::GivenBack, Delivery::default(), 0),
                );
            }
        }
        wanted
    }

    /// Returns whether the free of the block is to be put off, because telling the caches would
    /// not end its registrations. The driver owns the address, so nothing else keeps it.
    pub fn keep_block(
        &mut self,
        log: &mut Log<impl Host>,
        holders: &mut Holders,
        call: &Call,
        block: NewBlock,
        delivery: Delivery,
    ) -> bool {
        let is_deaf = |it: &Holder| {
            it.is_registration_with(Pinner::Network)
                && !it.has_lost_pages()
                && !delivery.reaches(it)
        };
        let deaf = holders.ids(block.span, is_deaf);
        if deaf.is_empty() {
            return false;
        }
        let (site, has_room) = (log.site(call), self.kept.has_room_for(log, block.span));
        self.kept.blocks.extend(has_room.then_some(block));
        let remedy = if has_room { Remedy::KeptPages } else { Remedy::OverBound };
        deaf.into_iter()
            .for_each(|id| self.record(log, holders, id, site, (remedy, Delivery::default(), 0)));
        has_room
    }

    /// The kept blocks that may be freed now, and the one at `again`, which the program frees twice.
    pub fn take_unneeded_blocks(&mut self, holders: &Holders, again: u64) -> Vec<Span> {
        let is_unneeded =
            |it: &mut NewBlock| it.span.start == again || !holders.is_registered(it.span);
        self.kept.blocks.extract_if(.., is_unneeded).map(|block| block.span).collect()
    }

    /// The kept blocks went with their context.
    pub fn context_ended(&mut self, context: u64) {
        self.kept.blocks.retain(|block| block.context != context);
    }
}

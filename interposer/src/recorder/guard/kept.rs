//! Where a registration's owner cannot be told of a release, its address must not come back.
//! All that is kept is let go once the registration has ended.

use pinwatch_trace::{Pinner, Remedy, Site, Span};

use super::Delivery;
use crate::arch::PAGE;
use crate::recorder::Recorder;
use crate::recorder::table::Id;
use crate::{mappings, sys};

/// Of blocks and addresses together.
const MAX_KEPT: usize = 1024;
/// A mapping so near above the heap's end would stop it from growing.
const HEAP_ROOM: u64 = 1 << 30;

struct Address {
    holder: Id,
    site: Site,
    span: Span,
    /// Tells our placeholder from what the program may have laid over it, past the wrappers.
    inode: u64,
}

#[derive(Default)]
pub struct Kept {
    pub bound: u64,
    addresses: Vec<Address>,
    /// A GPU driver's blocks whose free is put off, each with its context.
    blocks: Vec<(Span, u64)>,
}

impl Kept {
    pub fn has_addresses(&self) -> bool {
        !self.addresses.is_empty()
    }

    fn has_room_for(&self, span: Span) -> bool {
        let spans =
            || self.addresses.iter().map(|it| it.span).chain(self.blocks.iter().map(|it| it.0));
        spans().count() < MAX_KEPT && spans().map(Span::len).sum::<u64>() + span.len() <= self.bound
    }
}

/// Returns the inode of an inaccessible mapping at `span`, if nothing was there.
fn place_holder(span: Span) -> Option<u64> {
    let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let start =
        sys::map(span.start as usize, span.len() as usize, libc::PROT_NONE, flags, -1).ok()?;
    let placed = Span::new(start as u64, span.len());
    let mapping =
        (placed == span).then(|| mappings::of_files().into_iter().find(|it| it.span == span));
    let inode = mapping.flatten().map(|mapping| mapping.inode);
    if inode.is_none() {
        // SAFETY: it was mapped just now, and is known to no one else.
        unsafe { sys::unmap(placed) };
    }
    inode
}

fn remove_placeholders(addresses: &[Address]) {
    for mapping in (!addresses.is_empty()).then(mappings::of_files).into_iter().flatten() {
        if addresses.iter().any(|it| it.inode == mapping.inode && it.span.contains(mapping.span)) {
            // SAFETY: it is still our placeholder, which holds nothing.
            unsafe { sys::unmap(mapping.span) };
        }
    }
}

impl Recorder {
    pub(super) fn keep_address(&mut self, holder: Id, site: Site, span: Span) -> Remedy {
        let (span, kept) = (span.outer_pages(PAGE), &mut self.guard.kept);
        if kept.addresses.iter().any(|it| it.span.contains(span)) {
            return Remedy::KeptAddress;
        }
        if !kept.has_room_for(span) {
            return Remedy::OverBound;
        }
        let is_heaps = Span::new(sys::heap_end(), HEAP_ROOM).overlaps(span);
        let Some(inode) = (!is_heaps).then(|| place_holder(span)).flatten() else {
            return Remedy::Unreachable;
        };
        kept.addresses.push(Address { holder, site, span, inode });
        Remedy::KeptAddress
    }

    pub(super) fn let_go_of_unneeded_addresses(&mut self) {
        let is_unneeded = |address: &mut Address| !self.holders.table.touches(address.span);
        remove_placeholders(
            &self.guard.kept.addresses.extract_if(.., is_unneeded).collect::<Vec<_>>(),
        );
    }

    /// The program is about to map something at `span` and nowhere else, and must find it vacant.
    pub fn give_back_addresses(&mut self, span: Span) {
        let wanted = self.guard.kept.addresses.extract_if(.., |it| it.span.overlaps(span));
        let wanted: Vec<Address> = wanted.collect();
        remove_placeholders(&wanted);
        for Address { holder, site, .. } in wanted {
            if self.holders.table.get(holder).is_some() {
                self.repaired(holder, site, Remedy::GivenBack, Delivery::default(), 0);
            }
        }
    }

    /// The network registrations in a GPU driver's block that telling the caches would not end.
    fn deaf_holders(&self, block: Span, delivery: Delivery) -> Vec<Id> {
        let mut holders = self.holders.table.ids(block);
        holders.retain(|&id| {
            let holder = &self.holders.table[id];
            holder.registration.pinner == Pinner::Network
                && !holder.decay.has_begun()
                && !self.is_reached(id, delivery)
        });
        holders
    }

    /// Returns whether the free of the block is to be put off. The driver owns the address, so
    /// nothing else keeps it from coming back.
    pub fn keep_block(&mut self, name: &'static str, block: Span, delivery: Delivery) -> bool {
        let holders = self.deaf_holders(block, delivery);
        if holders.is_empty() {
            return false;
        }
        let (site, has_room) = (self.log.here(name), self.guard.kept.has_room_for(block));
        let context = self.context_of(block);
        self.guard.kept.blocks.extend(has_room.then_some((block, context)));
        let remedy = if has_room { Remedy::KeptPages } else { Remedy::OverBound };
        holders.into_iter().for_each(|id| self.repaired(id, site, remedy, Delivery::default(), 0));
        has_room
    }

    /// The kept blocks that may be freed now, and the one at `again`, which the program frees twice.
    pub fn take_unneeded_blocks(&mut self, again: u64) -> Vec<Span> {
        let is_unneeded = |(block, _): &mut (Span, u64)| {
            block.start == again || !self.holders.table.touches(*block)
        };
        self.guard.kept.blocks.extract_if(.., is_unneeded).map(|(block, _)| block).collect()
    }

    /// The blocks went with their context.
    pub(in crate::recorder) fn forget_kept_blocks(&mut self, context: u64) {
        self.guard.kept.blocks.retain(|&(_, owner)| owner != context);
    }
}

//! The model of stale memory: all holders, and which of them a use meets.
//!
//! It writes nothing, so that it serves a running process and a stored trace alike.

use pinwatch_trace::{Bytes, Hooks, Pinner, Release, Span, UNFOLLOWED_BYTES};
use rustc_hash::{FxHashMap, FxHashSet};

use super::holder::{Holder, Kind, Owner, Registered};
use crate::log::{Id, Ids, Kept, Table, hash};

#[derive(Default)]
pub struct Holders {
    table: Table<Box<Holder>>,
    by_handle: FxHashMap<(Pinner, u64), Id>,
    /// The network registrations that have lost pages.
    stale_keys: FxHashSet<Id>,
    /// The holders that have lost pages, or could lose them unseen. Most have not and cannot.
    doubtful: Table<()>,
}

/// The bytes that a call is about to use, and how.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub bytes: Bytes<'a>,
    pub pinner: Pinner,
    /// The size of its largest message, if a cache may register the buffer for it.
    pub in_place: Option<u64>,
    /// See [`Registered::serves`].
    pub by: Option<Owner>,
}

/// What a use meets.
#[derive(Default)]
pub struct Meeting {
    /// The holders that have lost bytes of the use, oldest first.
    pub stale: Vec<Id>,
    pub has_stale_registration: bool,
    /// Changes when a stale holder does.
    pub digest: u64,
    /// Whether a holder under it has been without the witness that it needs.
    pub(super) has_lapsed: bool,
}

/// Messages of one class are on the same side of every stack's copy threshold.
pub fn size_class(bytes: u64) -> u64 {
    bytes.div_ceil(4096).min(65) + u64::from(bytes > UNFOLLOWED_BYTES)
}

impl Holders {
    #[inline]
    pub fn get(&self, id: Id) -> Option<&Holder> {
        self.table.get(id).map(|holder| &**holder)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Holder> {
        self.table.get_mut(id).map(|holder| &mut **holder)
    }

    #[inline]
    pub fn over(&self, span: Span) -> impl Iterator<Item = (Id, &Holder)> {
        self.table.over(span).map(|(id, holder)| (id, &**holder))
    }

    /// Oldest first.
    pub fn ids(&self, span: Span, is_wanted: impl Fn(&Holder) -> bool) -> Ids {
        self.table.ids(span, |_, holder| is_wanted(holder))
    }

    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub fn buffer_count(&self) -> usize {
        self.table.len() - self.by_handle.len()
    }

    pub fn touches(&self, span: Span) -> bool {
        self.table.has_any_over(span)
    }

    pub fn is_registered(&self, span: Span) -> bool {
        self.over(span).any(|(_, holder)| holder.registration().is_some())
    }

    /// Oldest first.
    pub fn all(&self) -> Ids {
        self.ids(Span { start: 0, end: u64::MAX }, |_| true)
    }

    pub fn registrations(&self) -> impl Iterator<Item = (Id, &Registered)> {
        self.by_handle.values().filter_map(|&id| Some((id, self.table[id].registration()?)))
    }

    pub fn with_handle(&self, pinner: Pinner, handle: u64) -> Option<Id> {
        self.by_handle.get(&(pinner, handle)).copied()
    }

    pub fn register(&mut self, record: Kept, registered: Registered, block: Option<Kept>) {
        let (id, event) = (record.seq, registered.event);
        // One that follows the page tables cannot go stale, and may cover the whole address space.
        let held = if event.on_demand { Span::default() } else { record.span };
        if event.pinner == Pinner::Network {
            for buffer in self.ids(held, |it| it.registration().is_none()) {
                self.table[buffer].note_registered(&record);
            }
        }
        self.by_handle.insert((event.pinner, registered.handle), id);
        let holder = Holder::new(record, Kind::Registration(registered), block);
        self.table.insert(id, held, Box::new(holder));
    }

    /// Begins to follow a buffer that has no home. The intact ones inside it need no following then.
    pub fn add_buffer(
        &mut self,
        record: Kept,
        largest_message: u64,
        block: Option<Kept>,
        page: u64,
    ) {
        let span = record.span;
        let is_redundant =
            |it: &Holder| !it.has_lost_pages() && is_covered(it, span, largest_message, page);
        self.ids(span, is_redundant).into_iter().for_each(|id| drop(self.remove(id)));
        let was_registered =
            self.over(span).any(|(_, it)| it.is_registration_with(Pinner::Network));
        let kind = Kind::Buffer { largest_message, was_registered };
        self.table.insert(record.seq, span, Box::new(Holder::new(record, kind, block)));
    }

    /// Forgets a buffer that has lost pages, if a message of that size over `span` has been judged
    /// against it, and no later one could get a worse verdict.
    pub fn supersede(&mut self, id: Id, span: Span, message: u64, page: u64) {
        if self
            .get(id)
            .is_some_and(|it| is_covered(it, span, message, page) && !self.is_evidence(it))
        {
            self.remove(id);
        }
    }

    /// Whether a buffer's witness may be all that can show where a stale transfer's bytes went.
    pub fn is_evidence(&self, holder: &Holder) -> bool {
        let is_stale =
            |it: &Holder| it.is_registration_with(holder.pinner()) && it.has_lost(holder.span());
        holder.has_lost_pages() && self.over(holder.span()).any(|(_, it)| is_stale(it))
    }

    pub fn remove(&mut self, id: Id) -> Option<Box<Holder>> {
        let (_, holder) = self.table.remove(id)?;
        self.doubtful.remove(id);
        if let Some(&Registered { event, handle, .. }) = holder.registration() {
            self.by_handle.remove(&(event.pinner, handle));
            self.stale_keys.remove(&id);
        }
        Some(holder)
    }

    /// The holders for which a release of `span` is news, oldest first.
    pub fn changed_by(&self, span: Span, release: &Release) -> Ids {
        self.ids(span, |holder| holder.is_changed_by(span, release))
    }

    pub fn note_release(&mut self, id: Id, record: &Kept, release: &Release) {
        let holder = &mut self.table[id];
        holder.note_release(record, release);
        if holder.is_registration_with(Pinner::Network) {
            self.stale_keys.insert(id);
        }
        self.doubt(id);
    }

    /// From now on, each use of the holder's memory must [`Self::meet`] it.
    pub fn doubt(&mut self, id: Id) {
        if self.doubtful.get(id).is_none() {
            self.doubtful.insert(id, self.table[id].span(), ());
        }
    }

    #[inline(always)]
    pub fn has_doubts(&self, span: Span) -> bool {
        self.doubtful.has_any_over(span)
    }

    /// A buffer that holds all of a message, with the pages that it has now; or zero.
    #[inline(always)]
    pub fn home_of(&self, span: Span, message: u64, page: u64) -> Id {
        // The table has the span at hand, where the holder's own would take another load.
        let is_home =
            |held: Span, it: &Holder| held.outer_pages(page).contains(span) && serves(it, message);
        self.table.find(span, |held, it| is_home(held, it)).map_or(0, |(id, _)| id)
    }

    /// See [`Holder::note_return`].
    pub fn note_return(&mut self, id: Id, span: Span, since: u64) {
        self.table[id].note_return(span, since);
        if !self.table[id].has_lost_pages() {
            self.stale_keys.remove(&id);
        }
    }

    pub fn unheard_by(&self, hooks: Hooks, span: Span) -> Ids {
        self.ids(span, |holder| !holder.was_heard_by(hooks))
    }

    pub fn has_stale_keys(&self) -> bool {
        !self.stale_keys.is_empty()
    }

    /// The registration with this key on this adapter, if it has lost bytes of `span`.
    pub fn with_stale_key(&self, adapter: u64, key: u32, span: Span) -> Option<Id> {
        let has_key = |it: &Registered| {
            (it.event.pinner, it.adapter, it.event.local_key) == (Pinner::Network, adapter, key)
        };
        let is_meant = |it: &Holder| it.registration().is_some_and(has_key) && it.has_lost(span);
        self.over(span).filter(|(_, it)| is_meant(it)).map(|(id, _)| id).max()
    }

    pub fn meet(&self, usage: &Use) -> Meeting {
        let (span, mut meeting) = (usage.bytes.span, Meeting::default());
        for (id, holder) in self.over(span).filter(|(_, it)| it.pinner() == usage.pinner) {
            meeting.has_lapsed |= holder.is_lapsed();
            let registration = holder.registration();
            if registration.map_or(usage.in_place.is_some(), |it| it.serves(usage.by))
                && !holder.releases_under(usage.bytes).is_empty()
            {
                meeting.stale.push(id);
                meeting.has_stale_registration |= registration.is_some();
                meeting.digest = meeting.digest.wrapping_add(hash((id, holder.version)));
            }
        }
        meeting.stale.sort_unstable();
        meeting
    }
}

impl std::ops::Index<Id> for Holders {
    type Output = Holder;

    #[inline]
    fn index(&self, id: Id) -> &Holder {
        &self.table[id]
    }
}

impl std::ops::IndexMut<Id> for Holders {
    fn index_mut(&mut self, id: Id) -> &mut Holder {
        &mut self.table[id]
    }
}

/// Whether every cache that would register a buffer for such a message has registered `holder`, and
/// has heard of nothing that would end that.
#[inline]
fn serves(holder: &Holder, message: u64) -> bool {
    matches!(holder.kind, Kind::Buffer { largest_message, .. } if size_class(largest_message) >= size_class(message))
        && !holder.has_lost_pages()
}

/// The reverse of [`Holders::home_of`].
fn is_covered(holder: &Holder, span: Span, message: u64, page: u64) -> bool {
    matches!(holder.kind, Kind::Buffer { largest_message, .. } if size_class(largest_message) <= size_class(message))
        && span.outer_pages(page).contains(holder.span())
}

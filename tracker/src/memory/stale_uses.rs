//! The notes that tie a use to the stale holders that it met, and to what happened during it.
//!
//! Like [`Holders`], this writes nothing, and so serves a running process and a stored trace alike.

use pinwatch_trace::{Bytes, Fresh, Note, Pinner, Span, StaleKey};
use rangemap::RangeSet;

use super::holder::Holder;
use super::holders::Holders;
use crate::log::{Id, Ids, Kept, Table, hash};

pub struct Noted {
    /// The use that it is about.
    pub subject: Id,
    pub note: Note,
    /// The records that it refers to, and that their story needs.
    pub evidence: Vec<Kept>,
    /// What of it a verdict can depend on, apart from addresses.
    pub likeness: Option<u64>,
}

/// The transfers that have met a stale network registration, and are still under way.
#[derive(Default)]
pub struct StaleUses(Table<Open>);

struct Open {
    /// Each stale registration, and whether its key has been seen in use.
    registrations: Vec<(Id, bool)>,
    /// By protection domain: what newer registrations cover.
    fresh: Vec<(u64, RangeSet<u64>)>,
}

/// Ties `subject` to a holder, once for each of the `causes`.
fn links<'a>(
    holder: &'a Holder,
    subject: &'a Kept,
    block: Option<&'a Kept>,
    causes: impl IntoIterator<Item = Option<&'a Kept>>,
) -> impl Iterator<Item = Noted> {
    causes.into_iter().map(move |cause| Noted {
        subject: subject.seq,
        note: Note::Link(holder.link(Some(subject), block, cause)),
        evidence: holder.evidence_of(cause).chain(cause).chain([&holder.record]).cloned().collect(),
        likeness: Some(holder.likeness(cause)),
    })
}

impl StaleUses {
    /// A transfer of `bytes` meets the `stale` holders.
    pub fn begin(
        &mut self,
        holders: &Holders,
        (subject, block): (&Kept, Option<&Kept>),
        bytes: Bytes,
        stale: &[Id],
        page: u64,
    ) -> Vec<Noted> {
        let (mut notes, mut buffers) = (Vec::new(), Vec::new());
        for holder in stale.iter().rev().map(|&id| &holders[id]) {
            let causes = holder.releases_under(bytes);
            // A buffer that outgrows a registration gets a new one, and a driver goes by its first byte.
            let fits = (
                holder.span().outer_pages(page).contains(bytes.span),
                holder.span().start <= bytes.span.start,
            );
            let likeness = hash((holder.likeness(causes.first().copied()), fits));
            // Of earlier buffers that are alike, the latest stands for all.
            if holder.registration().is_some() || !buffers.contains(&likeness) {
                buffers.push(likeness);
                let links = links(holder, subject, block, causes.into_iter().map(Some));
                notes.extend(links.map(|link| Noted { likeness: Some(likeness), ..link }));
            }
        }
        let registrations =
            stale.iter().filter(|&&id| holders[id].is_registration_with(Pinner::Network));
        let registrations: Vec<_> = registrations.map(|&id| (id, false)).collect();
        if !registrations.is_empty() {
            let mut open = Open { registrations, fresh: Vec::new() };
            let is_fresh = |it: &Holder| !it.has_lost(bytes.span);
            for id in holders.ids(bytes.span, is_fresh) {
                notes.extend(open.note_fresh(subject.seq, bytes.span, &holders[id]));
            }
            self.0.insert(subject.seq, bytes.span, open);
        }
        notes
    }

    /// Returns the notes for the transfers that a new registration covers more of.
    pub fn registered(&mut self, holder: &Holder) -> Vec<Noted> {
        let (span, subjects) = (holder.span(), self.0.ids(holder.span(), |_, _| true));
        subjects.into_iter().filter_map(|id| self.0[id].note_fresh(id, span, holder)).collect()
    }

    /// The transfers over `span` that have met `registration`, and whose key was not seen before.
    /// `None` if there is no such transfer, seen or not.
    pub fn key_used(&mut self, registration: Id, span: Span) -> Option<Ids> {
        let has_met = |open: &Open| open.registrations.iter().any(|&(id, _)| id == registration);
        let mut subjects =
            Some(self.0.ids(span, |_, open| has_met(open))).filter(|it| !it.is_empty())?;
        subjects.retain(|&mut id| {
            let mut keys = self.0[id].registrations.iter_mut();
            keys.any(|(id, is_used)| *id == registration && !std::mem::replace(is_used, true))
        });
        Some(subjects)
    }

    /// Whether the transfer has been seen to use the key of a stale registration.
    pub fn has_used_key(&self, subject: Id) -> bool {
        self.0.get(subject).is_some_and(|it| it.registrations.iter().any(|&(_, is_used)| is_used))
    }

    /// Returns whether newer registrations with one domain came to cover `pages`.
    pub fn end(&mut self, subject: Id, pages: Span) -> bool {
        let covers = |(_, fresh): &(u64, RangeSet<u64>)| {
            pages.is_empty() || fresh.gaps(&pages.range()).next().is_none()
        };
        self.0.remove(subject).is_some_and(|(_, open)| open.fresh.iter().any(covers))
    }
}

impl Open {
    fn note_fresh(&mut self, subject: Id, span: Span, holder: &Holder) -> Option<Noted> {
        let event =
            holder.registration().map(|it| it.event).filter(|it| it.pinner == Pinner::Network)?;
        let part = Some(holder.span().intersection(span)).filter(|part| !part.is_empty())?.range();
        let known = self.fresh.iter().position(|&(domain, _)| domain == { event.domain });
        let at = known.unwrap_or_else(|| {
            self.fresh.push((event.domain, RangeSet::new()));
            self.fresh.len() - 1
        });
        self.fresh[at].1.gaps(&part).next()?;
        self.fresh[at].1.insert(part);
        let note =
            Note::Fresh(Fresh { subject: subject.into(), registration: holder.record.seq.into() });
        Some(Noted { subject, note, evidence: vec![holder.record.clone()], likeness: None })
    }
}

impl Noted {
    pub fn stale_key(subject: Id, work_request: &Kept, registration: Id) -> Self {
        let key = StaleKey {
            subject: subject.into(),
            work_request: work_request.seq.into(),
            registration: registration.into(),
        };
        let likeness = Some(hash("stale key"));
        Self { subject, note: Note::StaleKey(key), evidence: vec![work_request.clone()], likeness }
    }

    /// For a work request with a stale key that no transfer explains: the buffer is a library's
    /// own, or the message is tiny.
    pub fn of_lone_request(holder: &Holder, request: &Kept, block: Option<&Kept>) -> Vec<Self> {
        let key = Self::stale_key(request.seq, request, holder.record.seq);
        Self::of_use(holder, request, block).chain([key]).collect()
    }

    /// For a use of all of the span of `subject`, through one holder.
    pub fn of_use<'a>(
        holder: &'a Holder,
        subject: &'a Kept,
        block: Option<&'a Kept>,
    ) -> impl Iterator<Item = Self> {
        let causes = holder.releases_under(Bytes { span: subject.span, runs: None });
        links(holder, subject, block, causes.into_iter().map(Some))
    }

    /// For a registration that a GPU driver refused: the older ones in its way that have outlived
    /// their memory. If there are none, a library is only probing.
    pub fn of_refusal(holders: &Holders, refusal: &Kept, block: Option<&Kept>) -> Vec<Self> {
        let in_the_way = holders.ids(refusal.span, Holder::is_left_behind);
        let explain = |id: Id| {
            let holder = &holders[id];
            let release =
                holder.releases_under(Bytes { span: refusal.span, runs: None }).first().copied();
            links(holder, refusal, block, [release.or(holder.free.as_ref())])
        };
        in_the_way.into_iter().flat_map(explain).collect()
    }

    pub fn of_repair(holder: &Holder, repair: &Kept) -> Vec<Self> {
        let causes = holder.causes().into_iter().map(Some).collect::<Vec<_>>();
        links(holder, repair, None, if causes.is_empty() { vec![None] } else { causes }).collect()
    }
}

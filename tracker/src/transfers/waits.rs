//! Keeps the trace up to date on the blocking call that each thread is in, and on whom that waits for.
//! The same few records are rewritten for every call, so they take no room as a job runs on.

use pinwatch_trace::{Affects, Awaited, Communicator, CurrentCall, Note, Part, Site, Span};

use crate::host::{Call, Cap, Gap, Host};
use crate::log::{BoundedMap, Kept, Log};

const CALLS: Cap = Cap::lossy(
    256,
    &Gap {
        name: "current-calls",
        affects: Affects::Detail,
        text: "too many threads were inside MPI at once to record which call each one was in",
    },
)
.with_ring_share(64);
static CROWDED_OUT: Gap = Gap {
    name: "waiting-stacks",
    affects: Affects::Detail,
    text: "the trace was too full for the stacks of waiting calls, so the report of a hang may lack \
           their lines",
};
/// Of all calls together. Lossless, since a call still says how many operations it waits for.
const OPERATIONS: Cap = Cap::lossless(1024, "awaited-operations").with_ring_share(32);
const OPERATIONS_OF_A_CALL: Cap = Cap::lossless(64, "operations-of-a-call");
/// Lossless, since the report says so where it meets a communicator that it does not know.
const COMMUNICATORS: Cap = Cap::lossless(4096, "communicators").with_ring_share(32);

/// Whom an operation is for. A negative rank or tag stands for any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Envelope {
    pub part: Part,
    pub peer: i32,
    pub tag: i32,
    /// See [`Awaited::COMMUNICATOR`]. Zero if it is not known.
    pub communicator: u64,
}

impl Default for Envelope {
    fn default() -> Self {
        Self::NONE
    }
}

impl Envelope {
    pub const NONE: Self = Self { part: Part::Other, peer: -1, tag: -1, communicator: 0 };
}

/// A call that is under way.
#[derive(Clone, Copy)]
pub struct Entered(u32);

struct Place {
    call: Kept,
    /// The thread, the rough time and the number of operations, as its record has them.
    stated: (u32, u64, usize),
    /// Each with what it says now, which a loop leaves as it is.
    operations: Vec<(Kept, Option<(Site, Envelope)>)>,
}

pub struct Waits {
    places: Vec<Place>,
    idle: Vec<Entered>,
    operations: usize,
    /// By handle.
    communicators: BoundedMap<u64, Kept>,
}

impl Default for Waits {
    fn default() -> Self {
        let communicators = BoundedMap::new(COMMUNICATORS);
        Self { places: Vec::new(), idle: Vec::new(), operations: 0, communicators }
    }
}

impl Place {
    /// Rewrites the record of one operation. `records` counts those of all places.
    #[inline(never)]
    fn state(
        &mut self,
        log: &mut Log<impl Host>,
        records: &mut usize,
        position: usize,
        (site, envelope): (Site, Envelope),
    ) {
        if position == self.operations.len()
            && log.has_room(&OPERATIONS_OF_A_CALL, position)
            && log.has_room(&OPERATIONS, *records)
        {
            let awaited = Awaited { call: self.call.seq.into(), position: position as u32 };
            self.operations.push((write_place(log, Note::Awaited(awaited)), None));
            *records += 1;
        }
        let Some((record, stated)) = self.operations.get_mut(position) else { return };
        let Envelope { part, peer, tag, communicator } = envelope;
        // In a loop that waits for any one, the others move up, and most have these in common.
        let is_alike = |(old_site, old): (Site, Envelope)| {
            (old_site, old.part, old.communicator) == (site, part, communicator)
        };
        if !stated.replace((site, envelope)).is_some_and(is_alike) {
            let site = stored(log, site);
            log.set(record, Awaited::SITE, Some(site));
            log.set(record, Awaited::PART, part);
            log.set(record, Awaited::COMMUNICATOR, Some(communicator));
        }
        log.set(record, Awaited::PEER, peer.try_into().ok());
        log.set(record, Awaited::TAG, tag.try_into().ok());
    }
}

impl Waits {
    /// Each of the `operations` comes with the site that began it.
    #[inline(always)]
    pub fn enter(
        &mut self,
        log: &mut Log<impl Host>,
        site: Site,
        operations: impl Iterator<Item = (Site, Envelope)>,
    ) -> Option<Entered> {
        let entered = self.idle.pop().or_else(|| self.add_place(log))?;
        let (place, mut count) = (&mut self.places[entered.0 as usize], 0);
        for (site, envelope) in operations {
            let is_stated = match place.operations.get(count) {
                Some((_, stated)) => *stated == Some((site, envelope)),
                // There was no room for the one before either.
                None => count > place.operations.len(),
            };
            if !is_stated {
                place.state(log, &mut self.operations, count, (site, envelope));
            }
            count += 1;
        }
        let (site, now) = (stored(log, site), log.host.roughly_now());
        let stated @ (thread, ..) = (log.host.thread(), now, count);
        if std::mem::replace(&mut place.stated, stated) != stated {
            log.set(&place.call, CurrentCall::OPERATIONS, count as u64);
            log.set(&place.call, CurrentCall::THREAD, thread.into());
            log.set(&place.call, CurrentCall::SINCE, log.elapsed_at(now));
        }
        // The site goes last, since it vouches for the rest.
        log.set(&place.call, CurrentCall::SITE, Some(site));
        Some(entered)
    }

    #[inline(always)]
    pub fn leave(&mut self, log: &Log<impl Host>, entered: Entered) {
        // A child that was forked inside the call has a tracker of its own.
        if let Some(place) = self.places.get(entered.0 as usize)
            && log.get(&place.call, CurrentCall::SITE).is_some()
        {
            log.set(&place.call, CurrentCall::SITE, None);
            self.idle.push(entered);
        }
    }

    #[cold]
    fn add_place(&mut self, log: &mut Log<impl Host>) -> Option<Entered> {
        log.has_room(&CALLS, self.places.len()).then(|| {
            let call = write_place(log, Note::CurrentCall(CurrentCall {}));
            self.places.push(Place { call, stated: (0, 0, usize::MAX), operations: Vec::new() });
            Entered(self.places.len() as u32 - 1)
        })
    }

    pub fn communicator_made(
        &mut self,
        log: &mut Log<impl Host>,
        call: &Call,
        handle: u64,
        made: Communicator,
    ) {
        self.communicators.remove(&handle);
        if self.communicators.has_room(log) {
            let (site, now) = (log.site(call), log.now());
            let record = log.write_at(now, site, Span::default(), Note::Communicator(made));
            self.communicators.insert(log, handle, record);
        }
    }

    pub fn communicator_freed(&mut self, handle: u64) {
        self.communicators.remove(&handle);
    }

    /// The sequence number of its record.
    #[inline]
    pub fn communicator(&self, handle: u64) -> Option<u64> {
        self.communicators.get(&handle).map(|record| record.seq)
    }
}

fn write_place(log: &mut Log<impl Host>, note: Note) -> Kept {
    log.write(Site::default(), Span::default(), note)
}

/// Stacks stay in the trace for good, and the stack of a wait must not crowd out evidence.
#[inline(always)]
fn stored(log: &mut Log<impl Host>, site: Site) -> Site {
    if log.is_crowded() {
        log.report(&CROWDED_OUT);
        return Site { stack: 0, ..site };
    }
    log.define_stack(site);
    site
}

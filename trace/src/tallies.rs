//! What the five tallies mean in each kind of record, declared once for writer and reader.
//!
//! ```
//! use pinwatch_trace::{Allocation, Event, MemoryKind, Record, Span};
//!
//! let event = Event::Allocation(Allocation { kind: MemoryKind::Heap });
//! let mut record = Record::new(1, event, Span::new(0x1000, 64));
//! assert_eq!(record.get(Allocation::ENDED), None);
//! record.set(Allocation::ENDED, Some(9));
//! assert_eq!(record.tallies.last, 9);
//! ```

use zerocopy::TryFromBytes;

use crate::Tally::{self, Finished, Last, Received, Started, Weight};
use crate::{
    Account, Allocation, Awaited, BareRequest, CurrentCall, Export, Growth, Holdings, Import,
    ImportUse, Interference, Level, Part, Record, Registration, Site, Stray, Tallies, Traffic,
    Transfer, Waits, WindowAccess, WindowLoss, WorkRequest,
};

/// One tally of one kind of record, with the type of its value.
pub struct Field<T> {
    pub(crate) tally: Tally,
    pub(crate) decode: fn(u64) -> T,
    pub(crate) encode: fn(T) -> u64,
}

impl<T> Clone for Field<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Field<T> {}

/// Microseconds since the trace began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Elapsed(pub u64);

impl Elapsed {
    /// Rounded up, so that it is never zero and never early. Both times are since the Unix epoch.
    pub fn between(started: u64, now: u64) -> Self {
        Self(now.saturating_sub(started).div_ceil(1000).max(1))
    }

    /// In nanoseconds since the Unix epoch.
    pub fn after(self, started: u64) -> u64 {
        started.saturating_add(self.0.saturating_mul(1000))
    }
}

const fn number(tally: Tally) -> Field<u64> {
    Field { tally, decode: |word| word, encode: |value| value }
}

const fn flag(tally: Tally) -> Field<bool> {
    Field { tally, decode: |word| word != 0, encode: u64::from }
}

/// A sequence number, which is never zero.
const fn seq(tally: Tally) -> Field<Option<u64>> {
    Field { tally, decode: |word| (word != 0).then_some(word), encode: Option::unwrap_or_default }
}

/// A number that may be zero, and so is stored plus one.
const fn optional(tally: Tally) -> Field<Option<u64>> {
    Field {
        tally,
        decode: |word| word.checked_sub(1),
        encode: |value| value.map_or(0, |value| value.saturating_add(1)),
    }
}

const fn time(tally: Tally) -> Field<Option<Elapsed>> {
    Field {
        tally,
        decode: |word| (word != 0).then_some(Elapsed(word)),
        encode: |time| time.map_or(0, |time| time.0),
    }
}

/// A site whose call is known.
const fn site(tally: Tally) -> Field<Option<Site>> {
    Field {
        tally,
        decode: |word| {
            (word != 0).then_some(Site { call: word as u16, stack: (word >> 16) as u32 })
        },
        encode: |site| site.map_or(0, |it| u64::from(it.call) | u64::from(it.stack) << 16),
    }
}

/// A rank or a tag. `None` stands for any.
const fn wildcard(tally: Tally) -> Field<Option<u32>> {
    Field {
        tally,
        decode: |word| word.checked_sub(1).map(|value| value as u32),
        encode: |value| value.map_or(0, |value| u64::from(value) + 1),
    }
}

/// How often the very same thing happened, in any record whose repeats are counted.
pub const REPEATS: Field<u64> = number(Started);
/// How many like hazards a hazard's record stands for. Zero if another record stands for it.
pub const WEIGHT: Field<u64> = number(Weight);

impl Allocation {
    pub const ENDED: Field<Option<u64>> = seq(Last);
}

impl Registration {
    pub const ENDED: Field<Option<u64>> = seq(Last);
}

impl Transfer {
    pub const STARTED: Field<u64> = REPEATS;
    pub const FINISHED: Field<u64> = number(Finished);
    /// The latest start or end.
    pub const LATEST: Field<Option<u64>> = seq(Last);
    /// The most bytes that a receive really got. In version 1, a [`crate::Hold::Kernel`] has it if
    /// another transfer met its bytes and they changed.
    pub const RECEIVED: Field<Option<u64>> = optional(Received);
}

impl BareRequest {
    pub const STARTED: Field<u64> = Transfer::STARTED;
    pub const FINISHED: Field<u64> = Transfer::FINISHED;
}

impl CurrentCall {
    /// `None` between calls.
    pub const SITE: Field<Option<Site>> = site(Last);
    pub const THREAD: Field<u64> = number(Finished);
    pub const SINCE: Field<Option<Elapsed>> = time(Received);
    /// How many operations it waits for. An [`Awaited`] at a later position is out of date.
    pub const OPERATIONS: Field<u64> = number(Started);
}

impl Awaited {
    /// The call that began it.
    pub const SITE: Field<Option<Site>> = site(Last);
    pub const PART: Field<Part> = Field {
        tally: Weight,
        decode: |word| Part::try_read_from_bytes(&[word as u8]).unwrap_or(Part::Other),
        encode: |part| part as u64,
    };
    /// A rank within the communicator.
    pub const PEER: Field<Option<u32>> = wildcard(Started);
    pub const TAG: Field<Option<u32>> = wildcard(Finished);
    /// A [`crate::Communicator`], or [`Self::WORLD`]. `None` if it is not known.
    pub const COMMUNICATOR: Field<Option<u64>> = seq(Received);
    /// No communicator has this sequence number, since a trace begins with its facts.
    pub const WORLD: u64 = 1;
}

impl WindowAccess {
    pub const LATEST: Field<Option<Elapsed>> = time(Last);
    /// The number of the latest fence that completed one of them, counted from one.
    pub const FENCE: Field<u64> = number(Finished);
    /// Of their displacements.
    pub const LOWEST: Field<u64> = number(Received);
    pub const HIGHEST: Field<u64> = number(Weight);
}

impl WindowLoss {
    /// How many of the window's fences came before.
    pub const FENCES: Field<u64> = number(Finished);
    /// When the window was freed, or the memory detached.
    pub const WITHDRAWN: Field<Option<Elapsed>> = time(Last);
}

impl WorkRequest {
    pub const LATEST: Field<Option<Elapsed>> = time(Last);
}

impl Interference {
    /// The allocation that the buffer in flight lies in.
    pub const BLOCK: Field<Option<u64>> = seq(Last);
}

impl Traffic {
    pub const MESSAGES: Field<u64> = number(Started);
    pub const READABLE: Field<u64> = number(Finished);
    /// The sum of the messages' checksums.
    pub const SUM: Field<u64> = number(Received);
}

impl Stray {
    /// What a GPU call returned, once it has.
    pub const ERROR: Field<Option<u64>> = optional(Received);
    /// For [`crate::Straying::OtherKind`]: whether the driver was asked what the address is.
    pub const WAS_ASKED: Field<bool> = flag(Received);
}

impl Holdings {
    pub const MADE: Field<u64> = number(Started);
    pub const ENDED: Field<u64> = number(Finished);
    pub const BYTES_ALIVE: Field<u64> = number(Received);
    /// How often more were alive than ever, with a wait for the GPU since the time before.
    pub const PEAKS: Field<u64> = number(Weight);
    pub const LATEST_PEAK: Field<Option<u64>> = seq(Last);
}

impl Waits {
    pub const LATEST: Field<Option<u64>> = seq(Last);
}

impl Export {
    /// The free of the block.
    pub const FREE: Field<Option<u64>> = seq(Last);
}

impl Import {
    pub const CLOSED: Field<Option<Elapsed>> = time(Last);
}

impl ImportUse {
    pub const LATEST: Field<Option<Elapsed>> = time(Last);
}

/// All in bytes.
impl Account {
    pub const NOW: Field<u64> = number(Received);
    pub const PEAK: Field<u64> = number(Weight);
    /// What it has now, plus what the end of the last GPU context took away.
    pub const AT_EXIT: Field<u64> = number(Last);
    /// Pinned, and never transferred.
    pub const UNTRANSFERRED: Field<u64> = number(Finished);
}

impl Level {
    pub const MOST_BYTES: Field<u64> = number(Weight);
    pub const LATEST_BYTES: Field<u64> = number(Received);
    pub const LATEST: Field<Option<Elapsed>> = time(Last);
}

impl Growth {
    pub const BYTES: Field<u64> = number(Received);
    pub const TIMES: Field<u64> = number(Started);
}

impl Tallies {
    fn word(&mut self, tally: Tally) -> &mut u64 {
        match tally {
            Started => &mut self.started,
            Finished => &mut self.finished,
            Last => &mut self.last,
            Received => &mut self.received,
            Weight => &mut self.weight,
        }
    }
}

impl<E> Record<E> {
    #[inline]
    pub fn get<T>(&self, field: Field<T>) -> T {
        (field.decode)(*{ self.tallies }.word(field.tally))
    }

    #[inline]
    pub fn set<T>(&mut self, field: Field<T>, value: T) {
        *self.tallies.word(field.tally) = (field.encode)(value);
    }

    /// How many times a hazard happened: its own repeats, and the like ones that it stands for.
    pub fn occurrences(&self) -> u64 {
        self.get(WEIGHT) + self.get(REPEATS).saturating_sub(1)
    }

    /// How many of a transfer's repeats were started and have not finished.
    pub fn unfinished(&self) -> u64 {
        self.get(Transfer::STARTED).saturating_sub(self.get(Transfer::FINISHED))
    }
}

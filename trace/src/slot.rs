//! The 128-byte slot, which holds one record or one piece of a catalog entry.
//!
//! ```text
//! word      0          1     2       3              4        5       6..=10   11..=15
//! record  | checksum | seq | time  | code, site   | start  | end    | detail | tallies |
//! piece   | checksum | seq | 0     | PIECE, entry | offset | length | 80 bytes         |
//! ```
//!
//! Tallies change after a record is written, so each checks itself and one store updates it.

use zerocopy::IntoBytes;

use crate::{DETAIL_BYTES, Event, Note, Payload, Site, Span};

pub const SLOT_BYTES: usize = 128;
pub(crate) const SLOT_WORDS: usize = SLOT_BYTES / 8;
pub(crate) const FIRST_TALLY: usize = 11;
pub(crate) const PIECE_BYTES: usize = 80;
const PAYLOAD: usize = 6;
const PIECE: u16 = 0xffff;
const _: () = assert!(PAYLOAD * 8 + DETAIL_BYTES == FIRST_TALLY * 8);
const _: () = assert!(PAYLOAD * 8 + PIECE_BYTES == SLOT_BYTES);

pub(crate) type Words = [u64; SLOT_WORDS];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<E = Event> {
    /// Orders all that one process did.
    pub seq: u64,
    /// Nanoseconds since the Unix epoch, or zero where the clock would cost too much.
    pub time: u64,
    pub thread: u32,
    pub site: Site,
    pub span: Span,
    pub event: E,
    pub tallies: Tallies,
}

/// The part of a record that changes after it is written. [`Record::get`] reads it by meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tallies {
    pub started: u64,
    pub finished: u64,
    /// The sequence number of the latest start or end, or zero.
    pub last: u64,
    /// The most bytes that a receive really got, plus one; zero if not known.
    pub received: u64,
    /// How many like occurrences this one stands for. Zero if another one stands for it.
    pub weight: u64,
}

/// Names one of the [`Tallies`].
#[derive(Clone, Copy, Debug)]
pub enum Tally {
    Started,
    Finished,
    Last,
    Received,
    Weight,
}

impl<E: Payload> Record<E> {
    pub fn new(seq: u64, event: E, span: Span) -> Self {
        let tallies = Tallies { started: 1, finished: 0, last: 0, received: 0, weight: 1 };
        Self { seq, time: 0, thread: 0, site: Site::default(), span, event, tallies }
    }

    #[inline]
    pub(crate) fn encode(&self) -> Words {
        let (code, detail) = self.event.encode();
        let Tallies { started, finished, last, received, weight } = self.tallies;
        let mut words = [0; SLOT_WORDS];
        words[..PAYLOAD].copy_from_slice(&[
            u64::from(self.thread) << 32,
            self.seq,
            self.time,
            pack(code, self.site.call, self.site.stack),
            self.span.start,
            self.span.end,
        ]);
        words[PAYLOAD..].as_mut_bytes()[..detail.len()].copy_from_slice(detail);
        words[FIRST_TALLY..]
            .copy_from_slice(&[started, finished, last, received, weight].map(guard));
        words
    }
}

/// Up to [`PIECE_BYTES`] of a catalog entry. All pieces of an entry share its `seq`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Piece {
    pub seq: u64,
    pub kind: u16,
    pub id: u32,
    pub offset: u64,
    pub entry_length: u64,
    pub bytes: [u8; PIECE_BYTES],
}

impl Piece {
    pub fn encode(&self) -> Words {
        let mut words = [0; SLOT_WORDS];
        let head =
            [0, self.seq, 0, pack(PIECE, self.kind, self.id), self.offset, self.entry_length];
        words[..PAYLOAD].copy_from_slice(&head);
        words[PAYLOAD..].as_mut_bytes().copy_from_slice(&self.bytes);
        words
    }
}

pub(crate) enum Content {
    Record(Record),
    Note(Record<Note>),
    Piece(Piece),
}

/// Not so if the slot is damaged or half written.
#[inline]
pub(crate) fn is_sealed(index: usize, words: &Words) -> bool {
    words[0] as u32 == slot_checksum(index, words)
}

/// `None` if a sealed slot's tallies are damaged, or its event is not known.
#[inline(always)]
pub(crate) fn decode(words: &Words) -> Option<Content> {
    let (code, small, large) = unpack(words[3]);
    if code == PIECE {
        let (seq, offset, entry_length) = (words[1], words[4], words[5]);
        let bytes = words[PAYLOAD..].as_bytes().try_into().ok()?;
        return Some(Content::Piece(Piece {
            seq,
            kind: small,
            id: large,
            offset,
            entry_length,
            bytes,
        }));
    }
    match decode_record(words) {
        Some(record) => Some(Content::Record(record)),
        None => decode_record(words).map(Content::Note),
    }
}

#[inline(always)]
fn decode_record<E: Payload>(words: &Words) -> Option<Record<E>> {
    let ((code, ..), (seq, site, span)) = (unpack(words[3]), heading(|at| words[at]));
    let tally = |which: Tally| unguard(words[FIRST_TALLY + which as usize]);
    Some(Record {
        seq,
        time: words[2],
        thread: (words[0] >> 32) as u32,
        site,
        span,
        event: E::decode(code, words[PAYLOAD..FIRST_TALLY].as_bytes())?,
        tallies: Tallies {
            started: tally(Tally::Started)?,
            finished: tally(Tally::Finished)?,
            last: tally(Tally::Last)?,
            received: tally(Tally::Received)?,
            weight: tally(Tally::Weight)?,
        },
    })
}

/// `word` reads one of a slot's words.
#[inline(always)]
pub(crate) fn heading(word: impl Fn(usize) -> u64) -> (u64, Site, Span) {
    let span = Span { end: word(5), start: word(4) };
    let (_, call, stack) = unpack(word(3));
    (word(1), Site { call, stack }, span)
}

pub(crate) fn seal(index: usize, words: &mut Words) {
    words[0] |= u64::from(slot_checksum(index, words));
}

fn pack(code: u16, small: u16, large: u32) -> u64 {
    u64::from(code) | u64::from(small) << 16 | u64::from(large) << 32
}

fn unpack(word: u64) -> (u16, u16, u32) {
    (word as u16, (word >> 16) as u16, (word >> 32) as u32)
}

/// Includes the slot's position, so that a misplaced block of the file is noticed.
#[inline]
fn slot_checksum(index: usize, words: &Words) -> u32 {
    let seed = words[0] >> 32 << 32 | index as u64;
    // Apart, so that each loop has a known length.
    if words[3] as u16 == PIECE {
        checksum(seed, &words[1..])
    } else {
        checksum(seed, &words[1..FIRST_TALLY])
    }
}

const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Never zero, so zeroed space is not valid.
#[inline(always)]
pub(crate) fn checksum(seed: u64, words: &[u64]) -> u32 {
    // Both halves of the product count, or a flip of one word's top bit could cancel another flip.
    let mix = |state: u64, word: &u64| {
        let product = u128::from(state ^ word) * u128::from(MULTIPLIER);
        product as u64 ^ (product >> 64) as u64
    };
    let state = mix(words.iter().fold(mix(1, &seed), mix), &0);
    ((state ^ state >> 32) as u32).max(1)
}

const GUARDED_MAX: u64 = (1 << 48) - 1;

/// Packs a value of 48 bits, saturating, with 16 bits that check it.
#[inline]
pub(crate) fn guard(value: u64) -> u64 {
    let value = value.min(GUARDED_MAX);
    value | (value.wrapping_mul(MULTIPLIER) ^ 0xa5a5 << 48) & !GUARDED_MAX
}

#[inline]
pub(crate) fn guarded_value(word: u64) -> u64 {
    word & GUARDED_MAX
}

#[inline]
pub(crate) fn unguard(word: u64) -> Option<u64> {
    Some(guarded_value(word)).filter(|&value| guard(value) == word)
}

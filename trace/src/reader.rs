//! Reads a trace file, which may have been cut short or damaged anywhere.

use std::fmt;
use std::io::{self, Read};

use zerocopy::{FromBytes, transmute};

use crate::header::{FIRST_GAUGE, GAUGES, HEADER_WORDS, MAGIC};
use crate::slot::{self, Content, PIECE_BYTES, Piece, Words};
use crate::{
    Catalog, Entry, Gauge, HEADER_BYTES, Identity, Note, Record, SLOT_BYTES, Stop, VERSION, facts,
};

const CHUNK_BYTES: usize = 512 * SLOT_BYTES;

#[derive(Debug, PartialEq, Eq)]
pub enum ReadError {
    /// The process got no further than creating the file.
    Unwritten,
    NotATrace,
    NewerVersion(u64),
    DamagedHeader,
}

impl fmt::Display for ReadError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unwritten => write!(out, "nothing was written to it"),
            Self::NotATrace => write!(out, "it is not a pinwatch trace"),
            Self::NewerVersion(version) => write!(
                out,
                "it has format version {version}, and this pinwatch reads up to version {VERSION}: upgrade pinwatch"
            ),
            Self::DamagedHeader => write!(out, "its header is damaged or cut short"),
        }
    }
}

impl std::error::Error for ReadError {}

/// What one process recorded.
#[derive(Debug)]
pub struct Trace {
    pub identity: Identity,
    pub catalog: Catalog,
    /// In the order in which they happened.
    pub records: Vec<Record>,
    /// In the same order, and numbered together with the records.
    pub notes: Vec<Record<Note>>,
    /// How many slots that should be there are unreadable or cut off.
    pub damaged: u64,
    gauges: [u64; GAUGES],
}

impl Trace {
    pub fn parse(bytes: &[u8]) -> Result<Self, ReadError> {
        Self::read(bytes, |_| true).expect("reading a slice cannot fail")
    }

    /// Streams the file, so that the records which `keep` turns down take no memory.
    pub fn read(
        mut file: impl Read,
        mut keep: impl FnMut(&Record) -> bool,
    ) -> io::Result<Result<Self, ReadError>> {
        let mut buffer = Vec::with_capacity(HEADER_BYTES + CHUNK_BYTES);
        let mut refill = |buffer: &mut Vec<u8>, length: usize| {
            buffer.clear();
            file.by_ref().take(length as u64).read_to_end(buffer)
        };
        refill(&mut buffer, HEADER_BYTES + CHUNK_BYTES)?;
        let mut trace = match Self::from_header(&buffer) {
            Ok(trace) => trace,
            Err(error) => return Ok(Err(error)),
        };
        let (occupied, overwriting) =
            (trace.gauge(Gauge::Occupied), trace.gauge(Gauge::Overwriting));
        let (mut pieces, mut slots, mut start) = (Vec::new(), 0, HEADER_BYTES);
        let mut sealed = Vec::new();
        let ends_mid_slot = loop {
            let chunk = buffer[start..]
                .as_chunks::<SLOT_BYTES>()
                .0
                .iter()
                .map(|bytes| -> Words { transmute!(*bytes) });
            // In a loop of their own, the checksums of several slots are worked out at once.
            sealed.clear();
            sealed.extend(
                (slots as usize..)
                    .zip(chunk.clone())
                    .map(|(index, words)| slot::is_sealed(index, &words)),
            );
            for (words, &is_sealed) in chunk.zip(&sealed) {
                let content = if is_sealed { slot::decode(&words) } else { None };
                slots += 1;
                match content {
                    // Its checksum may be the old record's, over tallies that are partly new.
                    _ if slots == overwriting => {}
                    Some(Content::Record(record)) if keep(&record) => trace.records.push(record),
                    Some(Content::Record(_)) => {}
                    Some(Content::Note(note)) => trace.notes.push(note),
                    Some(Content::Piece(piece)) => pieces.push(piece),
                    None => trace.damaged += u64::from(slots <= occupied),
                }
            }
            if buffer.len() - start < CHUNK_BYTES {
                break !(buffer.len() - start).is_multiple_of(SLOT_BYTES);
            }
            (start, _) = (0, refill(&mut buffer, CHUNK_BYTES)?);
        };
        trace.damaged += occupied.saturating_sub(slots).max(ends_mid_slot.into());
        trace.damaged += u64::from(trace.gauge(Gauge::Stopped) != 0 && trace.stopped().is_none());
        trace.records.sort_by_key(|record| record.seq);
        trace.notes.sort_by_key(|note| note.seq);
        trace.assemble_catalog(pieces);
        Ok(Ok(trace))
    }

    pub fn gauge(&self, gauge: Gauge) -> u64 {
        self.gauges[gauge as usize]
    }

    pub fn stopped(&self) -> Option<Stop> {
        Stop::from_gauge(self.gauge(Gauge::Stopped))
    }

    /// The size of a page in the traced process. Version 1 did not store it.
    pub fn page_size(&self) -> u64 {
        let stored = self.catalog.fact(facts::PAGE_SIZE).and_then(|size| size.parse::<u64>().ok());
        stored.filter(|size| size.is_power_of_two()).unwrap_or(4096)
    }

    fn from_header(bytes: &[u8]) -> Result<Self, ReadError> {
        // The magic number is the last part of the header to be written.
        if bytes.iter().take(8).chain(bytes.iter().skip(HEADER_BYTES)).all(|&byte| byte == 0) {
            return Err(ReadError::Unwritten);
        }
        if !bytes.starts_with(&MAGIC.to_le_bytes()) {
            return Err(ReadError::NotATrace);
        }
        let (words, _) =
            <[u64; HEADER_WORDS]>::read_from_prefix(bytes).map_err(|_| ReadError::DamagedHeader)?;
        if words[1] > VERSION {
            return Err(ReadError::NewerVersion(words[1]));
        }
        let identity = Identity { pid: words[2] as u32, started: words[3] };
        if words[..FIRST_GAUGE] != identity.encode(words[1]) {
            return Err(ReadError::DamagedHeader);
        }
        let gauges: [_; GAUGES] =
            std::array::from_fn(|gauge| slot::unguard(words[FIRST_GAUGE + gauge]));
        Ok(Self {
            identity,
            catalog: Catalog::default(),
            records: Vec::new(),
            notes: Vec::new(),
            damaged: gauges.iter().filter(|gauge| gauge.is_none()).count() as u64,
            gauges: gauges.map(Option::unwrap_or_default),
        })
    }

    /// An entry that lacks pieces is left out: either the damage is counted already, or the
    /// process died while writing it and no record refers to it.
    fn assemble_catalog(&mut self, mut pieces: Vec<Piece>) {
        pieces.sort_by_key(|piece| (piece.seq, piece.offset));
        for parts in pieces.chunk_by(|a, b| a.seq == b.seq) {
            let Piece { kind, id, entry_length, .. } = parts[0];
            if entry_length.div_ceil(PIECE_BYTES as u64) != parts.len() as u64 {
                continue;
            }
            let bytes: Vec<u8> =
                parts.iter().flat_map(|piece| piece.bytes).take(entry_length as usize).collect();
            match Entry::decode(kind, id, &bytes) {
                Some(entry) => self.catalog.add(entry),
                None => self.damaged += 1,
            }
        }
    }
}

//! The pinwatch trace format, shared by the library that records and the program that judges.
//!
//! ```
//! use pinwatch_trace::{Allocation, Event, Identity, MemoryKind, Record, Ring, Span, Trace};
//!
//! let memory = pinwatch_trace::VecMemory::with_slots(16);
//! let mut ring = Ring::create(memory, Identity { pid: 7, started: 0 });
//! let event = Event::Allocation(Allocation { kind: MemoryKind::Pinned });
//! ring.append(&Record::new(1, event, Span::new(0x1000, 4096)));
//!
//! let trace = Trace::parse(&ring.memory().bytes()).unwrap();
//! assert_eq!(trace.records[0].event, event);
//! ```
//!
//! `docs/trace-format.md` describes the file. [`VERSION`] must change whenever a reader of the
//! current version would misread a new file.

mod bytes;
mod catalog;
mod event;
pub mod facts;
mod header;
pub mod job;
pub mod libraries;
mod note;
mod payload;
mod reader;
mod ring;
#[cfg(feature = "serde")]
mod serialize;
mod slot;
mod span;
mod span_index;
pub mod tallies;

pub use bytes::Bytes;
pub use catalog::{Catalog, Entry, Frame, Module, Run, ScriptFrame};
pub use event::*;
pub use header::{Gauge, HEADER_BYTES, Identity, Stop, VERSION};
pub use note::*;
pub use payload::{DETAIL_BYTES, Payload};
pub use reader::{ReadError, Trace};
pub use ring::{Counters, Memory, Ring, Slot, VecMemory};
pub use slot::{Record, SLOT_BYTES, Tallies, Tally};
pub use span::Span;
pub use span_index::SpanIndex;
pub use tallies::Field;

/// The ending of a trace file's name.
pub const EXTENSION: &str = "pwt";
/// Where traces go when the user names no directory.
pub const DEFAULT_DIRECTORY: &str = "pinwatch-trace";
/// No file is larger, whatever `PINWATCH_MAX_MIB` asks for.
pub const MAX_TRACE_BYTES: u64 = 4 << 30;
/// Most stacks copy messages up to this size. Format version 1 did not follow their buffers.
pub const ALWAYS_COPIED_BYTES: u64 = 4096;
/// The buffer of a message up to this size is judged only if it lies under a stale registration.
pub const UNFOLLOWED_BYTES: u64 = 1024;

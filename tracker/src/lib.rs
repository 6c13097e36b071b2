//! Detects the hazards in the lifetime of a process's buffers, and writes their evidence to a trace.
//!
//! Hooks translate a library's calls into the terms of [`Tracker`], and the tracker reaches the
//! process only through a [`Host`]. `docs/architecture.md` follows one event from hook to finding.

#![forbid(unsafe_code)]

mod accounting;
mod checks;
mod host;
mod log;
mod memory;
mod repair;
mod streams;
mod tracker;
mod transfers;
mod upgrade;

pub use accounting::{Space, SpaceEvent};
pub use checks::accesses::{Seen, WatchOrder, WatchPlan, Watching};
pub use checks::{NewWindow, Posted, Readback};
pub use host::*;
pub use log::{Alarm, Hazard, Table, WordMap, hash};
pub use memory::{NewBlock, Owner, Registered};
pub use repair::{Delivery, Notice, Outlived, Placeholder};
pub use streams::{
    Argument, Extent, GraphEvent, Operation, Question, Residence, Side, Step, StreamEvent, Wait,
    Work,
};
pub use tracker::{Begun, Launched, Markers, Plan, Tracker, UNRECORDED_SIGNALS};
pub use transfers::{
    Arrays, Buffer, Buffers, Certainty, Entered, Envelope, Layout, Outcome, RequestEvent, Shape,
    Stream, Ticket, Tickets, Variable,
};
pub use upgrade::add_links;

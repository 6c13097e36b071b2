//! Judges the traces that `libpinwatch.so` records, and starts jobs under that library.
//!
//! [`input`] finds and reads the trace files, [`model`] works out what happened in each, [`rules`]
//! turn that into findings, [`analysis`] joins them into a [`report`], [`gate`] decides which fail a
//! build, and [`output`] formats the result. A folder imports only the folders below it, in the
//! order that `tests/layers.rs` lists.
//!
//! The command line is the stable interface; this crate's items are not.

pub mod analysis;
pub mod commands;
mod doctor;
pub mod gate;
pub mod input;
mod launch;
pub mod libraries;
pub mod memory;
pub mod model;
pub mod output;
pub mod report;
pub mod rules;
pub mod symbols;
mod timeline;

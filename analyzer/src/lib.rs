//! Judges the traces that `libpinwatch.so` records, and starts jobs under that library.
//!
//! The way of a trace: [`runs`] finds its files, [`model`] replays each, [`rules`] put their
//! questions to the replay, [`analysis`] joins the answers into a [`report`], and [`output`]
//! formats that. The command line is the stable interface; this crate's items are not.

pub mod analysis;
pub mod caches;
pub mod commands;
mod coverage;
mod cures;
mod doctor;
pub mod finding;
pub mod gate;
mod guard;
mod jobs;
mod last_moments;
mod launch;
pub mod memory;
mod messages;
pub mod model;
pub mod output;
mod parts;
mod peers;
mod reading;
pub mod report;
pub mod rules;
pub mod runs;
mod setup;
mod sharing;
mod summary;
pub mod symbols;
mod text_file;
pub mod timeline;
mod verdicts;
mod words;
mod workers;

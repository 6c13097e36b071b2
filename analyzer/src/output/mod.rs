//! The formats of a report. They only format: every judgement is in the report already.

pub mod event_fields;
mod json;
mod overview;
mod text;

use std::io::{self, Write};

use crate::report::Report;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn write(out: &mut dyn Write, report: &Report, format: Format, colour: bool) -> io::Result<()> {
    match format {
        Format::Text => text::write(out, report, colour),
        Format::Json => json::write(out, report),
    }
}

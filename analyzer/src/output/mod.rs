//! The formats of a report. They only format: every judgement is in the report already.

pub mod event_fields;
mod html;
mod junit;
pub mod overview;
mod perfetto;
mod pictures;
mod post_mortem;
mod sarif;
mod text;
pub mod wrapping;

use std::io::{self, Write};

use crate::report::{Report, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Sarif,
    Junit,
    Html,
    Perfetto,
}

/// How the text format looks.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub colour: bool,
    /// Print every finding in full, with the whole stack of each step.
    pub stacks: bool,
}

impl Format {
    pub fn needs_timelines(self) -> bool {
        matches!(self, Self::Html | Self::Perfetto)
    }
}

pub fn write(out: &mut dyn Write, report: &Report, format: Format, style: Style) -> io::Result<()> {
    match format {
        Format::Text => text::write(out, report, style),
        Format::Html => html::write(out, report),
        Format::Perfetto => perfetto::write(out, report),
        Format::Json => json::write(out, report),
        Format::Sarif => sarif::write(out, report),
        Format::Junit => junit::write(out, report),
    }
}

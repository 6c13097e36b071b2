//! A report as a trace for Perfetto.

use std::io::{self, Write};

use crate::report::Report;

pub fn write(_out: &mut dyn Write, _report: &Report) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

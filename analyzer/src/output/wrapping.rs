//! Fits text to a terminal's width.

use std::io::{self, Write};

use crate::report::words::printable;

pub const WIDTH: usize = 100;

/// Paths and settings stay whole, so that they can be copied.
pub fn wrapping(width: usize) -> textwrap::Options<'static> {
    textwrap::Options::new(width)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
}

/// `lead` begins the first line, and `indent` spaces each of the others, beyond the text's own.
pub fn paragraph(out: &mut dyn Write, lead: &str, indent: usize, text: &str) -> io::Result<()> {
    let indent = " ".repeat(indent + text.len() - text.trim_start_matches(' ').len());
    let options = wrapping(WIDTH).initial_indent(lead).subsequent_indent(&indent);
    writeln!(out, "{}", textwrap::fill(&printable(text), options))
}

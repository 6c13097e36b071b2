//! A report, or anything else, as JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::words::is_unprintable;

pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string_pretty(value)?)
}

pub fn write_on_one_line(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    write_escaped(out, &serde_json::to_string(value)?)
}

/// JSON allows some characters raw that a terminal acts on. As escapes they read back the same.
fn write_escaped(out: &mut dyn Write, text: &str) -> io::Result<()> {
    let mut written = 0;
    for (start, found) in text.match_indices(|it| it != '\n' && is_unprintable(it)) {
        out.write_all(&text.as_bytes()[written..start])?;
        found.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
        written = start + found.len();
    }
    writeln!(out, "{}", &text[written..])
}

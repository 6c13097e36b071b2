//! Reads a file that people edit.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

use crate::report::words;

const MAX_BYTES: u64 = 16 << 20;

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {}", words::bytes(MAX_BYTES));
    let text = str::from_utf8(&bytes).map_err(|error| {
        anyhow!("line {} is not UTF-8: save the file as that", line_at(&bytes, error.valid_up_to()))
    })?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// A hint to end an error with, if `line` has a character that looks like a space or like nothing.
/// Text that is pasted from a web page or a chat often does.
pub fn invisible_hint(line: &str) -> String {
    let describe = |(column, character): (usize, char)| {
        let name = match character {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                "an invisible character"
            }
            _ if character.is_whitespace() && !character.is_ascii() => "an unusual space",
            _ => return None,
        };
        Some(format!(" (column {column} has {name}, U+{:04X}: retype it)", u32::from(character)))
    };
    (1..).zip(line.chars()).find_map(describe).unwrap_or_default()
}

pub fn line_at(text: &[u8], offset: usize) -> u32 {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() as u32 + 1
}

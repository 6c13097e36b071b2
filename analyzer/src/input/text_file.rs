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

pub fn line_at(text: &[u8], offset: usize) -> u32 {
    text.iter().take(offset).filter(|&&byte| byte == b'\n').count() as u32 + 1
}

//! Opens the files that a trace names. Such a path may lead anywhere.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

const MAX_SOURCE_BYTES: u64 = 8 << 20;
pub const MAX_LINE_BYTES: usize = 1000;

/// Merely opening a device or a FIFO can block or have effects, so the kind is checked first.
pub fn open_regular(path: &Path) -> Option<File> {
    path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() > 0)?;
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

/// The text of a source file that has not changed since `built`.
pub fn source(path: &Path, built: SystemTime) -> Option<String> {
    // A relative path would find whichever file has that name where the analyzer runs.
    let file = open_regular(Some(path).filter(|path| path.is_absolute())?)?;
    let metadata = file.metadata().ok()?;
    if metadata.len() > MAX_SOURCE_BYTES || metadata.modified().ok()? > built {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(metadata.len()).read_to_end(&mut bytes).ok()?;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

pub fn line(text: &str, number: u32) -> Option<String> {
    let line = text.trim_start_matches('\u{feff}').lines().nth(number.checked_sub(1)? as usize)?;
    (line.len() <= MAX_LINE_BYTES).then(|| line.to_owned())
}

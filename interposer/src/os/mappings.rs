//! Reads the list of mappings in `/proc`.

use std::ffi::CStr;

use pinwatch_trace::Span;

use crate::os::sys;

pub struct Mapping {
    pub span: Span,
    /// Where in its file the mapping starts.
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
    /// The heap or the first stack, which grow whoever asks.
    pub is_communal: bool,
    pub resident: u64,
}

/// The mappings of files and shared segments. Empty if `/proc` is not there.
pub fn of_files() -> Vec<Mapping> {
    let mut mappings = Vec::new();
    for_each_line(c"/proc/self/maps", |line| {
        mappings.extend(parse(line).filter(|it| it.device != 0))
    });
    mappings
}

/// All mappings, each with its resident bytes. The kernel walks every page table for this.
pub fn with_residence() -> Vec<Mapping> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for_each_line(c"/proc/self/smaps", |line| {
        match (line.strip_prefix(b"Rss:"), mappings.last_mut()) {
            (Some(size), Some(mapping)) => {
                mapping.resident = numbers(size).next().unwrap_or(0) << 10
            }
            // The other figures' names begin with a capital.
            _ if line.first().is_some_and(u8::is_ascii_uppercase) => {}
            _ => mappings.extend(parse(line)),
        }
    });
    mappings
}

/// The decimal words of a line.
pub fn numbers(line: &[u8]) -> impl Iterator<Item = u64> {
    line.split(u8::is_ascii_whitespace).filter_map(|word| str::from_utf8(word).ok()?.parse().ok())
}

fn for_each_line(path: &CStr, mut visit: impl FnMut(&[u8])) {
    let Ok(fd) = sys::open(path, libc::O_RDONLY) else { return };
    let (mut text, mut chunk) = (Vec::new(), vec![0; 16 << 10]);
    while let Ok(length @ 1..) = sys::read(fd, &mut chunk) {
        text.extend_from_slice(&chunk[..length]);
        let whole_lines = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        text[..whole_lines].split(|&byte| byte == b'\n').for_each(&mut visit);
        text.drain(..whole_lines);
    }
    sys::close(fd);
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let line = String::from_utf8_lossy(line);
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let offset = hex(fields.nth(1)?)?;
    let (major, minor) = fields.next()?.split_once(':')?;
    let device = libc::makedev(hex(major)? as u32, hex(minor)? as u32);
    let inode = fields.next()?.parse().ok()?;
    Some(Mapping {
        span: Span { start: hex(start)?, end: hex(end)? },
        offset,
        device,
        inode,
        is_communal: matches!(fields.next(), Some("[heap]" | "[stack]")),
        resident: 0,
    })
}

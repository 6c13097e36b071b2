//! Reads `/proc/self/maps`, for calls that release pages without naming their address.

use pinwatch_trace::Span;

use crate::sys;

pub struct Mapping {
    pub span: Span,
    /// Where in its file the mapping starts.
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
}

/// The mappings of files and shared segments. Empty if `/proc` is not there.
pub fn of_files() -> Vec<Mapping> {
    let Ok(fd) = sys::open(c"/proc/self/maps", libc::O_RDONLY) else { return Vec::new() };
    let (mut text, mut chunk, mut mappings) = (Vec::new(), vec![0; 16 << 10], Vec::new());
    while let Ok(length @ 1..) = sys::read(fd, &mut chunk) {
        text.extend_from_slice(&chunk[..length]);
        let whole_lines = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        mappings.extend(String::from_utf8_lossy(&text[..whole_lines]).lines().filter_map(parse));
        text.drain(..whole_lines);
    }
    sys::close(fd);
    mappings
}

fn parse(line: &str) -> Option<Mapping> {
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let offset = hex(fields.nth(1)?)?;
    let (major, minor) = fields.next()?.split_once(':')?;
    let device = libc::makedev(hex(major)? as u32, hex(minor)? as u32);
    let inode = fields.next()?.parse().ok()?;
    (device != 0).then_some(Mapping {
        span: Span { start: hex(start)?, end: hex(end)? },
        offset,
        device,
        inode,
    })
}

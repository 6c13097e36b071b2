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
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
    pub protection: i32,
    pub is_shared: bool,
    /// Whether no file lies behind it that another call could take pages from.
    pub is_anonymous: bool,
}

/// The whole mappings that `span` has bytes of.
pub fn over(span: Span) -> Vec<Mapping> {
    let mut mappings = Vec::new();
    for_each_line(c"/proc/self/maps", |line| {
        let Some(mapped) = span_of(line) else { return true };
        mappings.extend(mapped.overlaps(span).then(|| parse(line)).flatten());
        mapped.end < span.end
    });
    mappings
}

/// The mappings of files and shared segments. Empty if `/proc` is not there.
pub fn of_files() -> Vec<Mapping> {
    over(Span { start: 0, end: u64::MAX }).into_iter().filter(|it| it.device != 0).collect()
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
        true
    });
    mappings
}

/// The decimal words of a line.
pub fn numbers(line: &[u8]) -> impl Iterator<Item = u64> {
    line.split(u8::is_ascii_whitespace).filter_map(|word| str::from_utf8(word).ok()?.parse().ok())
}

/// `visit` returns whether to go on.
fn for_each_line(path: &CStr, mut visit: impl FnMut(&[u8]) -> bool) {
    let Ok(fd) = sys::open(path, libc::O_RDONLY) else { return };
    let (mut text, mut chunk) = (Vec::new(), vec![0; 4 << 10]);
    while let Ok(length @ 1..) = sys::read(fd, &mut chunk) {
        text.extend_from_slice(&chunk[..length]);
        let whole_lines = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        if !text[..whole_lines].split(|&byte| byte == b'\n').all(&mut visit) {
            break;
        }
        text.drain(..whole_lines);
    }
    sys::close(fd);
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok()
}

fn span_of(line: &[u8]) -> Option<Span> {
    let (start, end) =
        str::from_utf8(line.split(|&it| it == b' ').next()?).ok()?.split_once('-')?;
    Some(Span { start: hex(start)?, end: hex(end)? })
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let (span, line) = (span_of(line)?, String::from_utf8_lossy(line));
    let mut fields = line.split_ascii_whitespace();
    let access = fields.nth(1)?;
    let offset = hex(fields.next()?)?;
    let (major, minor) = fields.next()?.split_once(':')?;
    let device = libc::makedev(hex(major)? as u32, hex(minor)? as u32);
    let inode = fields.next()?.parse().ok()?;
    let name = fields.next();
    let rights = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
    Some(Mapping {
        span,
        offset,
        device,
        inode,
        is_communal: matches!(name, Some("[heap]" | "[stack]")),
        resident: 0,
        protection: rights.iter().filter(|it| access.contains(it.0)).map(|it| it.1).sum(),
        is_shared: access.ends_with('s'),
        is_anonymous: device == 0 || matches!(name, Some("/dev/zero" | "/anon_hugepage")),
    })
}

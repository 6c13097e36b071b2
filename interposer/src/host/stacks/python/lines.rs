//! Decodes a code object's table of lines. The table may hold anything.

use super::layout::Dialect;

/// How far the instruction with this index lies below its function's first line.
pub fn distance(dialect: Dialect, table: &[u8], index: u64) -> Option<i64> {
    match dialect {
        Dialect::Increments => Some(in_increments(table, index * 2)),
        Dialect::Ranges => in_ranges(table, index * 2),
        Dialect::Locations(_) => in_locations(table, index),
    }
}

/// Pairs of a step in the bytecode and the step in lines that is made there.
fn in_increments(table: &[u8], offset: u64) -> i64 {
    let mut reached = 0;
    let passed = table.as_chunks().0.iter().take_while(|&&[bytes, _]| {
        reached += u64::from(bytes);
        reached <= offset
    });
    passed.map(|&[_, lines]| i64::from(lines as i8)).sum()
}

/// Pairs of a range's length and the step to its line.
fn in_ranges(table: &[u8], offset: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        let step = Some(lines as i8).filter(|&step| step != i8::MIN);
        end += u64::from(bytes);
        line += i64::from(step.unwrap_or(0));
        if offset < end {
            return step.map(|_| line);
        }
    }
    None
}

/// An entry's first byte, and no other, has its top bit set. Below it are a form and a length.
fn in_locations(table: &[u8], index: u64) -> Option<i64> {
    let (mut end, mut line) = (0, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let step = match entry[0] >> 3 & 0xf {
            0..=9 => Some(0),
            form @ 10..=12 => Some(i64::from(form) - 10),
            13 | 14 => Some(signed(&entry[1..])),
            _ => None,
        };
        end += u64::from(entry[0] & 7) + 1;
        line += step.unwrap_or(0);
        if index < end {
            return step.map(|_| line);
        }
    }
    None
}

/// Six bits to a byte, lowest first. The seventh says that more follow; the lowest of all is the sign.
fn signed(bytes: &[u8]) -> i64 {
    let length = bytes.iter().take_while(|&byte| byte & 0x40 != 0).count() + 1;
    let digits = bytes.iter().take(length.min(6)).rev();
    let value = digits.fold(0, |value, byte| value << 6 | i64::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

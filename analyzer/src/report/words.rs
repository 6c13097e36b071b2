//! Numbers and lists as a report words them.

use std::borrow::Cow;
use std::fmt::Display;

use serde::Serialize;

pub fn bytes(count: u64) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| count >> shift > 0) {
        Some((shift, unit)) => {
            let number = format!("{:.1}", count as f64 / (1u64 << shift) as f64);
            format!("{} {unit}", number.trim_end_matches(".0"))
        }
        None => counted(count, "byte"),
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    let plural = if noun.ends_with('s') { "es" } else { "s" };
    format!("{count} {noun}{}", if count == 1 { "" } else { plural })
}

/// The name that a variant of an enum has in JSON.
pub fn name_of(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// "rank 3" or "ranks 0-5, 9", for runs of ranks given as first and last.
pub fn rank_ranges(ranges: &[(u32, u32)]) -> String {
    let is_one = matches!(ranges, [(first, last)] if first == last);
    let parts = ranges.iter().map(|&(first, last)| match last - first {
        0 => first.to_string(),
        1 => format!("{first}, {last}"),
        _ => format!("{first}-{last}"),
    });
    format!("rank{} {}", if is_one { "" } else { "s" }, list_at_most(8, parts))
}

/// `sorted` may repeat a rank.
pub fn ranks(sorted: &[u32]) -> String {
    let runs = sorted.chunk_by(|a, b| b - a <= 1).map(|run| (run[0], run[run.len() - 1]));
    rank_ranges(&runs.collect::<Vec<_>>())
}

pub fn list_at_most(limit: usize, items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(limit).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Whether a terminal or an editor would act on the character in place of showing it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Text from a trace, made safe for a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let show = |character: char| match is_unprintable(character) {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(show).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_the_largest_unit() {
        let worded = [0, 1, 1023, 1024, 3 << 19, 4 << 20, 5 << 30].map(bytes);
        assert_eq!(
            worded,
            ["0 bytes", "1 byte", "1023 bytes", "1 KiB", "1.5 MiB", "4 MiB", "5 GiB"]
        );
    }

    #[test]
    fn ranks_are_joined_into_ranges() {
        assert_eq!(ranks(&[3, 3]), "rank 3");
        assert_eq!(ranks(&[0, 1]), "ranks 0, 1");
        assert_eq!(ranks(&[0, 1, 2, 3, 9]), "ranks 0-3, 9");
    }

    #[test]
    fn escape_codes_and_direction_marks_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), "a\\u{1b}[2J\\n\\u{202e}é");
    }
}

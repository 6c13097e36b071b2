//! One measure of memory over time.

use pinwatch_trace::{Event, Level, Measure, Trace};

/// The bytes from each time on, in nanoseconds since the epoch. In order of time.
pub type Series = Vec<(u64, u64)>;

pub fn of(trace: &Trace, measure: Measure) -> Series {
    let mut series = Series::new();
    for record in trace
        .records
        .iter()
        .filter(|it| matches!(it.event, Event::Level(it) if it.measure == measure))
    {
        let (most, latest) = (record.get(Level::MOST_BYTES), record.get(Level::LATEST_BYTES));
        let started = trace.identity.started;
        let changed = record.get(Level::LATEST).map_or(started, |time| time.after(started));
        let start = record.time.max(series.last().map_or(0, |&(time, _)| time));
        series.push((start, most));
        series.extend((latest != most).then_some((changed.max(start), latest)));
    }
    series
}

pub fn peak(series: &[(u64, u64)]) -> u64 {
    series.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0)
}

/// Each part is a process's series, and the time at which it ended.
pub fn sum<'a>(parts: impl Iterator<Item = (&'a Series, u64)>) -> Series {
    let mut changes: Vec<(u64, i128)> = Vec::new();
    for (series, end) in parts {
        let (mut before, end) = (0, end.max(series.last().map_or(0, |it| it.0.saturating_add(1))));
        for &(time, bytes) in series.iter().chain(&[(end, 0)]) {
            changes.push((time, i128::from(bytes) - std::mem::replace(&mut before, bytes.into())));
        }
    }
    changes.sort_by_key(|&(time, _)| time);
    let mut total = 0;
    let step = |(time, change)| {
        total += change;
        (time, u64::try_from(total).unwrap_or(u64::MAX))
    };
    changes.into_iter().map(step).collect()
}

/// The most bytes in each of `count` equal parts of the time from `start` to `end`.
pub fn in_columns(series: &[(u64, u64)], (start, end): (u64, u64), count: usize) -> Vec<u64> {
    let length = u128::from(end.saturating_sub(start)) + 1;
    let column =
        |time: u64| (u128::from(time.saturating_sub(start)) * count as u128 / length) as usize;
    let (mut steps, mut bytes) = (series.iter().peekable(), 0);
    let most_in = |index: usize| {
        let mut most = bytes;
        while let Some(&(_, now)) = steps.next_if(|it| column(it.0).min(count - 1) <= index) {
            (most, bytes) = (most.max(now), now);
        }
        most
    };
    (0..count).map(most_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_add_up_only_while_both_live() {
        let (early, late, overlapping) = (vec![(1, 10)], vec![(6, 20)], vec![(3, 5), (7, 1)]);
        assert_eq!(peak(&sum([(&early, 5), (&late, 9)].into_iter())), 20);
        let all = sum([(&early, 5), (&late, 9), (&overlapping, 8)].into_iter());
        assert_eq!(all, [(1, 10), (3, 15), (5, 5), (6, 25), (7, 21), (8, 20), (9, 0)]);
    }

    #[test]
    fn a_brief_peak_shows_in_its_column() {
        let series = [(10, 1), (45, 9), (46, 2)];
        assert_eq!(in_columns(&series, (0, 79), 4), [1, 1, 9, 2]);
    }
}

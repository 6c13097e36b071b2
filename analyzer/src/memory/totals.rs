//! The memory of a whole process, and of all the processes on a node.

use pinwatch_trace::{Account, Event, Measure, Trace, facts};
use serde::Serialize;

use super::amounts::{Amount, Amounts, ByMeasure};
use super::course::{self, Course};

/// How many equal parts of the run's time a report gives.
pub const COLUMNS: usize = 60;

/// What is kept of a trace until all have been read.
pub struct Life {
    /// In nanoseconds since the epoch.
    pub times: (u64, u64),
    courses: ByMeasure<Course>,
    amounts: Amounts,
}

#[derive(Debug, Serialize)]
pub struct Totals {
    #[serde(flatten)]
    pub amounts: Amounts,
    /// The most bytes in each part of the run's time.
    pub over_time: ByMeasure<Vec<u64>>,
}

impl Life {
    pub fn of(trace: &Trace) -> Self {
        let is_measured = trace.catalog.fact(facts::MEASURED).is_some();
        let courses = ByMeasure::new(is_measured, |measure| course::of(trace, measure));
        let amounts = Amounts::new(is_measured, |measure| {
            let course = courses.get(measure).map_or(&[][..], Vec::as_slice);
            let left = trace.records.iter().filter_map(|record| match record.event {
                Event::Account(it) if it.measure == measure => Some(record.get(Account::AT_EXIT)),
                _ => None,
            });
            Amount { peak: course::peak(course), at_exit: left.fold(0, u64::saturating_add) }
        });
        let latest = Measure::ALL.into_iter().filter_map(|it| Some(courses.get(it)?.last()?.0));
        let exited = trace.catalog.fact(facts::EXITED_AT).and_then(|time| time.parse().ok());
        let (start, end) = (trace.identity.started, latest.chain(exited).max());
        Self { times: (start, end.unwrap_or(0).max(start)), courses, amounts }
    }
}

impl Totals {
    /// A peak is the most that all had at one time. `run` is the time that the columns span.
    pub fn of(lives: &[&Life], run: (u64, u64)) -> Self {
        let is_measured = lives.iter().any(|life| life.courses.resident.is_some());
        let courses = ByMeasure::new(is_measured, |measure| {
            course::sum(lives.iter().filter_map(|it| Some((it.courses.get(measure)?, it.times.1))))
        });
        let course = |measure| courses.get(measure).map_or(&[][..], Vec::as_slice);
        let at_exit = |measure| {
            lives.iter().map(|it| it.amounts.of(measure).at_exit).fold(0, u64::saturating_add)
        };
        Self {
            amounts: Amounts::new(is_measured, |it| Amount {
                peak: course::peak(course(it)),
                at_exit: at_exit(it),
            }),
            over_time: ByMeasure::new(is_measured, |it| {
                course::in_columns(course(it), run, COLUMNS)
            }),
        }
    }
}

//! The memory of a whole process, and of all the processes on a node.

use pinwatch_trace::{Account, Event, Measure, Trace, facts};
use serde::Serialize;

use super::amounts::{Amount, Amounts, ByMeasure};
use super::series::{self, Series};

/// How many equal parts of the run's time a report gives.
pub const COLUMNS: usize = 60;

/// One process's totals, which are kept until all traces have been read.
pub struct ProcessUsage {
    /// In nanoseconds since the epoch.
    pub times: (u64, u64),
    by_measure: ByMeasure<Series>,
    amounts: Amounts,
}

#[derive(Debug, Serialize)]
pub struct Totals {
    #[serde(flatten)]
    pub amounts: Amounts,
    /// The most bytes in each part of the run's time.
    pub over_time: ByMeasure<Vec<u64>>,
}

impl ProcessUsage {
    pub fn of(trace: &Trace) -> Self {
        let is_measured = trace.catalog.fact(facts::MEASURED).is_some();
        let by_measure = ByMeasure::new(is_measured, |measure| series::of(trace, measure));
        let amounts = Amounts::new(is_measured, |measure| {
            let series = by_measure.get(measure).map_or(&[][..], Vec::as_slice);
            let left = trace.records.iter().filter_map(|record| match record.event {
                Event::Account(it) if it.measure == measure => Some(record.get(Account::AT_EXIT)),
                _ => None,
            });
            Amount { peak: series::peak(series), at_exit: left.fold(0, u64::saturating_add) }
        });
        let latest = Measure::ALL.into_iter().filter_map(|it| Some(by_measure.get(it)?.last()?.0));
        let exited = trace.catalog.fact(facts::EXITED_AT).and_then(|time| time.parse().ok());
        let (start, end) = (trace.identity.started, latest.chain(exited).max());
        Self { times: (start, end.unwrap_or(0).max(start)), by_measure, amounts }
    }
}

impl Totals {
    /// A peak is the most that all had at one time. `run` is the time that the columns span.
    pub fn of(usages: &[&ProcessUsage], run: (u64, u64)) -> Self {
        let is_measured = usages.iter().any(|usage| usage.by_measure.resident.is_some());
        let by_measure = ByMeasure::new(is_measured, |measure| {
            series::sum(
                usages.iter().filter_map(|it| Some((it.by_measure.get(measure)?, it.times.1))),
            )
        });
        let series = |measure| by_measure.get(measure).map_or(&[][..], Vec::as_slice);
        let at_exit = |measure| {
            usages.iter().map(|it| it.amounts.of(measure).at_exit).fold(0, u64::saturating_add)
        };
        Self {
            amounts: Amounts::new(is_measured, |it| Amount {
                peak: series::peak(series(it)),
                at_exit: at_exit(it),
            }),
            over_time: ByMeasure::new(is_measured, |it| {
                series::in_columns(series(it), run, COLUMNS)
            }),
        }
    }
}

//! Judges each trace on its own, and then joins the results job by job.

pub mod distributed;
mod job;
mod post_mortem;
mod process;
mod waiting;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use pinwatch_trace::{Event, ReadError, Record, Trace, facts};
use serde::{Deserialize, Serialize};

use self::process::Summary;
use crate::input::bundle::shown;
use crate::input::{Selection, jobs, reading, workers};
use crate::launch::Outcome;
use crate::libraries::Cache;
use crate::report::{Report, SCHEMA};
use crate::rules::cross_rank::{FetchAccesses, Peers, RemoteAccesses};
use crate::symbols::Symbols;

const NOTHING_TRACED: &str = "no MPI or CUDA call was traced. The command made none, is linked \
    statically, or ran on hosts that do not share the trace directory: then use `pinwatch record` \
    once per rank";

#[derive(Default)]
pub struct Options {
    /// Judge as if the job had run on this stack, over RDMA.
    pub assumed: Option<Cache>,
    pub symbol_directories: Vec<PathBuf>,
    /// Also keep what a picture of the run needs.
    pub with_timelines: bool,
}

/// Why a file gave no summary.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unreadable {
    pub problem: String,
    /// A file that a job could create but not write is a gap in its run, not a foreign file.
    pub is_ours: bool,
}

/// What a report says about all of its traces together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunInfo {
    pub is_marked: bool,
    pub judged_as: Option<String>,
    pub notes: Vec<String>,
}

pub struct Summarizer<'a> {
    symbols: Symbols,
    selection: &'a Selection,
    options: &'a Options,
    /// Whether this is one of a launcher's tasks, which may see only its own host's traces.
    is_task: bool,
}

impl<'a> Summarizer<'a> {
    pub fn new(selection: &'a Selection, options: &'a Options) -> Self {
        Self {
            symbols: selection.symbols(&options.symbol_directories),
            selection,
            options,
            is_task: false,
        }
    }

    pub fn for_task(selection: &'a Selection, options: &'a Options) -> Self {
        Self { is_task: true, ..Self::new(selection, options) }
    }

    /// `also` can read more from the trace before the trace is dropped.
    pub fn summarize(&self, path: &Path, also: impl FnOnce(&Trace)) -> Result<Summary, Unreadable> {
        let trace = reading::for_judging(path).map_err(|error| Unreadable {
            problem: format!("{error:#}"),
            is_ours: error.downcast_ref() == Some(&ReadError::Unwritten),
        })?;
        also(&trace);
        let pictured_traces = self.options.with_timelines.then(|| {
            let ranks = trace.catalog.fact(facts::WORLD_SIZE).filter(|_| self.is_task);
            self.selection.files.len().max(ranks.and_then(|it| it.parse().ok()).unwrap_or(0))
        });
        let summary =
            Summary::of(&trace, &self.symbols, self.options.assumed.as_ref(), pictured_traces);
        Ok(Summary { outcome: path.parent().and_then(Outcome::read), ..summary })
    }

    /// The notes cover only the traces that have been summarized so far.
    pub fn run_info(&self) -> RunInfo {
        RunInfo {
            is_marked: self.selection.is_marked,
            judged_as: self.options.assumed.as_ref().map(|cache| cache.title.clone()),
            notes: [self.selection.notes.clone(), self.symbols.notes()].concat(),
        }
    }
}

pub fn analyze(selection: &Selection, options: &Options) -> Result<Report> {
    let summarizer = Summarizer::new(selection, options);
    let summarize = |path: &Path| {
        let mut accesses = None;
        let keep_if_short = |trace: &Trace| {
            accesses = Some(RemoteAccesses::of(trace)).filter(RemoteAccesses::is_short)
        };
        (summarizer.summarize(path, keep_if_short), accesses)
    };
    let (outcomes, kept): (Vec<_>, Vec<_>) =
        workers::for_each_file(&selection.files, summarize).into_iter().unzip();
    // Long lists of remote accesses would not all fit in memory, so they are read again on demand.
    let fetch_accesses = |index: usize| {
        let is_request = |record: &Record| matches!(record.event, Event::WorkRequest(_));
        let read_again =
            || Some(RemoteAccesses::of(&reading::only(&selection.files[index], is_request).ok()?));
        kept[index].clone().or_else(read_again)
    };
    join(&shown(&selection.directory), summarizer.run_info(), outcomes, &fetch_accesses)
}

/// `fetch_accesses` takes a position among `outcomes`.
pub fn join(
    directory: &Path,
    run_info: RunInfo,
    mut outcomes: Vec<Result<Summary, Unreadable>>,
    fetch_accesses: FetchAccesses,
) -> Result<Report> {
    let RunInfo { is_marked, judged_as, mut notes } = run_info;
    notes.sort();
    notes.dedup();
    let mut report = Report { schema: SCHEMA, notes, judged_as, ..Report::default() };
    let summaries: Vec<(usize, &Summary)> = outcomes
        .iter()
        .enumerate()
        .filter_map(|(index, it)| Some((index, it.as_ref().ok()?)))
        .collect();
    let unreadable = || outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    if summaries.is_empty()
        && let Some(foreign) = unreadable().find(|unreadable| !(is_marked && unreadable.is_ours))
    {
        bail!("no readable trace in {}: {}", directory.display(), foreign.problem);
    }
    report.incomplete.extend(unreadable().map(|unreadable| unreadable.problem.clone()));
    report.incomplete.extend(outcomes.is_empty().then(|| NOTHING_TRACED.to_owned()));

    let members: Vec<_> =
        summaries.iter().map(|(_, summary)| &summary.participant.member).collect();
    let jobs = jobs::group(&members);
    if jobs.len() > 1 && !is_marked {
        let note = "a bare preload cannot tell runs apart, so every job in the directory was read";
        report.notes.push(note.into());
    }
    let participants: Vec<_> = summaries.iter().map(|(_, summary)| &summary.participant).collect();
    let fetch = |member: usize| fetch_accesses(summaries[member].0);
    let whole_run = Peers { participants: &participants, fetch: &fetch };
    let mut reported = Vec::new();
    for job in jobs {
        let (positions, of_job): (Vec<usize>, Vec<&Summary>) =
            job.members.iter().map(|&member| summaries[member]).unzip();
        let missing = job.missing_ranks(&members);
        let fetch = |member| fetch_accesses(positions[member]);
        job::add(&mut report, &job.name, &of_job, &missing, &fetch, whole_run);
        reported.extend(positions);
    }
    let timeline = |position: usize| Some(*outcomes[position].as_mut().ok()?.timeline.take()?);
    report.timelines.processes = reported.into_iter().map(timeline).collect();
    report.findings.sort_by_key(|finding| std::cmp::Reverse(finding.level));
    report.complete = report.incomplete.is_empty();
    Ok(report)
}

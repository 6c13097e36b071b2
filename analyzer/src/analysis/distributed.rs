//! An analysis that is shared among the tasks of a launcher, and joined afterwards.
//!
//! A task claims a trace by creating its part, a file in a common directory. So each task takes
//! what it can see and nobody else has, and the tasks need not know of each other. A part has
//! three lines of JSON: its writer, the summary, and the remote accesses. The last is read
//! only if a peer has a question.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Options, RunInfo, Summarizer, Summary, Unreadable};
use crate::input::bundle::shown;
use crate::input::runs::PART_EXTENSION;
use crate::input::{Selection, workers};
use crate::report::Report;
use crate::rules::cross_rank::RemoteAccesses;

/// Parts are not a stable format: only the version that wrote them reads them.
const WRITER: &str = concat!("pinwatch ", env!("CARGO_PKG_VERSION"));

#[derive(Serialize, Deserialize)]
struct Part {
    trace: PathBuf,
    /// Whether the task was told to read earlier runs too.
    has_all_runs: bool,
    run_info: RunInfo,
    outcome: Result<Summary, Unreadable>,
}

/// Writes the parts of the traces that no other task has claimed. All tasks share `directory`.
pub fn write(selection: &Selection, options: &Options, directory: &Path) -> Result<()> {
    let summarizer = Summarizer::for_task(selection, options);
    let write_one = |trace: &Path| {
        let path = directory.join(part_name(trace));
        let file = match File::options().write(true).create_new(true).mode(0o600).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
            file => file?,
        };
        let (mut out, mut accesses) = (BufWriter::new(file), None);
        let outcome =
            summarizer.summarize(trace, |trace| accesses = Some(RemoteAccesses::of(trace)));
        let (trace, has_all_runs) =
            (shown(trace).to_string_lossy().into_owned().into(), selection.has_all_runs);
        writeln!(out, "{}", serde_json::to_string(WRITER)?)?;
        serde_json::to_writer(
            &mut out,
            &Part { trace, has_all_runs, run_info: summarizer.run_info(), outcome },
        )?;
        writeln!(out, "\n{}", serde_json::to_string(&accesses)?)?;
        out.flush()
    };
    let written = workers::for_each_file(&selection.files, write_one);
    written
        .into_iter()
        .collect::<io::Result<()>>()
        .with_context(|| format!("cannot write a part in {}", directory.display()))
}

/// Every host gives one trace the same name. The header tells two traces with one file name apart.
fn part_name(trace: &Path) -> String {
    let mut identity = Vec::new();
    if trace.is_file() {
        let _ = File::open(trace).and_then(|file| file.take(40).read_to_end(&mut identity));
    }
    let name = trace.file_stem().unwrap_or_default().to_string_lossy();
    format!("{name}-{:016x}.{PART_EXTENSION}", rustc_hash::FxBuildHasher.hash_one(identity))
}

fn read_line<T: DeserializeOwned>(path: &Path, number: usize) -> Result<T> {
    ensure!(path.is_file(), "it is no part of an analysis");
    let mut lines = BufReader::new(File::open(path)?).lines();
    let writer: String =
        serde_json::from_str(&lines.next().context("its task did not finish it")??)?;
    ensure!(writer == WRITER, "{writer} wrote it, and this is {WRITER}");
    Ok(serde_json::from_str(&lines.nth(number).context("its task did not finish it")??)?)
}

pub fn merge(selection: &Selection) -> Result<Report> {
    let read = |path: &Path| {
        read_line(path, 0).unwrap_or_else(|error: anyhow::Error| Part {
            trace: path.to_owned(),
            has_all_runs: true,
            run_info: RunInfo::default(),
            outcome: Err(Unreadable {
                problem: format!("cannot read {}: {error:#}", path.display()),
                is_ours: false,
            }),
        })
    };
    let mut parts: Vec<(&PathBuf, Part)> =
        selection.files.iter().zip(workers::for_each_file(&selection.files, read)).collect();
    // Directories of parts that were copied together may each have the same trace.
    parts.sort_by(|(a, ours), (b, theirs)| {
        (a.file_name(), ours.outcome.is_err()).cmp(&(b.file_name(), theirs.outcome.is_err()))
    });
    parts.dedup_by_key(|(path, _)| path.file_name());
    parts.sort_by(|(_, a), (_, b)| a.trace.cmp(&b.trace));
    keep_newest_run(&mut parts);

    let readable =
        || parts.iter().filter(|(_, part)| part.outcome.is_ok()).map(|(_, part)| &part.run_info);
    let judged_as = readable().next().and_then(|first| first.judged_as.clone());
    ensure!(
        readable().all(|it| it.judged_as == judged_as),
        "the parts in {} were judged --as different stacks",
        selection.directory.display()
    );
    let run_info = RunInfo {
        is_marked: parts.is_empty() || parts.iter().any(|(_, part)| part.run_info.is_marked),
        judged_as,
        notes: parts.iter().flat_map(|(_, part)| part.run_info.notes.clone()).collect(),
    };
    let (paths, outcomes): (Vec<_>, Vec<_>) =
        parts.into_iter().map(|(path, part)| (path, part.outcome)).unzip();
    let fetch_accesses = |index: usize| read_line(paths[index], 1).ok().flatten();
    super::join(&selection.directory, run_info, outcomes, &fetch_accesses)
}

/// Each task read the newest run that it could see. On a host that had no rank in the latest run,
/// that is an older one, and its parts are dropped.
fn keep_newest_run(parts: &mut Vec<(&PathBuf, Part)>) {
    let run = |part: &Part| {
        part.trace.parent()?.file_name().filter(|_| part.run_info.is_marked).map(ToOwned::to_owned)
    };
    let mut starts = BTreeMap::new();
    for (_, part) in parts.iter() {
        starts.extend(
            part.outcome
                .as_ref()
                .ok()
                .map(|summary| (summary.participant.member.started, run(part))),
        );
    }
    if let Some((_, newest)) = starts.pop_last() {
        parts.retain(|(_, part)| part.has_all_runs || run(part) == newest);
    }
}

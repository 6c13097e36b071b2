//! Finds the trace files under a directory, and tells one run's from another's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use pinwatch_trace::EXTENSION;

use super::bundle::{self, Bundle, shown};
use crate::report::words;
use crate::symbols::Symbols;

/// The ending of the files that `analyze --parts` writes.
pub const PART_EXTENSION: &str = "part";
/// An empty file that marks a run, also one that left no trace. Its age is the run's.
pub const MARKER: &str = "pinwatch-run";
/// Deep enough for the directories of several hosts, copied side by side.
pub(super) const MAX_DEPTH: usize = 3;
const LEFT_OUT: &str = "only the newest run was read; --all-runs adds";
const NOT_BUNDLED: &str = "the bundle holds only the newest run; `pinwatch bundle --all-runs` adds";

#[derive(Debug, Default)]
pub struct Selection {
    pub directory: PathBuf,
    pub files: Vec<PathBuf>,
    /// Whether `record` or `run` made it, so that having no files means that nothing was traced.
    pub is_marked: bool,
    /// The directories of the selected runs that have a [`MARKER`], with or without traces.
    pub marked_directories: Vec<PathBuf>,
    pub has_all_runs: bool,
    pub notes: Vec<String>,
    /// The bundle that the files were unpacked from.
    bundle: Option<Bundle>,
}

#[derive(Default)]
struct Run {
    started: Option<SystemTime>,
    files: Vec<PathBuf>,
    marked_directories: Vec<PathBuf>,
}

/// By the name of the run's directory. A bare preload's files belong to the run with no name.
type Runs = BTreeMap<OsString, Run>;

impl Selection {
    /// The newest run under `path`, or `all` of them. `path` may also be one trace file,
    /// or a bundle.
    pub fn find(path: &Path, all: bool) -> Result<Self> {
        let found = match bundle::is_bundle(path) {
            true => Self::of_bundle(bundle::open(path)?, all)?,
            false => Self::of(path, all, EXTENSION)?,
        };
        found.with_context(|| {
            format!("{} holds no pinwatch trace (no *.{EXTENSION} file); make one with `pinwatch record -o DIR -- COMMAND`", path.display())
        })
    }

    /// As [`Self::find`], for the parts of an analysis.
    pub fn find_parts(path: &Path, all: bool) -> Result<Self> {
        Self::of(path, all, PART_EXTENSION)?.with_context(|| {
            format!(
                "{} holds no parts; make them with `pinwatch analyze DIR --parts PARTS`",
                path.display()
            )
        })
    }

    /// What resolves these traces' stacks. `extra_dirs` may hold binaries or their debug files.
    pub fn symbols(&self, extra_dirs: &[PathBuf]) -> Symbols {
        match &self.bundle {
            Some(bundle) => Symbols::of_bundle(bundle.symbols.clone(), extra_dirs),
            None => Symbols::new(extra_dirs),
        }
    }

    fn of_bundle(bundle: Bundle, all: bool) -> Result<Option<Self>> {
        let Some(mut selection) = Self::of(&bundle.directory, all, EXTENSION)? else {
            return Ok(None);
        };
        let worded = if all { NOT_BUNDLED } else { LEFT_OUT };
        selection.notes.extend(bundle.notes.iter().map(|note| note.replace(LEFT_OUT, worded)));
        Ok(Some(Self { bundle: Some(bundle), ..selection }))
    }

    fn of(path: &Path, all: bool, extension: &str) -> Result<Option<Self>> {
        let mut selection =
            Self { directory: path.to_owned(), has_all_runs: all, ..Self::default() };
        if path.is_file() {
            selection.files.push(path.to_owned());
            return Ok(Some(selection));
        }
        let mut runs = Runs::new();
        search(path, extension, 0, &mut runs, &mut selection.notes)
            .with_context(|| format!("cannot read the directory {}", path.display()))?;
        let mut runs: Vec<_> = runs.into_iter().collect();
        runs.sort_by_key(|(_, run)| run.started);
        let Some(earlier) = runs.len().checked_sub(1) else { return Ok(None) };
        if !all && earlier > 0 {
            let names: Vec<_> = runs.drain(..earlier).rev().map(|(name, _)| name).collect();
            selection.notes.push(left_out(&names));
        }
        selection.is_marked = runs.iter().any(|(name, _)| !name.is_empty());
        for (_, run) in runs {
            selection.files.extend(run.files);
            selection.marked_directories.extend(run.marked_directories);
        }
        selection.files.sort();
        Ok(Some(selection))
    }

    /// The error for a selection none of whose files is a trace that can be read.
    pub fn unreadable(&self, problem: &str) -> anyhow::Error {
        anyhow::anyhow!("no readable trace in {}: {problem}", shown(&self.directory).display())
    }

    pub fn missing_rank(&self, rank: u32) -> anyhow::Error {
        anyhow::anyhow!("{} has no trace of rank {rank}", shown(&self.directory).display())
    }
}

pub fn started_at(run: &Path) -> Option<SystemTime> {
    fs::metadata(run.join(MARKER)).and_then(|marker| marker.modified()).ok()
}

fn left_out(names: &[OsString]) -> String {
    let names = names.iter().map(|name| match name.is_empty() {
        true => "the files of a bare preload".to_owned(),
        false => name.to_string_lossy().into_owned(),
    });
    format!("{LEFT_OUT} {}", words::list_at_most(3, names))
}

fn search(
    directory: &Path,
    extension: &str,
    depth: usize,
    runs: &mut Runs,
    notes: &mut Vec<String>,
) -> Result<()> {
    let started = started_at(directory);
    let name = started
        .map_or(OsString::new(), |_| directory.file_name().unwrap_or(MARKER.as_ref()).into());
    for entry in fs::read_dir(directory)? {
        let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
        if kind.is_dir() {
            if depth < MAX_DEPTH
                && started.is_none()
                && let Err(error) = search(&path, extension, depth + 1, runs, notes)
            {
                notes.push(format!("{} was not searched: {error}", path.display()));
            }
        } else if path.extension() == Some(extension.as_ref()) {
            let run = runs.entry(name.clone()).or_default();
            let written = || fs::metadata(&path).and_then(|file| file.modified()).ok();
            run.started = run.started.max(started.or_else(written));
            run.files.push(path);
        }
    }
    if started.is_some() {
        let run = runs.entry(name).or_default();
        run.started = run.started.max(started);
        run.marked_directories.push(directory.to_owned());
    }
    Ok(())
}

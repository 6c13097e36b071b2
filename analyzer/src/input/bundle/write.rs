//! Writes a bundle under another name, reads it back, and only then puts it in place.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use pinwatch_trace::{EXTENSION, MAX_TRACE_BYTES, ReadError, Trace};
use serde::Serialize;
use tar::{Builder, Header};

use super::{
    MANIFEST, MAX_BYTES, MAX_FILES, MAX_STATUS_BYTES, Manifest, SOURCE, STATUS_EXTENSION, SYMBOLS,
    TRACES, VERSION, read,
};
use crate::input::runs::MARKER;
use crate::input::{Selection, reading, scratch, workers};
use crate::report::words;
use crate::symbols::stored::Stored;
use crate::symbols::{Collector, Symbols};

const NO_SOURCE: &str = "the bundle was made with --no-source, so no source line is quoted";
/// Stands in for a file that is no trace. Reports still show the gap, and the file stays private.
const NO_TRACE: &[u8] = b"This file was not a readable trace when the bundle was made.\n";

/// What went into a bundle.
pub struct Contents {
    pub packed_bytes: u64,
    /// The files of the trace directory, and their sizes.
    pub files: Vec<(String, u64)>,
    pub symbols: Stored,
    /// Why some traces could not be read.
    pub problems: Vec<String>,
}

/// `output` is a canonical path.
pub fn write(
    selection: &Selection,
    symbols: &Symbols,
    with_source: bool,
    output: &Path,
) -> Result<Contents> {
    let files = gather(selection)?;
    let is_output = |path: &PathBuf| path.canonicalize().is_ok_and(|real| real == output);
    ensure!(!files.values().any(is_output), "it is one of the files to be bundled");
    let manifest = manifest(selection, &files, with_source)?;

    let scratch = scratch::create_in(output.parent().unwrap_or(output))?;
    let draft = scratch.path().join("draft");
    let attempt = |compression| {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
        let mut archive = Builder::new(GzEncoder::new(file?, compression));
        append_json(&mut archive, MANIFEST, &manifest)?;
        let append = |(inside, path): (&String, &PathBuf)| {
            anyhow::Ok((inside.clone(), append_file(&mut archive, inside, path)?))
        };
        let files = files.iter().map(append).collect::<Result<_>>()?;
        // After the copying, since a job that still runs adds stacks to its traces.
        let (symbols, problems) = resolve(selection, symbols, with_source)?;
        append_json(&mut archive, SYMBOLS, &symbols.binaries)?;
        if with_source {
            append_json(&mut archive, SOURCE, &symbols.sources)?;
        }
        let file = archive.into_inner()?.finish()?;
        file.sync_all()?;
        anyhow::Ok(Contents { packed_bytes: file.metadata()?.len(), files, symbols, problems })
    };
    let check = || read::read(File::open(&draft)?, None).map(drop);
    let mut contents = attempt(Compression::default())?;
    if let Err(error) = check() {
        // Traces that a host's crash left full of zeroes compress better than a reader accepts.
        let kind = error.downcast_ref().map(io::Error::kind);
        ensure!(kind == Some(io::ErrorKind::FileTooLarge), error);
        contents = attempt(Compression::none())?;
        check()?;
    }
    fs::rename(&draft, output)?;
    Ok(contents)
}

/// The selected traces and the files that describe their runs, by their names in the bundle.
fn gather(selection: &Selection) -> Result<BTreeMap<String, PathBuf>> {
    let parent = |path: &PathBuf| path.parent().unwrap_or(path).to_owned();
    let top = &selection.directory;
    let top = if top.is_dir() { top.clone() } else { parent(top) };
    let mut directories: BTreeSet<PathBuf> = selection.files.iter().map(parent).collect();
    directories.extend(selection.marked_directories.iter().chain([&top]).cloned());

    let mut paths = selection.files.clone();
    paths.extend(selection.marked_directories.iter().map(|run| run.join(MARKER)));
    for directory in directories {
        let entries = fs::read_dir(Path::new(".").join(&directory)).into_iter().flatten();
        let beside = entries.flatten().map(|entry| directory.join(entry.file_name()));
        paths.extend(
            beside.filter(|it| it.extension() == Some(STATUS_EXTENSION.as_ref()) && it.is_file()),
        );
    }
    let mut files = BTreeMap::new();
    for path in paths {
        let mut inside = path.strip_prefix(&top)?.to_owned();
        // A trace that is named on the command line may have any ending.
        if path == selection.directory && path.extension() != Some(EXTENSION.as_ref()) {
            inside.add_extension(EXTENSION);
        }
        let name = inside.to_string_lossy().into_owned();
        ensure!(files.insert(name, path).is_none(), "two files are named {}", inside.display());
    }
    Ok(files)
}

fn manifest(
    selection: &Selection,
    files: &BTreeMap<String, PathBuf>,
    with_source: bool,
) -> Result<Manifest> {
    let bytes = files.values().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    ensure!(
        bytes <= MAX_BYTES && files.len() <= MAX_FILES,
        "the traces are {} in {}, and a bundle holds at most {} in {MAX_FILES}",
        words::bytes(bytes),
        words::counted(files.len() as u64, "file"),
        words::bytes(MAX_BYTES)
    );
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified());
    let dated = |(inside, path): (&String, &PathBuf)| {
        (inside.clone(), modified(path).unwrap_or(SystemTime::UNIX_EPOCH).into())
    };
    let mut notes = selection.notes.clone();
    if !with_source && !notes.iter().any(|note| note == NO_SOURCE) {
        notes.push(NO_SOURCE.into());
    }
    let writer = concat!("pinwatch ", env!("CARGO_PKG_VERSION")).into();
    Ok(Manifest {
        version: VERSION,
        writer,
        bytes,
        files: files.iter().map(dated).collect(),
        notes,
    })
}

/// Also returns why some traces could not be read.
fn resolve(
    selection: &Selection,
    symbols: &Symbols,
    with_source: bool,
) -> Result<(Stored, Vec<String>)> {
    let collector = Collector::new(symbols);
    let add = |path: &Path| reading::only(path, |_| false).map(|it| collector.add(&it.catalog));
    let outcomes = workers::for_each_file(&selection.files, add);
    let problems: Vec<_> =
        outcomes.iter().filter_map(|it| Some(format!("{:#}", it.as_ref().err()?))).collect();
    match problems.first() {
        Some(problem) if problems.len() == outcomes.len() && !selection.is_marked => {
            Err(selection.unreadable(problem))
        }
        _ => Ok((collector.finish(with_source)?, problems)),
    }
}

/// Returns the size that was stored.
fn append_file(archive: &mut Builder<impl Write>, inside: &str, path: &Path) -> Result<u64> {
    let name = format!("{TRACES}/{inside}");
    let is_trace = Path::new(inside).extension() == Some(EXTENSION.as_ref());
    let cannot_read = || format!("cannot read {}", path.display());
    let file = match is_trace {
        true => match open_trace(path) {
            Some(file) => file,
            None => return append(archive, &name, NO_TRACE.len() as u64, NO_TRACE),
        },
        false if path.ends_with(MARKER) => return append(archive, &name, 0, io::empty()),
        false => File::open(path).with_context(cannot_read)?,
    };
    let size = file.metadata()?.len();
    ensure!(is_trace || size <= MAX_STATUS_BYTES, "{} is too large for a status", path.display());
    let mut data = file.take(size);
    append(archive, &name, size, &mut data)?;
    ensure!(data.limit() == 0, "{} shrank while it was being read", path.display());
    Ok(size)
}

fn open_trace(path: &Path) -> Option<File> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_TRACE_BYTES)?;
    let mut file = File::open(path).ok()?;
    let start = Trace::read((&file).take(4096), |_| false).ok()?;
    file.rewind().ok()?;
    (start.err() != Some(ReadError::NotATrace)).then_some(file)
}

fn append_json(archive: &mut Builder<impl Write>, name: &str, it: &impl Serialize) -> Result<u64> {
    let text = serde_json::to_vec(it)?;
    append(archive, name, text.len() as u64, &text[..])
}

/// The header names no owner.
fn append(
    archive: &mut Builder<impl Write>,
    name: &str,
    size: u64,
    data: impl Read,
) -> Result<u64> {
    let mut header = Header::new_gnu();
    header.set_size(size);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    archive.append_data(&mut header, name, data)?;
    Ok(size)
}

//! Checks a bundle, which may come from anyone, and unpacks its traces into a private directory.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pinwatch_trace::{EXTENSION, MAX_TRACE_BYTES};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tar::{Archive, Entry, EntryType};
use tempfile::TempDir;

use super::inflate::{self, Inflate, damaged};
use super::{
    MANIFEST, MAX_FILES, MAX_JSON_BYTES, MAX_STATUS_BYTES, Manifest, SOURCE, STATUS_EXTENSION,
    SYMBOLS, TRACES, VERSION,
};
use crate::input::runs::{MARKER, MAX_DEPTH};
use crate::input::scratch;
use crate::report::words;
use crate::symbols::stored::Stored;

/// Room for a member's header, its long name and padding.
const HEADER_BYTES: u64 = 32 << 10;

/// The unpacked files last as long as this does.
#[derive(Debug)]
pub struct Bundle {
    /// Laid out like the directory that the bundle was made from.
    pub directory: PathBuf,
    pub notes: Vec<String>,
    pub symbols: Arc<Stored>,
    _scratch: TempDir,
}

pub fn open(path: &Path) -> Result<Bundle> {
    let unpack = || {
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
        let scratch = scratch::create_in(&std::env::temp_dir()).map_err(cannot_unpack)?;
        let directory = scratch.path().join(path.file_name().unwrap_or("bundle".as_ref()));
        fs::create_dir(&directory).map_err(cannot_unpack)?;
        let (notes, symbols) = read(File::open(path)?, Some(&directory))?;
        anyhow::Ok(Bundle { directory, notes, symbols: Arc::new(symbols), _scratch: scratch })
    };
    unpack().with_context(|| format!("cannot read the bundle {}", path.display()))
}

/// Returns the notes and the symbols. With no `directory`, the traces are only checked.
pub(super) fn read(mut file: File, directory: Option<&Path>) -> Result<(Vec<String>, Stored)> {
    let (packed, mut start) = (file.metadata()?.len(), [0; 2]);
    inflate::check_size(packed, 0)?;
    ensure!(
        file.read_exact(&mut start).is_ok() && start == inflate::MAGIC,
        "it is damaged, or not a gzip file"
    );
    file.rewind()?;

    let expected = Cell::new(HEADER_BYTES);
    let mut archive = Archive::new(Inflate::new(file, &expected));
    let (mut manifest, mut binaries, mut sources) = (None::<Manifest>, None, None);
    let mut seen = BTreeSet::new();
    for (count, entry) in archive.entries()?.enumerate() {
        ensure!(count < 2 * MAX_FILES, too_many_files());
        let mut entry = entry.map_err(|error| match error.kind() {
            io::ErrorKind::Other => damaged("a tar header cannot be read"),
            _ => error,
        })?;
        let name = checked_name(&entry)?;
        if entry.header().entry_type().is_dir() {
            expected.set(HEADER_BYTES);
            continue;
        }
        expected.set(entry.size().saturating_add(HEADER_BYTES));
        ensure!(seen.insert(name.clone()), "it holds {name} twice");
        match (name.as_str(), &manifest) {
            (MANIFEST, _) => manifest = Some(read_manifest(&mut entry, packed)?),
            (_, None) => bail!(
                "it does not start with {MANIFEST}, so `pinwatch bundle` did not write it. If it \
                 holds traces, unpack it and name the directory"
            ),
            (SYMBOLS, _) => binaries = Some(parse(&name, &read_json(&mut entry, &name)?)?),
            (SOURCE, _) => sources = Some(parse(&name, &read_json(&mut entry, &name)?)?),
            (_, Some(manifest)) => {
                let inside = name.strip_prefix(TRACES).and_then(|rest| rest.strip_prefix('/'));
                let (inside, &modified) = inside
                    .and_then(|inside| manifest.files.get_key_value(inside))
                    .with_context(|| format!("its manifest does not list {name}"))?;
                check_size(&entry, &name, limit(inside.as_ref())?)?;
                match directory {
                    Some(it) => unpack(&mut entry, &name, &it.join(inside), modified.into())?,
                    None => copy(&mut entry, &name, &mut io::sink())?,
                }
            }
        }
    }
    archive.into_inner().finish()?;

    let manifest = manifest.ok_or_else(|| lacks(MANIFEST))?;
    let mut listed = manifest.files.keys().map(|inside| format!("{TRACES}/{inside}"));
    listed.try_for_each(|name| if seen.contains(&name) { Ok(()) } else { Err(lacks(&name)) })?;
    let symbols = Stored::new(binaries.ok_or_else(|| lacks(SYMBOLS))?, sources.unwrap_or_default());
    Ok((manifest.notes, symbols.map_err(damaged)?))
}

/// The name of a file or directory that lies inside the bundle.
fn checked_name(entry: &Entry<impl Read>) -> Result<String> {
    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    check_inside(&name)?;
    let kind = match entry.header().entry_type() {
        EntryType::Regular | EntryType::Directory => return Ok(name),
        EntryType::Symlink | EntryType::Link => "a link",
        EntryType::Char | EntryType::Block => "a device",
        EntryType::Fifo => "a named pipe",
        _ => "not a plain file",
    };
    bail!("{name} is {kind}, and a bundle holds only plain files")
}

fn check_inside(name: &str) -> Result<()> {
    let mut parts = Path::new(name).components();
    let is_inside = parts.all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside, "the path {name} leads outside the bundle");
    Ok(())
}

/// The most bytes that a file of a trace directory may have.
fn limit(inside: &Path) -> Result<u64> {
    let is_found = inside.components().count() <= MAX_DEPTH + 1;
    match inside.extension().and_then(|it| it.to_str()) {
        Some(EXTENSION) if is_found => Ok(MAX_TRACE_BYTES),
        Some(STATUS_EXTENSION) if is_found => Ok(MAX_STATUS_BYTES),
        _ if is_found && inside.ends_with(MARKER) => Ok(0),
        _ => bail!("{} does not belong in a trace directory", inside.display()),
    }
}

fn check_size(entry: &Entry<impl Read>, name: &str, limit: u64) -> Result<()> {
    let (size, most) = (words::bytes(entry.size()), words::bytes(limit));
    ensure!(entry.size() <= limit, "{name} has {size}, and the limit is {most}");
    Ok(())
}

fn read_manifest(entry: &mut Entry<impl Read>, packed: u64) -> Result<Manifest> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let text = read_json(entry, MANIFEST)?;
    // First, since a newer manifest may have other fields.
    let Versioned { version } = parse(MANIFEST, &text)?;
    ensure!(
        version <= VERSION,
        "it has format version {version}, and this pinwatch reads version {VERSION}: upgrade pinwatch"
    );
    let manifest: Manifest = parse(MANIFEST, &text)?;
    ensure!(manifest.files.len() <= MAX_FILES, too_many_files());
    inflate::check_size(packed, manifest.bytes)?;
    manifest.files.keys().try_for_each(|inside| check_inside(inside))?;
    Ok(manifest)
}

fn read_json(entry: &mut Entry<impl Read>, name: &str) -> Result<Vec<u8>> {
    check_size(entry, name, MAX_JSON_BYTES)?;
    let mut text = Vec::new();
    copy(entry, name, &mut text)?;
    Ok(text)
}

fn parse<T: DeserializeOwned>(name: &str, text: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(text).map_err(|error| damaged(format!("{name}: {error}")))?)
}

fn unpack(entry: &mut Entry<impl Read>, name: &str, to: &Path, modified: SystemTime) -> Result<()> {
    let create = || {
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(to)
    };
    let mut file = create().map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
            anyhow!("{name} collides with another of its files")
        }
        _ => cannot_unpack(error),
    })?;
    copy(entry, name, &mut file)?;
    file.set_modified(modified).map_err(cannot_unpack)
}

/// Unlike `io::copy`, tells a bad bundle from a full disk.
fn copy(entry: &mut Entry<impl Read>, name: &str, out: &mut impl Write) -> Result<()> {
    let (mut chunk, mut left) = (vec![0; 1 << 16], entry.size());
    while left > 0 {
        let length = entry.read(&mut chunk)?;
        ensure!(length > 0, damaged(format!("it ends inside {name}")));
        out.write_all(&chunk[..length]).map_err(cannot_unpack)?;
        left -= length as u64;
    }
    Ok(())
}

fn cannot_unpack(error: io::Error) -> anyhow::Error {
    let place = std::env::temp_dir();
    anyhow!("cannot unpack it in {}: {error}; set TMPDIR to another directory", place.display())
}

fn lacks(name: &str) -> io::Error {
    damaged(format!("it lacks {name}"))
}

fn too_many_files() -> String {
    format!("it holds more than the limit of {MAX_FILES} files")
}

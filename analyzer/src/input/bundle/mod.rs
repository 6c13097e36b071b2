//! One file that holds a run's traces, and all that reading them needs of binaries and sources.
//!
//! `docs/bundle.md` describes the format. Raise [`VERSION`] when an older reader would refuse or
//! misread what is written, and keep reading the earlier versions.

mod inflate;
mod read;
mod write;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::read::{Bundle, open};
pub use self::write::{Contents, write};
use super::scratch;
use crate::symbols::stored::Time;

const VERSION: u64 = 1;

const MANIFEST: &str = "pinwatch-bundle/manifest.json";
const SYMBOLS: &str = "pinwatch-bundle/symbols.json";
const SOURCE: &str = "pinwatch-bundle/source.json";
const TRACES: &str = "pinwatch-bundle/traces";
/// The ending of the files that say how a job ended.
const STATUS_EXTENSION: &str = "status";

const MAX_BYTES: u64 = 64 << 30;
const MAX_JSON_BYTES: u64 = 256 << 20;
const MAX_STATUS_BYTES: u64 = 1 << 20;
const MAX_FILES: usize = 250_000;

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u64,
    writer: String,
    /// What [`Self::files`] added up to, so that a reader can refuse too much at once.
    bytes: u64,
    /// The files under [`TRACES`], and when each was last written, which puts the runs in order.
    files: BTreeMap<String, Time>,
    notes: Vec<String>,
}

/// Goes by the name too, so that a bundle whose start is damaged is still refused as a bundle.
pub fn is_bundle(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    let mut start = [0; 2];
    let mut read_start = || File::open(path).and_then(|mut file| file.read_exact(&mut start));
    (!path.is_dir() && (name.ends_with(b".tar.gz") || name.ends_with(b".tgz")))
        || (path.is_file() && read_start().is_ok() && start == inflate::MAGIC)
}

/// A path for messages. A file that was unpacked is `BUNDLE/PATH`, wherever it lies for now.
pub fn shown(path: &Path) -> PathBuf {
    let mut parts = path.iter();
    match parts.any(|part| part.as_encoded_bytes().starts_with(scratch::PREFIX.as_bytes())) {
        true => parts.collect(),
        false => path.to_owned(),
    }
}

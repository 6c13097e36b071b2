//! What binaries and source files say about a run's stacks, in the form that a bundle stores.
//!
//! These are the frames alone. Whose frame each one is gets decided when the bundle is read.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::files::MAX_LINE_BYTES;
use super::search::Identity;
use crate::report::Location;

/// Far more calls than a compiler inlines at one address.
const MAX_INLINED: usize = 1024;

#[derive(Debug, Default)]
pub struct Stored {
    pub binaries: Vec<StoredBinary>,
    /// By the path of the file.
    pub sources: BTreeMap<String, StoredSource>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredBinary {
    pub name: BinaryName,
    pub(super) built: Option<Time>,
    pub(super) problem: Option<String>,
    /// By offset in the file, innermost first.
    pub frames: BTreeMap<u64, Vec<StoredFrame>>,
}

/// An [`Identity`] as text.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BinaryName {
    pub path: String,
    pub(super) build_id: String,
    pub(super) stamp: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredFrame {
    pub(super) function: Option<String>,
    pub(super) file: Option<String>,
    pub(super) line: Option<u32>,
    pub(super) column: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StoredSource {
    /// Code that was built before this may have come from an older text.
    pub(super) since: Time,
    pub lines: BTreeMap<u32, String>,
}

/// Nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(u64);

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH + Duration::from_nanos(time.0)
    }
}

impl Stored {
    /// Refuses what no binary or source file could have given.
    pub fn new(
        mut binaries: Vec<StoredBinary>,
        sources: BTreeMap<String, StoredSource>,
    ) -> Result<Self> {
        let mut frames = binaries.iter().flat_map(|binary| binary.frames.values());
        ensure!(
            frames.all(|inlined| (1..=MAX_INLINED).contains(&inlined.len())),
            "an address has no frame, or more than {MAX_INLINED}"
        );
        let mut lines = sources.values().flat_map(|source| source.lines.values());
        ensure!(
            lines.all(|line| line.len() <= MAX_LINE_BYTES && !line.contains('\n')),
            "a source line has a line break, or more than {MAX_LINE_BYTES} bytes"
        );
        binaries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { binaries, sources })
    }

    pub(super) fn binary(&self, identity: &Identity) -> Option<&StoredBinary> {
        let name = identity.name();
        self.binaries.get(self.binaries.binary_search_by(|it| it.name.cmp(&name)).ok()?)
    }

    pub(super) fn source_line(&self, location: &Location) -> Option<String> {
        let source = self.sources.get(location.file.as_ref()?)?;
        let is_current = source.since <= location.built?.into();
        source.lines.get(&location.line?).filter(|_| is_current).cloned()
    }
}

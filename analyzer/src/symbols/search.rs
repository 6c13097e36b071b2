//! Finds the files that belong to the very build that ran.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ReadCache};
use pinwatch_trace::{Module, facts};

use super::files::open_regular;
use super::stored::BinaryName;

/// What a trace knows of a binary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub path: PathBuf,
    build_id: Vec<u8>,
    /// Stands in for a missing build id.
    stamp: Option<String>,
}

impl Identity {
    pub fn new(module: &Module, stamp: Option<&str>) -> Self {
        // The kernel's mark on a program that was replaced while it ran.
        let path = module.path.strip_suffix(b" (deleted)").unwrap_or(&module.path);
        Self {
            path: OsStr::from_bytes(path).into(),
            build_id: module.build_id.clone(),
            stamp: stamp.map(str::to_owned),
        }
    }

    pub fn name(&self) -> BinaryName {
        let path = self.path.to_string_lossy().into_owned();
        BinaryName { path, build_id: hex(&self.build_id), stamp: self.stamp.clone() }
    }

    /// The same build, had it run from `directory`. A search for it ignores the original path.
    pub fn moved_to(&self, directory: &Path) -> Option<Self> {
        Some(Self { path: directory.join(self.path.file_name()?), ..self.clone() })
    }

    pub fn has_build_id(&self) -> bool {
        !self.build_id.is_empty()
    }

    fn matches(&self, file: &ElfFile) -> bool {
        self.build_id == file.build_id
            && (self.has_build_id() || self.stamp.as_ref() == Some(&file.stamp))
    }
}

#[derive(Clone)]
pub struct ElfFile {
    pub path: PathBuf,
    pub modified: SystemTime,
    pub has_lines: bool,
    pub has_all_names: bool,
    build_id: Vec<u8>,
    stamp: String,
    /// The name and checksum of its separate debug file.
    debug_link: Option<(PathBuf, u32)>,
}

impl ElfFile {
    fn read(path: PathBuf) -> Option<Self> {
        let file = open_regular(&path)?;
        let metadata = file.metadata().ok()?;
        let cache = ReadCache::new(file);
        let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
        let has = |section| elf.section_by_name(section).is_some();
        let debug_link = elf.gnu_debuglink().ok().flatten();
        Some(Self {
            path,
            modified: metadata.modified().ok()?,
            has_lines: has(".debug_line") || has(".zdebug_line"),
            has_all_names: has(".symtab"),
            build_id: elf.build_id().ok().flatten().unwrap_or_default().to_vec(),
            stamp: facts::module_stamp(&metadata),
            debug_link: debug_link.map(|(name, sum)| (OsStr::from_bytes(name).into(), sum)),
        })
    }
}

pub enum Found {
    /// The file that tells most about the code, and when that code was built.
    Match(ElfFile, SystemTime),
    OtherBuild,
    Nothing,
}

pub fn find(identity: &Identity, directories: &[PathBuf]) -> Found {
    let original = ElfFile::read(identity.path.clone());
    let mut matching: Vec<ElfFile> = (original.iter().cloned())
        .chain(copies(identity, directories).into_iter().filter_map(ElfFile::read))
        .filter(|file| identity.matches(file))
        .collect();
    if !matching.iter().any(|file| file.has_lines) {
        matching.extend(matching.iter().find_map(|file| linked_debug_file(file, directories)));
    }
    let built = matching.iter().map(|file| file.modified).min();
    let best = matching.into_iter().min_by_key(|file| (!file.has_lines, !file.has_all_names));
    match (best.zip(built), original) {
        (Some((best, built)), _) => Found::Match(best, built),
        (None, Some(_)) => Found::OtherBuild,
        (None, None) => Found::Nothing,
    }
}

/// Where else the binary, or its debug file, may be.
fn copies(identity: &Identity, directories: &[PathBuf]) -> Vec<PathBuf> {
    let mut places = Vec::new();
    if let [first, rest @ ..] = &identity.build_id[..] {
        let by_id = format!(".build-id/{first:02x}/{}.debug", hex(rest));
        places.extend(directories.iter().map(|directory| directory.join(&by_id)));
    }
    if let Some(name) = identity.path.file_name().map(Path::new) {
        for name in [name, &name.with_added_extension("debug")] {
            places.extend(places_for(name, &identity.path, directories));
        }
    }
    places.retain(|place| *place != identity.path);
    places
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Where debuggers look for a file that goes with `binary`.
fn places_for(name: &Path, binary: &Path, directories: &[PathBuf]) -> Vec<PathBuf> {
    let beside = binary.with_file_name(name);
    let mirrored = beside.strip_prefix("/").unwrap_or(&beside);
    let mut places = vec![beside.clone(), binary.with_file_name(".debug").join(name)];
    places.extend(directories.iter().flat_map(|root| [root.join(name), root.join(mirrored)]));
    places
}

fn linked_debug_file(binary: &ElfFile, directories: &[PathBuf]) -> Option<ElfFile> {
    let (name, sum) = binary.debug_link.as_ref()?;
    let places = places_for(name, &binary.path.canonicalize().ok()?, directories);
    places.into_iter().filter_map(ElfFile::read).find(|file| {
        file.build_id == binary.build_id
            && (!file.build_id.is_empty()
                || open_regular(&file.path).and_then(checksum) == Some(*sum))
    })
}

fn checksum(mut file: File) -> Option<u32> {
    let (mut hasher, mut chunk) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut chunk).ok()? {
            0 => return Some(hasher.finalize()),
            length => hasher.update(&chunk[..length]),
        }
    }
}

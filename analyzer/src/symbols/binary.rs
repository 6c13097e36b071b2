//! Looks up addresses in one executable or library.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use dashmap::DashMap;

use super::names;
use super::search::{self, ElfFile, Found, Identity};
use super::stored::{StoredBinary, StoredFrame};
use crate::report::{Location, file_name};

/// Debug information can name further files, and blazesym may block on opening one.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Binary {
    path: String,
    built: Option<SystemTime>,
    /// Why the binary gives no source lines, worded for the user.
    pub problem: Option<String>,
    reader: Mutex<Option<Reader>>,
    known: DashMap<u64, Vec<Location>>,
}

impl Binary {
    pub fn open(identity: &Identity, directories: &[PathBuf]) -> Self {
        let path = identity.path.to_string_lossy().into_owned();
        let found = search::find(identity, directories);
        let problem = problem(&found, identity, &path);
        let (reader, built) = match found {
            Found::Match(file, built) => (Reader::start(file, directories.to_vec()), Some(built)),
            Found::OtherBuild | Found::Nothing => (None, None),
        };
        Self { path, built, problem, reader: Mutex::new(reader), known: DashMap::new() }
    }

    /// For a trace from a bundle. Only if the bundle has no lines for it is the binary searched for,
    /// and only in `directories`.
    pub fn of_bundle(
        identity: &Identity,
        stored: Option<&StoredBinary>,
        directories: &[PathBuf],
    ) -> Self {
        let path = identity.path.to_string_lossy().into_owned();
        let problem = match stored {
            Some(stored) => stored.problem.clone(),
            None => Some(format!("the bundle has no symbols for {path}")),
        };
        if problem.is_some()
            && let Some(moved) = directories.first().and_then(|first| identity.moved_to(first))
            && let copy @ Self { problem: None, .. } = Self::open(&moved, directories)
        {
            return Self { path, ..copy };
        }
        let built = stored.and_then(|stored| stored.built).map(SystemTime::from);
        let binary = Self { path, built, problem, reader: Mutex::new(None), known: DashMap::new() };
        for (&offset, frames) in stored.iter().flat_map(|stored| &stored.frames) {
            let location = |frame: &StoredFrame| Location {
                function: frame.function.clone(),
                file: frame.file.clone(),
                line: frame.line,
                column: frame.column,
                ..binary.location(offset, "", None)
            };
            binary.known.insert(offset, frames.iter().map(location).collect());
        }
        binary
    }

    /// The addresses that have been looked up so far.
    pub fn store(&self, identity: &Identity) -> StoredBinary {
        let frame = |location: &Location| {
            let Location { function, file, line, column, .. } = location.clone();
            StoredFrame { function, file, line, column }
        };
        let known = self.known.iter();
        StoredBinary {
            name: identity.name(),
            built: self.built.map(Into::into),
            problem: self.problem.clone(),
            frames: known.map(|it| (*it.key(), it.iter().map(frame).collect())).collect(),
        }
    }

    /// At least one location, innermost first.
    pub fn locate(&self, offset: u64) -> Vec<Location> {
        if let Some(known) = self.known.get(&offset) {
            return known.clone();
        }
        let locations = match self.symbol_at(offset) {
            Some(symbol) => (symbol.inlined.iter().rev())
                .map(|call| self.location(offset, &call.name, call.code_info.as_ref()))
                .chain([self.location(offset, &symbol.name, symbol.code_info.as_deref())])
                .collect(),
            None => vec![self.location(offset, "", None)],
        };
        self.known.insert(offset, locations.clone());
        locations
    }

    fn symbol_at(&self, offset: u64) -> Option<Sym<'static>> {
        let mut guard = self.reader.lock().unwrap_or_else(PoisonError::into_inner);
        // A reader that fails to answer is not put back.
        let reader = guard.take()?;
        reader.offsets.send(offset).ok()?;
        let symbol = reader.symbols.recv_timeout(LOOKUP_TIMEOUT).ok()?;
        *guard = Some(reader);
        symbol
    }

    fn location(&self, offset: u64, symbol: &str, code: Option<&CodeInfo>) -> Location {
        let file = code.map(|code| tidy(&code.to_path()));
        Location {
            function: (!symbol.is_empty()).then(|| names::as_written(symbol, file.as_deref())),
            file,
            line: code.and_then(|code| code.line).filter(|&line| line != 0),
            column: code.and_then(|code| code.column).filter(|&at| at != 0).map(u32::from),
            module: Some(self.path.clone()),
            offset: Some(format!("{offset:#x}")),
            built: self.built,
        }
    }
}

fn tidy(path: &Path) -> String {
    path.components().collect::<PathBuf>().to_string_lossy().into_owned()
}

fn problem(found: &Found, identity: &Identity, path: &str) -> Option<String> {
    let name = file_name(path);
    Some(match found {
        Found::Match(file, _) if file.has_lines => return None,
        Found::Match(file, _) if file.has_all_names => {
            format!("{name} has no debug information: build with -g")
        }
        Found::Match(..) => format!(
            "{name} is stripped: build with -g, or name the directory of its debug file with \
             --symbols"
        ),
        Found::OtherBuild if identity.has_build_id() => {
            format!("{name} was rebuilt since the run, so it is shown without lines")
        }
        Found::OtherBuild => format!(
            "{name} has no build id and its size or date has changed since the run, so it is \
             shown without lines"
        ),
        Found::Nothing => format!(
            "{path} cannot be read here, so it is shown without lines: name a directory that \
             holds it with --symbols"
        ),
    })
}

/// A symbolizer cannot leave its thread, and one for each of the callers' threads would parse
/// the file many times over. The thread ends when this is dropped.
struct Reader {
    offsets: Sender<u64>,
    symbols: Receiver<Option<Sym<'static>>>,
}

impl Reader {
    fn start(file: ElfFile, directories: Vec<PathBuf>) -> Option<Self> {
        let ((offsets, asked), (answers, symbols)) = (channel(), channel());
        let serve = move || {
            let builder = Symbolizer::builder().enable_demangling(false).enable_auto_reload(false);
            let symbolizer = builder.set_debug_dirs(Some(directories)).build();
            let look_up = |offset, debug_syms| {
                let source = Source::Elf(Elf { debug_syms, ..Elf::new(&file.path) });
                symbolizer.symbolize_single(&source, Input::VirtOffset(offset)).ok()?.into_sym()
            };
            for offset in asked {
                let with_lines = file.has_lines.then(|| look_up(offset, true)).flatten();
                let symbol = with_lines.or_else(|| look_up(offset, false));
                if answers.send(symbol.map(Sym::into_owned)).is_err() {
                    return;
                }
            }
        };
        std::thread::Builder::new().name("symbols".into()).spawn(serve).ok()?;
        Some(Self { offsets, symbols })
    }
}

//! Turns the raw stacks of a trace into functions, files and lines, and finds the user's own frame.

mod api;
mod binary;
mod collector;
mod files;
mod names;
mod origin;
mod search;
pub mod stored;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use dashmap::{DashMap, DashSet};
use pinwatch_trace::{Catalog, Frame, facts};

use binary::Binary;
pub use collector::Collector;
use origin::Origin;
use search::Identity;
use stored::Stored;

use crate::report::Location;

const SYSTEM_DEBUG_DIRECTORY: &str = "/usr/lib/debug";

#[derive(Clone, Debug, Default)]
pub struct Stack {
    /// Innermost first, with inlined calls expanded.
    pub frames: Vec<Location>,
    /// The user's own frame.
    pub site: Option<Location>,
    /// The name that the user called, where the stack shows it. It does not show the hooked
    /// function itself, so this is `None` if the user called that directly.
    pub api: Option<String>,
    /// Where the stack leads through a library other than the runtimes: the positions of that
    /// library's entry and of the frame that called it.
    pub library: Option<(usize, usize)>,
}

/// Reads each binary once, however many ranks loaded it.
pub struct Symbols {
    directories: Vec<PathBuf>,
    binaries: DashMap<Identity, Arc<OnceLock<Arc<Binary>>>>,
    notes: DashSet<String>,
    /// Takes the place of the files that a trace names, none of which is then opened.
    bundled: Option<Arc<Stored>>,
}

impl Symbols {
    /// `extra_dirs` may hold copies of the job's binaries, or their separate debug files.
    pub fn new(extra_dirs: &[PathBuf]) -> Self {
        let directories = [extra_dirs, &[SYSTEM_DEBUG_DIRECTORY.into()]].concat();
        Self { directories, binaries: DashMap::new(), notes: DashSet::new(), bundled: None }
    }

    pub fn of_bundle(stored: Arc<Stored>, extra_dirs: &[PathBuf]) -> Self {
        Self { directories: extra_dirs.to_vec(), bundled: Some(stored), ..Self::new(&[]) }
    }

    pub fn stack(&self, catalog: &Catalog, stack_id: u32) -> Stack {
        let (mut frames, mut problems) = (Vec::new(), Vec::new());
        for &frame in catalog.stacks.get(&stack_id).into_iter().flatten() {
            let (locations, binary) = self.locate(catalog, frame);
            frames.extend(locations);
            problems.resize(frames.len(), binary.and_then(|binary| binary.problem.clone()));
        }
        let origins = origin::of_each(&frames);
        let site = origin::site(&frames, &origins);
        for index in site.map_or(0..0, |site| 0..site + 1) {
            if origins[index] == Origin::Own || Some(index) == site {
                problems[index].take().map(|note| self.notes.insert(note));
            }
        }
        let in_runtime = origins.iter().take_while(|&&origin| origin == Origin::Runtime).count();
        let api = frames[..in_runtime]
            .iter()
            .rev()
            .find_map(|frame| api::public_name(frame.function.as_deref()?));
        Stack {
            site: site.map(|site| frames[site].clone()),
            api,
            library: origin::library(&frames, &origins),
            frames,
        }
    }

    /// The text of the line, unless the file has changed since the code was made from it.
    pub fn source_line(&self, location: &Location) -> Option<String> {
        if let Some(stored) = &self.bundled {
            return stored.source_line(location);
        }
        let file = location.file.as_deref()?;
        let text = files::source(file.as_ref(), location.built?)?;
        // Only the trace vouches for a script's path, which must not pull any file into a report.
        let is_script = || file.ends_with(".py") || text.starts_with("#!");
        (location.module.is_some() || is_script()).then(|| files::line(&text, location.line?))?
    }

    /// Why the stacks asked for so far lack lines that the user would look for.
    pub fn notes(&self) -> Vec<String> {
        let mut notes: Vec<String> = self.notes.iter().map(|note| note.clone()).collect();
        notes.sort();
        notes
    }

    fn locate(&self, catalog: &Catalog, frame: Frame) -> (Vec<Location>, Option<Arc<Binary>>) {
        if frame.module() == Frame::SCRIPT {
            return (script_location(catalog, frame).into_iter().collect(), None);
        }
        // The call itself lies just before the address that it returns to.
        let address = frame.address().wrapping_sub(1);
        let Some(module) = catalog.modules.get(&frame.module()) else {
            let offset = Some(format!("{address:#x}"));
            return (vec![Location { offset, ..Location::default() }], None);
        };
        let stamp = catalog.fact(&format!("{}{}", facts::MODULE_STAMP, frame.module()));
        let binary = self.binary(Identity::new(module, stamp));
        (binary.locate(address.wrapping_sub(module.bias)), Some(binary))
    }

    fn binary(&self, identity: Identity) -> Arc<Binary> {
        // The map's lock is not held while the files are searched for.
        let cell = self.binaries.entry(identity.clone()).or_default().clone();
        let open = || match &self.bundled {
            Some(all) => Binary::of_bundle(&identity, all.binary(&identity), &self.directories),
            None => Binary::open(&identity, &self.directories),
        };
        cell.get_or_init(|| Arc::new(open())).clone()
    }
}

fn script_location(catalog: &Catalog, frame: Frame) -> Option<Location> {
    let script = catalog.script_frames.get(&frame.address().try_into().ok()?)?;
    let read = catalog.fact(facts::SCRIPTS_READ);
    let since_epoch = read.and_then(|text| text.parse().ok()).map(Duration::from_nanos);
    Some(Location {
        function: Some(script.function.clone()),
        file: Some(script.file.clone()),
        line: Some(script.line).filter(|&line| line != 0),
        built: since_epoch.map(|since| SystemTime::UNIX_EPOCH + since),
        ..Location::default()
    })
}

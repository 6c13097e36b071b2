//! The lines of Python on the calling thread's stack, each with an id.
//!
//! Hooks run in any thread, with or without the GIL, and inside the interpreter's own allocator.
//! So this takes no lock of Python's, runs none of its code but two getters, and writes nothing.

mod interpreter;
mod layout;
mod lines;
mod memory;
mod walk;

use pinwatch_trace::{Affects, Entry, Frame, Module, ScriptFrame, facts};
use pinwatch_tracker::{Cap, Gap};
use rustc_hash::FxHashMap;

use super::FRAMES;
use crate::os::sys;
use interpreter::Interpreter;
use memory::Reader;
use walk::Place;

/// Generated code makes new lines without end.
const LINES: Cap = Cap::lossy(
    30_000,
    &Gap {
        name: "python-lines",
        affects: Affects::Detail,
        text: "there were too many different lines of Python, so later stacks end before a new one",
    },
);
/// Code that is freed may be followed by other code with all the same addresses, so what is known
/// by address is soon forgotten.
const MEMORY_NANOSECONDS: u64 = 5_000_000;

pub struct Python {
    interpreter: Option<&'static Interpreter>,
    recent: FxHashMap<Place, u32>,
    recent_since: u64,
    ids: FxHashMap<&'static ScriptFrame, u32>,
    /// By id; `None` once it is in the trace.
    unwritten: Vec<Option<&'static ScriptFrame>>,
    started: u64,
    main_thread: u32,
    has_stated_facts: bool,
}

impl Python {
    pub fn new() -> Self {
        let known = interpreter::found().and_then(|found| found.as_ref().ok());
        Self {
            interpreter: known.filter(|_| memory::is_allowed()),
            recent: FxHashMap::default(),
            recent_since: 0,
            ids: FxHashMap::default(),
            unwritten: Vec::new(),
            started: sys::now(),
            main_thread: std::process::id(),
            has_stated_facts: false,
        }
    }

    /// An address in the module of an interpreter that can be read.
    #[inline]
    pub fn interpreter_address(&self) -> Option<u64> {
        self.interpreter.map(|python| python.get_thread_state as u64)
    }

    /// What the trace should say of Python, now that `module` is loaded.
    pub fn fact(&mut self, module: &Module) -> Option<Entry> {
        if self.has_stated_facts {
            return None;
        }
        let blind = |why: &str| {
            let key = [facts::BLIND_SPOT, "python"].concat();
            Entry::Fact(key, format!("stacks show no lines of Python, since {why}"))
        };
        let name = module.path.rsplit(|&byte| byte == b'/').next()?;
        let fact = match (self.interpreter, interpreter::found()) {
            (Some(_), _) => Entry::Fact(facts::SCRIPTS_READ.into(), self.started.to_string()),
            (None, Some(Ok(_))) => blind("this system denies process_vm_readv"),
            (None, Some(Err(version))) => {
                blind(&format!("version {version} is not one of CPython 3.9 to 3.14"))
            }
            (None, None) if name.starts_with(b"libpython") => {
                blind("the interpreter was loaded after the program had started")
            }
            (None, None) => return None,
        };
        self.has_stated_facts = true;
        Some(fact)
    }

    /// Appends the calling thread's frames, innermost first.
    pub fn capture(&mut self, frames: &mut Vec<Frame>) -> Result<(), Option<&'static Gap>> {
        let Some(python) = self.interpreter else { return Ok(()) };
        let now = sys::roughly_now();
        if now.wrapping_sub(self.recent_since) > MEMORY_NANOSECONDS {
            self.recent.clear();
            memory::forget_pages();
            self.recent_since = now;
        }
        // Some frames are the interpreter's own, and damaged ones may form a loop.
        let reader = python.reader(self.main_thread);
        let places = walk::places(python, reader)
            .enumerate()
            .take_while(|(walked, _)| FRAMES.check(walked / 2 + 1).is_ok());
        for place in places.filter_map(|(_, place)| place) {
            FRAMES.check(frames.len() + 1)?;
            frames.push(Frame::new(Frame::SCRIPT, self.id(python, reader, place)?.into()));
        }
        Ok(())
    }

    pub fn take_unwritten(&mut self, frame: Frame) -> Option<Entry> {
        let id = (frame.module() == Frame::SCRIPT).then_some(frame.address() as u32)?;
        Some(Entry::ScriptFrame(id, self.unwritten.get_mut(id as usize)?.take()?.clone()))
    }

    #[cold]
    pub fn line_of(&self, frame: Frame) -> Option<String> {
        let id = (frame.module() == Frame::SCRIPT).then_some(frame.address() as u32)?;
        let (script, _) = self.ids.iter().find(|&(_, &known)| known == id)?;
        Some(format!("{}:{}", script.file, script.line))
    }

    fn id(
        &mut self,
        python: &Interpreter,
        reader: Reader,
        place: Place,
    ) -> Result<u32, Option<&'static Gap>> {
        if let Some(&id) = self.recent.get(&place) {
            return Ok(id);
        }
        let line = place.describe(python, reader).ok_or(None)?;
        let id = self.ids.get(&line).copied().map_or_else(|| self.add(line), Ok)?;
        self.recent.insert(place, id);
        Ok(id)
    }

    fn add(&mut self, line: ScriptFrame) -> Result<u32, Option<&'static Gap>> {
        LINES.check(self.unwritten.len() + 1)?;
        let (id, line) = (self.unwritten.len() as u32, &*Box::leak(Box::new(line)));
        self.unwritten.push(Some(line));
        self.ids.insert(line, id);
        Ok(id)
    }
}

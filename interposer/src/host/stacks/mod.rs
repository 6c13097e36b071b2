//! Captures call stacks, and gives each distinct one an id.

mod frames;
mod python;
mod reader;
mod recent;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use framehop::{
    ExplicitModuleSectionInfo, FrameAddress, MustNotAllocateDuringUnwind, Unwinder as _,
};
use pinwatch_trace::{Affects, Entry, Frame, Module, Span, facts, libraries};
use pinwatch_tracker::{Cap, Frames, Gap};
use rustc_hash::FxHashMap;

use crate::host::modules::{self, Loaded};
use crate::os::arch::{self, UnwindCache, Unwinder};
use crate::os::thread::Thread;
use python::Python;
use reader::stack_reader;

/// Lossless, since the libraries that a verdict depends on are in the innermost frames.
const FRAMES: Cap = Cap::lossless(48, "frames");
/// Recursion makes new stacks without end.
const DEEP_STACKS: Cap = Cap::lossy(
    20_000,
    &Gap {
        name: "stacks",
        affects: Affects::Detail,
        text: "there were too many different call stacks, so later ones have only their inner frames",
    },
);
const SHALLOW_FRAMES: usize = 3;

/// Whose code an address lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Program,
    Ours,
    Libc,
    Communication,
    FortranBinding,
    /// It was loaded since the last look, or was generated.
    Unknown,
}

impl Code {
    fn of(module: &Module) -> Option<Self> {
        let file = module.path.rsplit(|&byte| byte == b'/').next()?;
        let is_among = |names: &[&str]| names.iter().any(|name| file.starts_with(name.as_bytes()));
        match libraries::find(file) {
            _ if is_among(&["libc.so", "libc-2.", "ld-"]) => Some(Self::Libc),
            _ if is_among(&["libmpi_mpifh", "libmpi_usempi", "libmpifort", "libmpichfort"]) => {
                Some(Self::FortranBinding)
            }
            library => library.map(|_| Self::Communication),
        }
    }
}

pub struct Stacks {
    unwinder: Unwinder<&'static [u8], MustNotAllocateDuringUnwind>,
    cache: UnwindCache<MustNotAllocateDuringUnwind>,
    /// What is loaded now, by address.
    loaded: Vec<(Span, u16)>,
    ours: Span,
    /// The modules that keep a registration cache, or whose hooks serve one.
    network_layers: Vec<u16>,
    /// The communication libraries, and with them libc and the loader.
    libraries: FxHashMap<u16, Code>,
    python: Python,
    interpreter: Span,
    module_ids: FxHashMap<Module, u16>,
    ids: FxHashMap<&'static [Frame], u32>,
    /// By id less one; `None` once it is in the trace. Most stacks never get there.
    unwritten: Vec<Option<&'static [Frame]>>,
    /// By id less one.
    through_network_layer: Vec<bool>,
    scratch: Vec<Frame>,
    recent: recent::Recent<u32>,
    /// The native frames up to the interpreter.
    recent_below_script: recent::Recent<Box<[Frame]>>,
    recent_frames: recent::Recent<Frames>,
    latest_frames: Frames,
    /// By module: its `.eh_frame_hdr`.
    unwind_indexes: FxHashMap<u16, Span>,
    links: Vec<recent::Link>,
    /// What the latest stack lacks, until the tracker has been told.
    pub gap: Option<&'static Gap>,
}

impl Stacks {
    pub fn new() -> Self {
        Self {
            unwinder: Unwinder::new(),
            cache: UnwindCache::new_in(),
            loaded: Vec::new(),
            ours: Span::default(),
            network_layers: Vec::new(),
            libraries: FxHashMap::default(),
            python: Python::new(),
            interpreter: Span::default(),
            module_ids: FxHashMap::default(),
            ids: FxHashMap::default(),
            unwritten: Vec::new(),
            through_network_layer: Vec::new(),
            scratch: Vec::new(),
            recent: recent::Recent::new(),
            recent_below_script: recent::Recent::new(),
            recent_frames: recent::Recent::new(),
            latest_frames: Frames::default(),
            unwind_indexes: FxHashMap::default(),
            links: Vec::new(),
            gap: None,
        }
    }

    /// Returns the entries for modules that are new, and the spans of those that are gone.
    pub fn set_modules(&mut self, now: Vec<Loaded>) -> (Vec<Entry>, Vec<Span>) {
        let (before, mut entries) = (std::mem::take(&mut self.loaded), Vec::new());
        let mut arrived = Vec::new();
        for Loaded { module, is_ours, unwind_tables } in now {
            let next_id =
                u16::try_from(self.module_ids.len() + 1).ok().filter(|&id| id != Frame::SCRIPT);
            let id = match (self.module_ids.get(&module), next_id) {
                (Some(&id), _) => id,
                (None, Some(id)) => {
                    self.module_ids.insert(module.clone(), id);
                    entries.push(Entry::Module(id, module.clone()));
                    self.network_layers.extend(is_network_layer(&module).then_some(id));
                    self.libraries.extend(Code::of(&module).map(|code| (id, code)));
                    entries.extend(stamp(id, &module));
                    entries.extend(self.python.fact(&module));
                    id
                }
                (None, None) => continue,
            };
            if is_ours {
                self.ours = module.span;
            }
            if self.python.interpreter_address().is_some_and(|at| module.span.range().contains(&at))
            {
                self.interpreter = module.span;
            }
            self.loaded.push((module.span, id));
            self.unwind_indexes.extend(unwind_tables.map(|(index, _)| (id, index)));
            if before.binary_search(&(module.span, id)).is_err() {
                arrived.push(unwind_module(&module, unwind_tables));
            }
        }
        self.loaded.sort_unstable();
        self.recent.forget();
        self.recent_below_script.forget();
        self.recent_frames.forget();
        let gone: Vec<Span> = before
            .iter()
            .filter(|old| self.loaded.binary_search(old).is_err())
            .map(|&(span, _)| span)
            .collect();
        gone.iter().for_each(|span| self.unwinder.remove_module(span.start));
        arrived.into_iter().for_each(|module| self.unwinder.add_module(module));
        (entries, gone)
    }

    /// The id of the calling thread's stack, without this library's frames. Where it runs
    /// Python, the script's lines take the place of the interpreter and all that called it.
    #[inline(always)]
    pub fn capture(&mut self) -> u32 {
        let thread = Thread::current();
        let origin = thread.origin.get() as u64;
        let has_script = self.python.interpreter_address().is_some() && self.capture_script();
        let known = match has_script {
            // An interrupted instruction has left no return address to be known by.
            _ if thread.interrupted.get().ip != 0 => None,
            false => self.recent.find(origin).copied(),
            true => self.recent_with_script(origin),
        };
        known.unwrap_or_else(|| self.unwind(has_script))
    }

    /// Puts the script's frames into `scratch`, and returns whether there are any.
    #[inline(never)]
    fn capture_script(&mut self) -> bool {
        self.scratch.clear();
        self.gap = self.python.capture(&mut self.scratch).err().flatten().or(self.gap);
        !self.scratch.is_empty()
    }

    #[inline(never)]
    fn recent_with_script(&mut self, origin: u64) -> Option<u32> {
        let native = self.recent_below_script.find(origin)?;
        self.scratch.extend_from_slice(native);
        self.scratch.rotate_right(native.len());
        Some(self.intern())
    }

    /// Adds the native frames to those of the script, which `scratch` has.
    #[cold]
    fn unwind(&mut self, has_script: bool) -> u32 {
        self.scratch.retain(|_| has_script);
        let origin = Thread::current().origin.get();
        // SAFETY: the tracker runs only inside work that began in that frame.
        let own = unsafe { arch::registers_at(origin) };
        let interrupted = Some(Thread::current().interrupted.get()).filter(|it| it.ip != 0);
        let (ip, mut registers) = interrupted.map_or(own, arch::Frame::registers);
        let mut read = stack_reader(registers.sp());
        let Some(mut at) = FrameAddress::from_return_address(ip) else { return 0 };
        let (script_frames, origin) = (self.scratch.len(), origin as u64);
        let mut may_be_recent = interrupted.is_none();
        self.links.clear();
        self.links.push((origin + 8, ip));
        if let Some(interrupted) = interrupted {
            at = FrameAddress::from_instruction_pointer(ip);
            self.scratch.push(self.frame(interrupted.after_access));
        }
        // Our own frames are left out, and damaged ones may form a loop.
        while FRAMES.check(self.links.len() / 2).is_ok() {
            if at.is_return_address() && !self.ours.range().contains(&at.address()) {
                if script_frames > 0 && self.interpreter.range().contains(&at.address()) {
                    break;
                }
                let frame = self.frame(at.address());
                self.scratch.push(frame);
                let native_frames = self.scratch.len() - script_frames;
                if frame.module() == 0 || FRAMES.check(native_frames + 1).is_err() {
                    break;
                }
            }
            let before = registers;
            let caller = self.unwinder.unwind_frame(at, &mut registers, &mut self.cache, &mut read);
            let Some(caller) = caller.ok().flatten().and_then(FrameAddress::from_return_address)
            else {
                break;
            };
            at = caller;
            let word = arch::return_address_word([&before, &registers], at.address(), &mut read);
            may_be_recent &= word.is_some();
            self.links.push(word.unwrap_or_default());
        }
        if may_be_recent && script_frames > 0 {
            let native = self.scratch[script_frames..].into();
            self.recent_below_script.add(origin, &self.links, native);
        }
        self.scratch.rotate_left(script_frames);
        let id = self.intern();
        if may_be_recent && script_frames == 0 {
            self.recent.add(origin, &self.links, id);
        }
        id
    }

    /// As [`Self::capture`], for a stack that another unwinder has walked.
    pub fn id_of(&mut self, return_addresses: &[u64]) -> u32 {
        let foreign = return_addresses.iter().filter(|at| !self.ours.range().contains(at));
        self.scratch = foreign.map(|&address| self.frame(address)).collect();
        self.intern()
    }

    /// The program's frames in a stack, innermost first, for a message. Only the analyzer knows
    /// the lines of compiled code.
    #[cold]
    pub fn places_of(&self, id: u32) -> Vec<String> {
        let frames = self.frames_of(id).unwrap_or_default();
        let native = |frame: &Frame| {
            let (module, _) = self.module_ids.iter().find(|&(_, &id)| id == frame.module())?;
            let name = module.path.rsplit(|&byte| byte == b'/').next()?.escape_ascii();
            // The call lies just before the address that it returns to.
            Some(format!("{name}+{:#x}", frame.address().wrapping_sub(module.bias + 1)))
        };
        let lines: Vec<_> = frames.iter().filter_map(|&it| self.python.line_of(it)).collect();
        let own = frames.iter().filter(|it| !self.libraries.contains_key(&it.module()));
        if lines.is_empty() { own.filter_map(native).collect() } else { lines }
    }

    #[cold]
    pub fn is_through_library(&self, id: u32) -> bool {
        let is_library =
            |it: &Frame| self.libraries.get(&it.module()) == Some(&Code::Communication);
        self.frames_of(id).is_some_and(|frames| frames.iter().any(is_library))
    }

    fn frames_of(&self, id: u32) -> Option<&[Frame]> {
        self.ids.iter().find(|&(_, &known)| known == id).map(|(&frames, _)| frames)
    }

    pub fn is_through_network_layer(&self, id: u32) -> bool {
        self.through_network_layer.get((id as usize).wrapping_sub(1)) == Some(&true)
    }

    pub fn code_at(&self, address: u64) -> Code {
        match self.frame(address).module() {
            _ if self.ours.range().contains(&address) => Code::Ours,
            0 => Code::Unknown,
            module => self.libraries.get(&module).copied().unwrap_or(Code::Program),
        }
    }

    /// Whether a system call there is made by libc, or for it by a cache's hook.
    pub fn is_heard_code(&self, address: u64) -> bool {
        matches!(self.code_at(address), Code::Libc | Code::Communication)
    }

    /// What the trace still lacks before a record may refer to this stack.
    #[inline(always)]
    pub fn take_unwritten(&mut self, id: u32) -> Option<Entry> {
        let frames = (*self.unwritten.get((id as usize).wrapping_sub(1))?)?;
        Some(self.next_entry(id, frames))
    }

    #[cold]
    fn next_entry(&mut self, id: u32, frames: &[Frame]) -> Entry {
        frames.iter().find_map(|&frame| self.python.take_unwritten(frame)).unwrap_or_else(|| {
            self.unwritten[id as usize - 1] = None;
            Entry::Stack(id, frames.to_vec())
        })
    }

    fn frame(&self, address: u64) -> Frame {
        let after = self.loaded.partition_point(|(span, _)| span.start <= address);
        let module =
            self.loaded[..after].last().filter(|(span, _)| address < span.end).map(|&(_, id)| id);
        if module.is_none() {
            modules::ask_for_refresh();
        }
        Frame::new(module.unwrap_or(0), address)
    }

    fn intern(&mut self) -> u32 {
        if let Err(gap) = DEEP_STACKS.check(self.ids.len() + 1)
            && !self.ids.contains_key(&self.scratch[..])
        {
            self.gap = gap;
            let native = self.scratch.partition_point(|frame| frame.module() != Frame::SCRIPT);
            self.scratch.truncate(native + SHALLOW_FRAMES);
            self.scratch.drain(native.min(SHALLOW_FRAMES)..native);
        }
        if let Some(&id) = self.ids.get(&self.scratch[..]) {
            return id;
        }
        let frames: &'static [Frame] = self.scratch.clone().leak();
        self.unwritten.push(Some(frames));
        self.through_network_layer
            .push(frames.iter().any(|it| self.network_layers.contains(&it.module())));
        self.ids.insert(frames, self.unwritten.len() as u32);
        self.unwritten.len() as u32
    }
}

fn is_network_layer(module: &Module) -> bool {
    libraries::find(&module.path).is_some_and(|library| library.is_network_layer)
}

/// Without a build id, only this tells the analyzer that the file is still the one that ran.
fn stamp(id: u16, module: &Module) -> Option<Entry> {
    let path = module.build_id.is_empty().then(|| OsStr::from_bytes(&module.path))?;
    let stamp = facts::module_stamp(&std::fs::metadata(path).ok()?);
    Some(Entry::Fact(format!("{}{id}", facts::MODULE_STAMP), stamp))
}

fn unwind_module(module: &Module, tables: Option<(Span, Span)>) -> framehop::Module<&'static [u8]> {
    // SAFETY: the tables are mapped while the module is. They are read only for an address on a
    // live stack, and a module with a frame on a live stack is loaded.
    let bytes = |span: Span| unsafe {
        std::slice::from_raw_parts(span.start as *const u8, span.len() as usize)
    };
    let in_file =
        |span: Span| span.start.wrapping_sub(module.bias)..span.end.wrapping_sub(module.bias);
    let sections = ExplicitModuleSectionInfo {
        eh_frame_hdr_svma: tables.map(|(index, _)| in_file(index)),
        eh_frame_hdr: tables.map(|(index, _)| bytes(index)),
        eh_frame_svma: tables.map(|(_, table)| in_file(table)),
        eh_frame: tables.map(|(_, table)| bytes(table)),
        ..Default::default()
    };
    framehop::Module::new(String::new(), module.span.range(), module.bias, sections)
}

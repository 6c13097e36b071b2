//! Finds the CPython that the program was linked with, and reads its objects.

use std::ffi::CStr;
use std::sync::OnceLock;

use arrayvec::ArrayString;

use super::layout::{self, Layout};
use super::memory::{Fields, ROOM, Reader};
use crate::dispatch::invoke;
use crate::os::elf::{self, Object};
use crate::os::sys;
use crate::os::thread::Thread;

/// Longer names and tables of lines are taken for damage.
const LONGEST_STRING: u64 = 4096;
const LONGEST_TABLE: u64 = 16 << 20;

/// Set before the program starts, and never waited for.
static FOUND: OnceLock<Result<Interpreter, Version>> = OnceLock::new();

/// What is loaded this early can never be unloaded, so its functions stay safe to call.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = look_for_interpreter;

pub type Version = ArrayString<16>;

pub struct Interpreter {
    pub layout: &'static Layout,
    /// `PyGILState_GetThisThreadState`, whose address also tells the interpreter's module.
    pub get_thread_state: usize,
    is_initialized: usize,
    code_type: u64,
    string_type: u64,
    bytes_type: u64,
}

extern "C" fn look_for_interpreter() {
    if let Some(found) = sys::preserving_errno(|| elf::find(examine)) {
        let _ = FOUND.set(found);
    }
}

fn examine(object: &Object) -> Option<Result<Interpreter, Version>> {
    // SAFETY: the function may be called before the interpreter starts, and returns a C string.
    let banner = unsafe { CStr::from_ptr(invoke(object.symbol("Py_GetVersion")?, []) as _) };
    let version = banner.to_str().ok().and_then(|banner| banner.split(' ').next());
    let version = version.and_then(|version| Version::from(version).ok()).unwrap_or_default();
    // An executable that refers to a library's type has the one copy of it that is used.
    let type_named = |name| elf::first(name).map(|address| address as u64);
    let describe = || {
        Some(Interpreter {
            layout: layout::of(&version, object.symbol("_Py_MergeZeroLocalRefcount").is_some())?,
            get_thread_state: object.symbol("PyGILState_GetThisThreadState")?,
            is_initialized: object.symbol("Py_IsInitialized")?,
            code_type: type_named("PyCode_Type")?,
            string_type: type_named("PyUnicode_Type")?,
            bytes_type: type_named("PyBytes_Type")?,
        })
    };
    Some(describe().ok_or(version))
}

/// The error is the version of an interpreter that cannot be read.
pub fn found() -> Option<&'static Result<Interpreter, Version>> {
    FOUND.get()
}

impl Interpreter {
    /// For the calling thread's frames. `main_thread` is the one that will end the interpreter.
    pub fn reader(&self, main_thread: u32) -> Reader {
        let thread = Thread::current();
        // An allocation or a signal may come while the frames are being changed.
        let are_in_order = (thread.mpi_call.get().is_some() || thread.is_in_gpu_call.get())
            && thread.interrupted.get().ip == 0;
        // SAFETY: the function only reads a flag. The frames of the main thread, and their code, stay
        // alive while it is in a library's call.
        unsafe {
            let is_running = || invoke(self.is_initialized, []) as i32 != 0;
            match are_in_order && thread.id() == main_thread && is_running() {
                true => Reader::direct(),
                false => Reader::CAUTIOUS,
            }
        }
    }

    /// The calling thread's, if it is running Python.
    pub fn innermost_frame(&self, reader: Reader) -> Option<u64> {
        // SAFETY: the function only reads thread-specific data. It needs no GIL, and returns null
        // in a foreign thread, before initialization and after finalization.
        let state = unsafe { invoke(self.get_thread_state, []) } as u64;
        let present = |address: u64| (address != 0).then_some(address);
        self.layout.to_frame.iter().try_fold(present(state)?, |address, &field| {
            present(reader.word(address.wrapping_add(field as u64))?)
        })
    }

    pub fn is_code(&self, object: Fields) -> bool {
        self.type_of(object) == self.code_type
    }

    pub fn string(&self, reader: Reader, address: u64) -> Option<String> {
        let (header, fields) = (self.layout.header, &self.layout.string);
        let mut room = [ROOM];
        let [object] = reader.fields([(address, fields.ascii_text)], &mut room)?;
        let (length, state) = (object.word(header), object.int(header + 16) >> fields.kind_bit);
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        let is_plain = self.type_of(object) == self.string_type && is_compact;
        if !is_plain || length > LONGEST_STRING || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let start = if is_ascii { fields.ascii_text } else { fields.other_text };
        let units = reader.bytes(address + start as u64, length as usize * width)?;
        let character = |unit: &[u8]| {
            let value = unit.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
            char::from_u32(value).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(units.chunks(width).map(character).collect())
    }

    /// A very long one is cut short.
    pub fn byte_string(&self, reader: Reader, address: u64) -> Option<Vec<u8>> {
        let (header, start) = (self.layout.header, self.layout.header + 16);
        let mut room = [ROOM];
        let [object] = reader.fields([(address, start)], &mut room)?;
        let length = object.word(header).min(LONGEST_TABLE) as usize;
        (self.type_of(object) == self.bytes_type)
            .then(|| reader.bytes(address + start as u64, length))?
    }

    fn type_of(&self, object: Fields) -> u64 {
        object.word(self.layout.header - 8)
    }
}

//! Finds the CPython that the program was linked with, and reads its objects.

use std::ffi::CStr;
use std::sync::OnceLock;

use arrayvec::ArrayString;

use super::layout::{self, Layout};
use super::memory::{self, Fields};
use crate::dispatch::invoke;
use crate::os::elf::{self, Object};
use crate::os::sys;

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
    /// The calling thread's, if it is running Python.
    pub fn innermost_frame(&self) -> Option<u64> {
        // SAFETY: the function only reads thread-specific data. It needs no GIL, and returns null
        // in a foreign thread, before initialization and after finalization.
        let state = unsafe { invoke(self.get_thread_state, []) } as u64;
        let present = |address: u64| (address != 0).then_some(address);
        self.layout.to_frame.iter().try_fold(present(state)?, |address, &field| {
            present(memory::word(address.wrapping_add(field as u64))?)
        })
    }

    pub fn is_code(&self, object: &Fields) -> bool {
        self.type_of(object) == self.code_type
    }

    pub fn string(&self, address: u64) -> Option<String> {
        let (header, fields) = (self.layout.header, &self.layout.string);
        let object = Fields::read(address, fields.ascii_text)?;
        let (length, state) = (object.word(header), object.int(header + 16) >> fields.kind_bit);
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        let is_plain = self.type_of(&object) == self.string_type && is_compact;
        if !is_plain || length > LONGEST_STRING || !matches!(width, 1 | 2 | 4) {
            return None;
        }
        let start = if is_ascii { fields.ascii_text } else { fields.other_text };
        let units = memory::bytes(address + start as u64, length as usize * width)?;
        let character = |unit: &[u8]| {
            let value = unit.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
            char::from_u32(value).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(units.chunks(width).map(character).collect())
    }

    /// A very long one is cut short.
    pub fn byte_string(&self, address: u64) -> Option<Vec<u8>> {
        let (header, start) = (self.layout.header, self.layout.header + 16);
        let object = Fields::read(address, start)?;
        let length = object.word(header).min(LONGEST_TABLE) as usize;
        (self.type_of(&object) == self.bytes_type)
            .then(|| memory::bytes(address + start as u64, length))?
    }

    fn type_of(&self, object: &Fields) -> u64 {
        object.word(self.layout.header - 8)
    }
}

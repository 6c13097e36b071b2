//! Walks the calling thread's Python frames. Only that thread changes them, so they hold still
//! whether or not it has the GIL.

use pinwatch_trace::ScriptFrame;

use super::interpreter::Interpreter;
use super::layout::{Bytecode, Dialect};
use super::lines;
use super::memory::{self, Fields};

/// Since 3.14, the low bits of a frame's reference to its code are flags.
const POINTER_BITS: u64 = !7;

/// An instruction of a code object, by the addresses of the object's parts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    constants: u64,
    file: u64,
    name: u64,
    lines: u64,
    first_line: i32,
    index: u32,
}

impl Place {
    pub fn describe(&self, python: &Interpreter) -> Option<ScriptFrame> {
        let table = python.byte_string(self.lines)?;
        let line = lines::distance(python.layout.dialect, &table, self.index.into())
            .and_then(|distance| u32::try_from(i64::from(self.first_line) + distance).ok());
        let (file, function) = (python.string(self.file)?, python.string(self.name)?);
        Some(ScriptFrame { file, function, line: line.unwrap_or(0) })
    }
}

/// Innermost first, with `None` for a frame that a traceback would not show. Damaged frames
/// may form a loop, so the caller must set a limit.
pub fn places(python: &Interpreter) -> impl Iterator<Item = Option<Place>> {
    let fields = &python.layout.frame;
    let mut next = python.innermost_frame().and_then(|at| Fields::read(at, frame_length(python)));
    std::iter::from_fn(move || {
        let frame = next.take()?;
        let (code_at, caller_at) =
            (frame.word(fields.code) & POINTER_BITS, frame.word(fields.caller));
        let mut code = Fields::with_length(code_length(python));
        let mut caller = Fields::with_length(if caller_at == 0 { 0 } else { frame_length(python) });
        if memory::read([(caller_at, caller.buffer()), (code_at, code.buffer())]).is_none() {
            next = Fields::read(caller_at, frame_length(python));
            return Some(None);
        }
        next = (caller_at != 0).then_some(caller);
        Some(place(python, &frame, code_at, &code))
    })
}

fn place(python: &Interpreter, frame: &Fields, code_at: u64, code: &Fields) -> Option<Place> {
    if !python.is_code(code) {
        return None;
    }
    let (instruction, fields) = (python.layout.frame.instruction, &python.layout.code);
    let index = match python.layout.dialect {
        Dialect::Increments => u32::try_from(frame.int(instruction)).ok()? / 2,
        Dialect::Ranges => u32::try_from(frame.int(instruction)).ok()?,
        Dialect::Locations(bytecode) => {
            let start = first_instruction(bytecode, frame, code_at, code)?;
            let index = frame.word(instruction).checked_sub(start)? / 2;
            // This also passes over the frames that the interpreter pushes for its own ends.
            let traceable = code.int(bytecode.first_traceable) as u64;
            (traceable..code.word(python.layout.header)).contains(&index).then_some(index as u32)?
        }
    };
    Some(Place {
        constants: code.word(fields.constants),
        file: code.word(fields.file),
        name: code.word(fields.name),
        lines: code.word(fields.lines),
        first_line: code.int(fields.first_line),
        index,
    })
}

fn first_instruction(
    bytecode: Bytecode,
    frame: &Fields,
    code_at: u64,
    code: &Fields,
) -> Option<u64> {
    match bytecode.copies.map(|(array, index)| (code.word(array), frame.int(index) as u32)) {
        // The array starts with its length.
        Some((array, index @ 1..)) => memory::word(array.wrapping_add(8 + 8 * u64::from(index))),
        _ => Some(code_at + bytecode.start as u64),
    }
}

fn frame_length(python: &Interpreter) -> usize {
    match python.layout.dialect {
        Dialect::Locations(Bytecode { copies: Some((_, index)), .. }) => index + 4,
        _ => python.layout.frame.instruction + 8,
    }
}

fn code_length(python: &Interpreter) -> usize {
    match python.layout.dialect {
        Dialect::Locations(bytecode) => bytecode.start,
        _ => python.layout.code.lines + 8,
    }
}

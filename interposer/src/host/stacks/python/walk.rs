//! Walks the calling thread's Python frames. Only that thread changes them, so they hold still
//! whether or not it has the GIL.

use pinwatch_trace::ScriptFrame;

use super::interpreter::Interpreter;
use super::layout::{Bytecode, Dialect};
use super::lines;
use super::memory::{Fields, ROOM, Reader};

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
    pub fn describe(&self, python: &Interpreter, reader: Reader) -> Option<ScriptFrame> {
        let table = python.byte_string(reader, self.lines)?;
        let line = lines::distance(python.layout.dialect, &table, self.index.into())
            .and_then(|distance| u32::try_from(i64::from(self.first_line) + distance).ok());
        let (file, function) =
            (python.string(reader, self.file)?, python.string(reader, self.name)?);
        Some(ScriptFrame { file, function, line: line.unwrap_or(0) })
    }
}

/// What is needed of a frame.
#[derive(Clone, Copy)]
struct Frame {
    caller: u64,
    code: u64,
    instruction: u64,
    /// Which copy of the bytecode it runs.
    copy: u32,
}

impl Frame {
    #[inline]
    fn of(python: &Interpreter, frame: Fields) -> Self {
        let fields = &python.layout.frame;
        let copy = match python.layout.dialect {
            Dialect::Locations(Bytecode { copies: Some((_, index)), .. }) => frame.int(index),
            _ => 0,
        };
        Self {
            caller: frame.word(fields.caller),
            code: frame.word(fields.code) & POINTER_BITS,
            instruction: frame.word(fields.instruction),
            copy: copy as u32,
        }
    }

    #[inline]
    fn at(python: &Interpreter, reader: Reader, address: u64) -> Option<Self> {
        let mut room = [ROOM];
        let [frame] = reader.fields([(address, frame_length(python))], &mut room)?;
        Some(Self::of(python, frame))
    }
}

/// Innermost first, with `None` for a frame that a traceback would not show. Damaged frames
/// may form a loop, so the caller must set a limit.
#[inline]
pub fn places(python: &Interpreter, reader: Reader) -> impl Iterator<Item = Option<Place>> {
    let mut next = python.innermost_frame(reader).and_then(|at| Frame::at(python, reader, at));
    std::iter::from_fn(move || {
        let (frame, mut rooms) = (next.take()?, [ROOM; 2]);
        let caller = (frame.caller, if frame.caller == 0 { 0 } else { frame_length(python) });
        let parts = [caller, (frame.code, code_length(python))];
        let Some([caller, code]) = reader.fields(parts, &mut rooms) else {
            next = Frame::at(python, reader, frame.caller);
            return Some(None);
        };
        next = (frame.caller != 0).then(|| Frame::of(python, caller));
        Some(place(python, frame, code))
    })
}

#[inline]
fn place(python: &Interpreter, frame: Frame, code: Fields) -> Option<Place> {
    if !python.is_code(code) {
        return None;
    }
    let fields = &python.layout.code;
    let index = match python.layout.dialect {
        Dialect::Increments => u32::try_from(frame.instruction as i32).ok()? / 2,
        Dialect::Ranges => u32::try_from(frame.instruction as i32).ok()?,
        Dialect::Locations(bytecode) => {
            let start = first_instruction(bytecode, frame, code)?;
            let index = frame.instruction.checked_sub(start)? / 2;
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

fn first_instruction(bytecode: Bytecode, frame: Frame, code: Fields) -> Option<u64> {
    match bytecode.copies.map(|(array, _)| (code.word(array), u64::from(frame.copy))) {
        // The array starts with its length. Another thread may be replacing it.
        Some((array, index @ 1..)) => Reader::CAUTIOUS.word(array.wrapping_add(8 + 8 * index)),
        _ => Some(frame.code + bytecode.start as u64),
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

//! Where each CPython release keeps what a traceback needs. Offsets are in bytes, from its headers.

pub struct Layout {
    /// The size of an object's header, which ends in its type. A string's, a byte string's or a
    /// code object's length comes next.
    pub header: usize,
    /// The pointers to follow from a thread state to its innermost frame.
    pub to_frame: &'static [usize],
    pub frame: FrameFields,
    pub code: CodeFields,
    pub string: StringFields,
    pub dialect: Dialect,
}

pub struct FrameFields {
    pub caller: usize,
    pub code: usize,
    pub instruction: usize,
}

pub struct CodeFields {
    pub constants: usize,
    pub first_line: usize,
    pub file: usize,
    pub name: usize,
    pub lines: usize,
}

pub struct StringFields {
    /// The lowest bit of `kind` in the state word. `compact` and `ascii` follow its three bits.
    pub kind_bit: u32,
    pub ascii_text: usize,
    pub other_text: usize,
}

/// How a frame names its instruction, and how the table of lines is encoded.
#[derive(Clone, Copy)]
pub enum Dialect {
    /// A byte offset, and `co_lnotab`.
    Increments,
    /// An index, and the `co_linetable` of 3.10.
    Ranges,
    /// A pointer into the code object, and the table of locations.
    Locations(Bytecode),
}

#[derive(Clone, Copy)]
pub struct Bytecode {
    pub start: usize,
    /// The field with the index of the first instruction at which a frame is fully set up.
    pub first_traceable: usize,
    /// Where threads run their own copies: the code object's array of them, and the frame's index.
    pub copies: Option<(usize, usize)>,
}

const fn locations(start: usize, first_traceable: usize) -> Dialect {
    Dialect::Locations(Bytecode { start, first_traceable, copies: None })
}

const V3_9: Layout = Layout {
    header: 16,
    to_frame: &[24],
    frame: FrameFields { caller: 24, code: 32, instruction: 104 },
    code: CodeFields { constants: 56, first_line: 40, file: 104, name: 112, lines: 120 },
    string: StringFields { kind_bit: 2, ascii_text: 48, other_text: 72 },
    dialect: Dialect::Increments,
};
const V3_10: Layout = Layout {
    frame: FrameFields { instruction: 96, ..V3_9.frame },
    dialect: Dialect::Ranges,
    ..V3_9
};
const V3_11: Layout = Layout {
    to_frame: &[56, 8],
    frame: FrameFields { caller: 48, code: 32, instruction: 56 },
    code: CodeFields { constants: 24, first_line: 72, file: 112, name: 128, lines: 136 },
    dialect: locations(184, 168),
    ..V3_10
};
const V3_12: Layout = Layout {
    to_frame: &[56, 0],
    frame: FrameFields { caller: 8, code: 0, instruction: 56 },
    code: CodeFields { first_line: 68, ..V3_11.code },
    string: StringFields { kind_bit: 2, ascii_text: 40, other_text: 56 },
    dialect: locations(192, 176),
    ..V3_11
};
const V3_13: Layout = Layout { to_frame: &[72], dialect: locations(200, 184), ..V3_12 };
const V3_14: Layout = Layout { dialect: locations(208, 192), ..V3_13 };
const V3_13_FREE_THREADED: Layout = Layout {
    header: 32,
    code: CodeFields { constants: 40, first_line: 84, file: 128, name: 144, lines: 152 },
    string: StringFields { kind_bit: 2, ascii_text: 56, other_text: 72 },
    dialect: locations(216, 200),
    ..V3_13
};
const V3_14_FREE_THREADED: Layout = Layout {
    string: StringFields { kind_bit: 8, ..V3_13_FREE_THREADED.string },
    dialect: Dialect::Locations(Bytecode {
        start: 232,
        first_traceable: 208,
        copies: Some((224, 72)),
    }),
    ..V3_13_FREE_THREADED
};

pub fn of(version: &str, free_threaded: bool) -> Option<&'static Layout> {
    Some(match (version.strip_prefix("3.")?.split('.').next()?, free_threaded) {
        ("9", false) => &V3_9,
        ("10", false) => &V3_10,
        ("11", false) => &V3_11,
        ("12", false) => &V3_12,
        ("13", false) => &V3_13,
        ("14", false) => &V3_14,
        ("13", true) => &V3_13_FREE_THREADED,
        ("14", true) => &V3_14_FREE_THREADED,
        _ => return None,
    })
}

//! What records refer to by id, each stored once: names, stacks, modules, layouts and facts.

use std::collections::BTreeMap;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Span;

/// One step of a stack: a module id in the top 16 bits, and below it a return address.
/// Module 0 is unknown code; [`Frame::SCRIPT`] marks the id of a [`ScriptFrame`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Frame(u64);

impl Frame {
    pub const SCRIPT: u16 = u16::MAX;

    pub fn new(module: u16, address: u64) -> Self {
        Self(u64::from(module) << 48 | address << 16 >> 16)
    }

    pub fn module(self) -> u16 {
        (self.0 >> 48) as u16
    }

    pub fn address(self) -> u64 {
        self.0 << 16 >> 16
    }
}

/// An executable or shared library as it was loaded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub span: Span,
    /// What to subtract from an address to get the one that the file uses.
    pub bias: u64,
    pub build_id: Vec<u8>,
    pub path: Vec<u8>,
}

/// A line of an interpreted program.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ScriptFrame {
    pub file: String,
    pub function: String,
    pub line: u32,
}

/// `count` blocks of `length` bytes, `stride` apart, the first `offset` into a transfer's span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Run {
    pub offset: u64,
    pub length: u64,
    pub count: u64,
    pub stride: u64,
}

impl Run {
    /// Whether a block shares a byte with `span`, which is counted from the same origin.
    pub fn touches(&self, span: Span) -> bool {
        let first = Span::new(self.offset, self.length);
        // The first block that ends after the span starts.
        let skipped = match span.start.checked_sub(first.end) {
            Some(gap) if self.stride > 0 => (gap / self.stride).saturating_add(1),
            _ => 0,
        };
        let start = self.offset.saturating_add(skipped.saturating_mul(self.stride));
        skipped < self.count && Span::new(start, self.length).overlaps(span)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Call(u16, String),
    /// Innermost frame first.
    Stack(u32, Vec<Frame>),
    Module(u16, Module),
    /// A key from [`crate::facts`] and its value. A later value replaces an earlier one.
    Fact(String, String),
    ScriptFrame(u32, ScriptFrame),
    Layout(u32, Vec<Run>),
}

/// An entry is a list of fields, each preceded by its length.
fn join(fields: &[&[u8]]) -> Vec<u8> {
    fields.iter().flat_map(|field| [(field.len() as u32).as_bytes(), field].concat()).collect()
}

fn split(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = u32::read_from_prefix(bytes).ok()?;
        let (field, rest) = rest.split_at_checked(length as usize)?;
        fields.push(field);
        bytes = rest;
    }
    Some(fields)
}

fn array<T: FromBytes>(bytes: &[u8]) -> Option<Vec<T>> {
    bytes.chunks(size_of::<T>()).map(|item| T::read_from_bytes(item).ok()).collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Entry {
    pub(crate) fn encode(&self) -> (u16, u32, Vec<u8>) {
        match self {
            Self::Call(id, name) => (1, u32::from(*id), join(&[name.as_bytes()])),
            Self::Stack(id, frames) => (2, *id, join(&[frames.as_bytes()])),
            Self::Module(id, Module { span, bias, build_id, path }) => (
                3,
                u32::from(*id),
                join(&[[span.start, span.end, *bias].as_bytes(), build_id, path]),
            ),
            Self::Fact(key, value) => (4, 0, join(&[key.as_bytes(), value.as_bytes()])),
            Self::ScriptFrame(id, ScriptFrame { file, function, line }) => {
                (5, *id, join(&[file.as_bytes(), function.as_bytes(), line.as_bytes()]))
            }
            Self::Layout(id, runs) => (6, *id, join(&[runs.as_bytes()])),
        }
    }

    pub(crate) fn decode(kind: u16, id: u32, bytes: &[u8]) -> Option<Self> {
        Some(match (kind, &split(bytes)?[..]) {
            (1, [name]) => Self::Call(id.try_into().ok()?, text(name)),
            (2, [frames]) => Self::Stack(id, array(frames)?),
            (3, [place, build_id, path]) => {
                let [start, end, bias] = <[u64; 3]>::read_from_bytes(place).ok()?;
                let (build_id, path) = (build_id.to_vec(), path.to_vec());
                Self::Module(
                    id.try_into().ok()?,
                    Module { span: Span { start, end }, bias, build_id, path },
                )
            }
            (4, [key, value]) => Self::Fact(text(key), text(value)),
            (5, [file, function, line]) => {
                let line = u32::read_from_bytes(line).ok()?;
                Self::ScriptFrame(
                    id,
                    ScriptFrame { file: text(file), function: text(function), line },
                )
            }
            (6, [runs]) => Self::Layout(id, array(runs)?),
            _ => return None,
        })
    }
}

/// All the entries of one trace.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub calls: BTreeMap<u16, String>,
    pub stacks: BTreeMap<u32, Vec<Frame>>,
    pub modules: BTreeMap<u16, Module>,
    pub facts: BTreeMap<String, String>,
    pub script_frames: BTreeMap<u32, ScriptFrame>,
    pub layouts: BTreeMap<u32, Vec<Run>>,
}

impl Catalog {
    pub(crate) fn add(&mut self, entry: Entry) {
        match entry {
            Entry::Call(id, name) => drop(self.calls.insert(id, name)),
            Entry::Stack(id, frames) => drop(self.stacks.insert(id, frames)),
            Entry::Module(id, module) => drop(self.modules.insert(id, module)),
            Entry::Fact(key, value) => drop(self.facts.insert(key, value)),
            Entry::ScriptFrame(id, frame) => drop(self.script_frames.insert(id, frame)),
            Entry::Layout(id, runs) => drop(self.layouts.insert(id, runs)),
        }
    }

    pub fn call(&self, id: u16) -> &str {
        self.calls.get(&id).map_or("unknown", String::as_str)
    }

    pub fn fact(&self, key: &str) -> Option<&str> {
        self.facts.get(key).map(String::as_str)
    }

    /// The facts whose keys start with `prefix`, without it.
    pub fn facts_under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.facts
            .iter()
            .filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
    }
}

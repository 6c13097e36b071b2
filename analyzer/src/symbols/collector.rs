//! Resolves every stack of some traces, for a bundle.

use std::collections::BTreeMap;

use anyhow::Result;
use dashmap::DashSet;
use pinwatch_trace::Catalog;

use super::Symbols;
use super::stored::{Stored, StoredSource};
use crate::report::Location;

pub struct Collector<'a> {
    symbols: &'a Symbols,
    with_lines: DashSet<Location>,
}

impl<'a> Collector<'a> {
    pub fn new(symbols: &'a Symbols) -> Self {
        Self { symbols, with_lines: DashSet::new() }
    }

    pub fn add(&self, catalog: &Catalog) {
        let frames = catalog.stacks.keys().flat_map(|&id| self.symbols.stack(catalog, id).frames);
        for frame in frames.filter(|frame| frame.line.is_some()) {
            self.with_lines.insert(frame);
        }
    }

    /// Takes the source line of every frame, since the reader decides which frames it quotes.
    pub fn finish(self, with_source: bool) -> Result<Stored> {
        let mut frames: Vec<Location> = self.with_lines.into_iter().collect();
        // The first frame whose line can be quoted then dates its file.
        frames.sort_by_key(|frame| frame.built);
        let mut sources = BTreeMap::<String, StoredSource>::new();
        for frame in frames.iter().filter(|_| with_source) {
            if let (Some(file), Some(line), Some(built)) = (&frame.file, frame.line, frame.built)
                && !sources.get(file).is_some_and(|source| source.lines.contains_key(&line))
                && let Some(text) = self.symbols.source_line(frame)
            {
                let new = StoredSource { since: built.into(), lines: BTreeMap::new() };
                sources.entry(file.clone()).or_insert(new).lines.insert(line, text);
            }
        }
        let binaries = self.symbols.binaries.iter();
        Stored::new(binaries.filter_map(|it| Some(it.get()?.store(it.key()))).collect(), sources)
    }
}

//! Cuts blocks into generations of pages, wherever a release was seen.

use pinwatch_trace::Span;
use rangemap::RangeMap;

use crate::report::timeline::Shape;

/// More parts than this under one release are merged, or each later release could visit them all.
const MAX_PARTS: usize = 64;

/// The latest generation of pages at some addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pages {
    /// `shape` is a position among the shapes, and `seq` is the record that began it.
    Live {
        shape: usize,
        seq: u64,
        is_implied: bool,
    },
    Released {
        generation: u64,
        time: u64,
    },
}

pub struct Generations {
    page_size: u64,
    latest: RangeMap<u64, Pages>,
}

impl Generations {
    pub fn new(page_size: u64) -> Self {
        Self { page_size, latest: RangeMap::new() }
    }

    pub fn allocate(&mut self, shapes: &mut Vec<Shape>, block: Shape, seq: u64) {
        self.begin(shapes, block, seq, false);
    }

    /// Begins a generation under `used` if there is none: memory that was used must have had pages.
    pub fn imply(&mut self, shapes: &mut Vec<Shape>, used: Shape, seq: u64) {
        // The middle is looked up, since the ends of a registration may be rounded to pages.
        match self.latest.get(&(used.start + used.span().len() / 2)).copied() {
            Some(Pages::Live { shape, is_implied: true, .. }) => {
                shapes[shape].to = shapes[shape].to.max(used.to);
            }
            Some(Pages::Live { shape, .. }) if shapes[shape].to >= used.from => {}
            Some(Pages::Released { time, .. }) => {
                self.begin(shapes, Shape { from: time, ..used }, seq, true);
            }
            _ => self.begin(shapes, used, seq, true),
        }
    }

    /// Ends the generations in `span` that began by the sequence number `cutoff`.
    pub fn release(&mut self, shapes: &mut Vec<Shape>, span: Span, time: u64, cutoff: u64) {
        let mut parts = self.parts(span);
        let mut highest = 0;
        for (_, pages) in &mut parts {
            let Pages::Live { shape, seq, is_implied } = *pages else { continue };
            let old = shapes[shape];
            highest = highest.max(old.number);
            if seq > cutoff {
                shapes[shape].number = old.number.max(2);
                continue;
            }
            *pages = Pages::Released { generation: old.number, time };
            // The shape of a freed block is extended to a later release of all its pages.
            let is_whole = span.contains(old.span().inner_pages(self.page_size));
            if !(old.to > time || is_implied || is_whole) {
                continue;
            }
            shapes[shape].to = time.max(old.from);
            for side in [old.start..span.start, span.end..old.end].map(Span::from) {
                let mut remainder = Pages::Released { generation: old.number - 1, time };
                if old.to > time && side.len() >= self.page_size {
                    remainder = Pages::Live { shape: shapes.len(), seq, is_implied };
                    shapes.push(Shape { from: time, is_remainder: true, ..old.over(side) });
                }
                self.replace_shape(side, shape, remainder);
            }
        }
        self.set_parts(span, parts, Pages::Released { generation: highest, time });
    }

    /// Puts `new` wherever in `span` the shape `old` is still the latest.
    fn replace_shape(&mut self, span: Span, old: usize, new: Pages) {
        let mut parts = self.parts(span);
        for (_, pages) in &mut parts {
            if matches!(*pages, Pages::Live { shape, .. } if shape == old) {
                *pages = new;
            }
        }
        self.set_parts(span, parts, new);
    }

    fn begin(&mut self, shapes: &mut Vec<Shape>, mut new: Shape, seq: u64, is_implied: bool) {
        new.number = 1;
        for (_, earlier) in self.parts(new.span()) {
            let generation = match earlier {
                // A free that keeps the pages begins no generation.
                Pages::Live { shape, .. } => shapes[shape].number,
                Pages::Released { generation, time } => {
                    // A witness notices a release only after the address has come back.
                    new.from = new.from.max(time + 1);
                    generation + 1
                }
            };
            new.number = new.number.max(generation);
        }
        self.set(new.span(), Pages::Live { shape: shapes.len(), seq, is_implied });
        shapes.push(Shape { to: new.to.max(new.from), ..new });
    }

    /// The known parts of `span`, from the highest address down.
    fn parts(&self, span: Span) -> Vec<(Span, Pages)> {
        if span.is_empty() {
            return Vec::new();
        }
        let found = self.latest.overlapping(span.range());
        let mut parts: Vec<_> =
            found.map(|(at, &pages)| (span.intersection(at.clone().into()), pages)).collect();
        parts.reverse();
        parts
    }

    /// If there are too many `parts`, all of `span` becomes `merged`.
    fn set_parts(&mut self, span: Span, parts: Vec<(Span, Pages)>, merged: Pages) {
        let parts = if parts.len() > MAX_PARTS { vec![(span, merged)] } else { parts };
        parts.into_iter().for_each(|(part, pages)| self.set(part, pages));
    }

    fn set(&mut self, span: Span, pages: Pages) {
        // The map panics on an empty range.
        if !span.is_empty() {
            self.latest.insert(span.range(), pages);
        }
    }
}

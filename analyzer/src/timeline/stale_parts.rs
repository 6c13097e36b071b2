//! Finds the parts of registrations that outlive their pages.

use pinwatch_trace::{Span, SpanIndex};
use rustc_hash::FxHashMap;

use crate::report::timeline::Shape;

/// Bounds the shapes and the time for a trace in which everything overlaps everything.
const MAX_RELEASES: usize = 32;

struct Pinned {
    shape: Shape,
    released: Vec<Span>,
}

/// The registrations that still hold some of their pages.
#[derive(Default)]
pub struct StaleParts {
    index: SpanIndex<u64>,
    by_seq: FxHashMap<u64, Pinned>,
    /// How many registrations reached [`MAX_RELEASES`], so that later stale parts are not drawn.
    pub given_up: u64,
}

impl StaleParts {
    /// `shape` is the stale shape that a release of the whole registration would give.
    pub fn add(&mut self, shape: Shape, seq: u64) {
        if let Some(duplicate) = self.by_seq.insert(seq, Pinned { shape, released: Vec::new() }) {
            self.index.remove(duplicate.shape.span(), seq);
        }
        self.index.insert(shape.span(), seq);
    }

    /// Adds a shape for each part that goes stale.
    pub fn release(&mut self, shapes: &mut Vec<Shape>, span: Span, time: u64, cutoff: u64) {
        for seq in self.index.collect(span) {
            let Some(pinned) = self.by_seq.get_mut(&seq) else { continue };
            let (whole, is_alive) = (pinned.shape.span(), pinned.shape.to > time);
            let part = if seq <= cutoff { whole.intersection(span) } else { Span::default() };
            if is_alive && !part.is_covered_by(pinned.released.iter().copied()) {
                shapes.push(Shape { from: time, ..pinned.shape.over(part) });
            }
            pinned.released.push(part);
            let is_done = !is_alive || part == whole;
            if is_done || pinned.released.len() == MAX_RELEASES {
                self.given_up += u64::from(!is_done);
                self.index.remove(whole, seq);
                self.by_seq.remove(&seq);
            }
        }
    }
}

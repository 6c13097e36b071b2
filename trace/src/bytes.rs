//! The exact bytes of a buffer, which may be scattered over its span.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{Run, Span};

#[derive(Clone, Copy, Debug)]
pub struct Bytes<'a> {
    pub span: Span,
    /// Counted from the start of the span. `None` if all of it is meant.
    pub runs: Option<&'a [Run]>,
}

impl<'a> Bytes<'a> {
    pub fn touches(self, span: Span) -> bool {
        let part = self.span.intersection(span);
        !part.is_empty()
            && self.runs.is_none_or(|runs| {
                let part = Span::new(part.start - self.span.start, part.len());
                runs.iter().any(|run| run.touches(part))
            })
    }

    /// How many blocks [`Self::blocks`] gives, which is what the comparisons cost.
    pub fn block_count(self) -> u64 {
        self.runs.map_or(1, |runs| runs.iter().fold(0, |sum, run| run.count.saturating_add(sum)))
    }

    /// By their start. Blocks of different runs may overlap.
    pub fn blocks(self) -> impl Iterator<Item = Span> + 'a {
        let whole = [Run { offset: 0, length: self.span.len(), count: 1, stride: 0 }];
        let runs = self.runs.unwrap_or(&whole).iter().filter(|run| run.count > 0 && run.length > 0);
        let mut next: BinaryHeap<_> = runs
            .map(|run| {
                Reverse((
                    self.span.start.saturating_add(run.offset),
                    run.length,
                    run.count,
                    run.stride,
                ))
            })
            .collect();
        std::iter::from_fn(move || {
            let Reverse((start, length, count, stride)) = next.pop()?;
            if count > 1 {
                next.push(Reverse((start.saturating_add(stride), length, count - 1, stride)));
            }
            Some(Span::new(start, length))
        })
    }

    /// Bytes that both have, beginning with the lowest.
    pub fn first_shared(self, other: Self) -> Option<Span> {
        let (mut ours, mut theirs) = (self.blocks().peekable(), other.blocks().peekable());
        loop {
            let (&a, &b) = (ours.peek()?, theirs.peek()?);
            if a.overlaps(b) {
                return Some(a.intersection(b));
            }
            if a.end <= b.start {
                ours.next()
            } else {
                theirs.next()
            };
        }
    }

    /// How many different bytes there are.
    pub fn count(self) -> u64 {
        let add = |(count, reach): (u64, u64), block: Span| {
            (count + block.end.saturating_sub(reach.max(block.start)), reach.max(block.end))
        };
        self.blocks().fold((0, 0), add).0
    }
}

//! Cuts blocks into generations of pages, wherever a release was seen.

use std::collections::BTreeMap;

use pinwatch_trace::Span;

use super::Shape;
use crate::model::PAGE;

/// The latest pages at some addresses.
#[derive(Clone, Copy)]
enum Tenant {
    Pages { shape: usize, seq: u64, is_implied: bool },
    Gone { generation: u64, time: u64 },
}

#[derive(Default)]
pub struct Generations {
    /// Disjoint spans, as their end and tenant by their start.
    latest: BTreeMap<u64, (u64, Tenant)>,
}

impl Generations {
    pub fn allocate(&mut self, shapes: &mut Vec<Shape>, block: Shape, seq: u64) {
        self.begin(shapes, block, seq, false);
    }

    /// Makes sure that `pages`, which something used, lie on a generation.
    pub fn imply(&mut self, shapes: &mut Vec<Shape>, pages: Shape, seq: u64) {
        // The ends of a registration may be rounded to pages.
        let middle = pages.start + pages.span().len() / 2;
        let around = self.latest.range(..=middle).next_back().filter(|(_, (end, _))| middle < *end);
        match around.map(|(_, &(_, tenant))| tenant) {
            Some(Tenant::Pages { shape, is_implied: true, .. }) => {
                shapes[shape].to = shapes[shape].to.max(pages.to);
            }
            Some(Tenant::Pages { shape, .. }) if shapes[shape].to >= pages.from => {}
            Some(Tenant::Gone { time, .. }) => {
                self.begin(shapes, Shape { from: time, ..pages }, seq, true);
            }
            _ => self.begin(shapes, pages, seq, true),
        }
    }

    /// Whether all of `span` was released, and has not been used since.
    pub fn is_gone(&self, span: Span) -> bool {
        let around = self.latest.range(..=span.start).next_back();
        matches!(around, Some((_, (end, Tenant::Gone { .. }))) if span.end <= *end)
    }

    /// Pages that came after `cutoff` are not the ones released.
    pub fn release(&mut self, shapes: &mut Vec<Shape>, span: Span, time: u64, cutoff: u64) {
        for (part, tenant) in self.vacate(span) {
            let Tenant::Pages { shape, seq, is_implied } = tenant else {
                self.settle(part, tenant);
                continue;
            };
            if seq > cutoff {
                shapes[shape].number = shapes[shape].number.max(2);
                self.settle(part, tenant);
                continue;
            }
            let old = shapes[shape];
            self.settle(part, Tenant::Gone { generation: old.number, time });
            // A free comes first, and may leave the pages for a later call to release.
            if old.to > time || is_implied || span.contains(old.span().inner_pages(PAGE)) {
                shapes[shape].to = time.max(old.from);
            }
            let sides = [old.start..span.start, span.end..old.end].map(Span::from);
            for side in sides.into_iter().filter(|side| old.to > time && side.len() >= PAGE) {
                self.vacate(side);
                self.settle(side, Tenant::Pages { shape: shapes.len(), seq, is_implied });
                shapes.push(Shape { from: time, is_remainder: true, ..old.over(side) });
            }
        }
    }

    fn begin(&mut self, shapes: &mut Vec<Shape>, mut pages: Shape, seq: u64, is_implied: bool) {
        pages.number = 1;
        for (_, tenant) in self.vacate(pages.span()) {
            let generation = match tenant {
                // A free that keeps the pages begins no generation.
                Tenant::Pages { shape, .. } => shapes[shape].number,
                Tenant::Gone { generation, time } => {
                    // A witness notices a release only after the address has come back.
                    pages.from = pages.from.max(time + 1);
                    generation + 1
                }
            };
            pages.number = pages.number.max(generation);
        }
        self.settle(pages.span(), Tenant::Pages { shape: shapes.len(), seq, is_implied });
        shapes.push(Shape { to: pages.to.max(pages.from), ..pages });
    }

    fn settle(&mut self, span: Span, tenant: Tenant) {
        if !span.is_empty() {
            self.latest.insert(span.start, (span.end, tenant));
        }
    }

    /// Takes out the tenants of `span`, each with its part of it.
    fn vacate(&mut self, span: Span) -> Vec<(Span, Tenant)> {
        let overlapping = self.latest.range(..span.end).rev();
        let found: Vec<(Span, Tenant)> = overlapping
            .map(|(&start, &(end, tenant))| (Span { start, end }, tenant))
            .take_while(|(held, _)| held.overlaps(span))
            .collect();
        for &(held, tenant) in &found {
            self.latest.remove(&held.start);
            self.settle((held.start..span.start).into(), tenant);
            self.settle((span.end..held.end).into(), tenant);
        }
        found.into_iter().map(|(held, tenant)| (held.intersection(span), tenant)).collect()
    }
}

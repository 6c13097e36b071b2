//! Cuts blocks into generations of pages, wherever a release was seen.

use std::collections::BTreeMap;

use pinwatch_trace::Span;

use super::Shape;

const MAX_PARTS: usize = 64;

/// The latest pages at some addresses.
#[derive(Clone, Copy)]
enum Tenant {
    Pages { shape: usize, seq: u64, is_implied: bool },
    Gone { generation: u64, time: u64 },
}

pub struct Generations {
    page_size: u64,
    /// Disjoint spans, as their end and tenant by their start.
    latest: BTreeMap<u64, (u64, Tenant)>,
}

impl Generations {
    pub fn new(page_size: u64) -> Self {
        Self { page_size, latest: Default::default() }
    }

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

    /// Pages that came after `cutoff` are not the ones released.
    pub fn release(&mut self, shapes: &mut Vec<Shape>, span: Span, time: u64, cutoff: u64) {
        let mut parts = self.vacate(span);
        let mut highest = 0;
        for (_, tenant) in &mut parts {
            let Tenant::Pages { shape, seq, is_implied } = *tenant else { continue };
            let old = shapes[shape];
            highest = highest.max(old.number);
            if seq > cutoff {
                shapes[shape].number = old.number.max(2);
                continue;
            }
            *tenant = Tenant::Gone { generation: old.number, time };
            // A free comes first, and may leave the pages for a later call to release.
            let is_whole = span.contains(old.span().inner_pages(self.page_size));
            if !(old.to > time || is_implied || is_whole) {
                continue;
            }
            shapes[shape].to = time.max(old.from);
            for side in [old.start..span.start, span.end..old.end].map(Span::from) {
                let mut heir = Tenant::Gone { generation: old.number - 1, time };
                if old.to > time && side.len() >= self.page_size {
                    heir = Tenant::Pages { shape: shapes.len(), seq, is_implied };
                    shapes.push(Shape { from: time, is_remainder: true, ..old.over(side) });
                }
                self.hand_over(side, shape, heir);
            }
        }
        self.resettle(span, parts, Tenant::Gone { generation: highest, time });
    }

    /// Gives `heir` what a shape still has of `span`.
    fn hand_over(&mut self, span: Span, from: usize, heir: Tenant) {
        let mut parts = self.vacate(span);
        for (_, tenant) in &mut parts {
            if matches!(*tenant, Tenant::Pages { shape, .. } if shape == from) {
                *tenant = heir;
            }
        }
        self.resettle(span, parts, heir);
    }

    /// Very many parts give way to one tenant, or else each release could meet them all again.
    fn resettle(&mut self, span: Span, parts: Vec<(Span, Tenant)>, sole: Tenant) {
        let parts = if parts.len() > MAX_PARTS { vec![(span, sole)] } else { parts };
        parts.into_iter().for_each(|(part, tenant)| self.settle(part, tenant));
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

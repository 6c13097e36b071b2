//! Which call each part of the address space belongs to.

use std::collections::BTreeMap;

use pinwatch_trace::{Site, Span};

#[derive(Clone, Copy)]
pub struct Region {
    pub span: Span,
    pub owner: Site,
    /// Who has the addresses again once the owner is done, if it took them from a reservation.
    pub lender: Option<Site>,
    /// As last measured.
    pub resident: u64,
}

/// By their ends. No two overlap.
#[derive(Default)]
pub struct Regions(BTreeMap<u64, Region>);

impl Region {
    /// With its share of the resident bytes, until they are measured again.
    fn part(self, span: Span) -> Self {
        let share =
            u128::from(self.resident) * u128::from(span.len()) / u128::from(self.span.len());
        Self { span, resident: share as u64, ..self }
    }
}

impl Regions {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Region> {
        self.0.values_mut()
    }

    pub fn over(&self, span: Span) -> impl Iterator<Item = &Region> {
        let later = self.0.range(span.start.saturating_add(1)..).map(|(_, region)| region);
        later.take_while(move |region| region.span.overlaps(span))
    }

    /// Its addresses must be vacant.
    pub fn insert(&mut self, region: Region) {
        if !region.span.is_empty() {
            self.0.insert(region.span.end, region);
        }
    }

    /// Cuts out what lies in `span`. The resident bytes of all parts add up to what they were.
    pub fn take(&mut self, span: Span) -> Vec<Region> {
        let mut taken: Vec<Region> = self.over(span).copied().collect();
        for region in &mut taken {
            self.0.remove(&region.span.end);
            let rest = region.span.without([span]);
            let rest: Vec<Region> = rest.into_iter().map(|part| region.part(part)).collect();
            for part in rest {
                region.resident -= part.resident;
                self.insert(part);
            }
            region.span = region.span.intersection(span);
        }
        taken
    }
}

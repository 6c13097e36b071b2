//! Roughly where the work of one stream lies, so that streams with memory of their own need not be
//! compared copy by copy.

use arrayvec::ArrayVec;
use pinwatch_trace::Span;

/// A few spans that hold all that was added, and perhaps more.
#[derive(Default)]
pub struct Cover(ArrayVec<Span, 6>);

fn distance(a: Span, b: Span) -> u64 {
    a.start.max(b.start).saturating_sub(a.end.min(b.end))
}

impl Cover {
    #[inline]
    pub fn add(&mut self, span: Span) {
        if !self.0.iter().any(|it| it.contains(span)) {
            self.widen(span);
        }
    }

    #[inline]
    pub fn overlaps(&self, span: Span) -> bool {
        self.0.iter().any(|it| it.overlaps(span))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Joins the two neighbours that are nearest to each other, once the last place is taken.
    fn widen(&mut self, span: Span) {
        self.0.insert(self.0.partition_point(|it| it.start < span.start), span);
        let nearest = || (1..self.0.len()).min_by_key(|&at| distance(self.0[at - 1], self.0[at]));
        if let Some(at) = self.0.is_full().then(nearest).flatten() {
            let upper = self.0.remove(at);
            self.0[at - 1] = self.0[at - 1].envelope(upper);
        }
    }
}

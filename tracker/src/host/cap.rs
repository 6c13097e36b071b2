//! Limits. Each one is declared with what it loses, and its number is out of reach: the only way
//! to apply a limit is through the log, which reports the loss in the same step.

use pinwatch_trace::Affects;

/// Evidence that a run may lack. The report lists it, with how often it was dropped.
pub struct Gap {
    pub name: &'static str,
    pub affects: Affects,
    /// For the user: what was not seen, and why.
    pub text: &'static str,
}

#[derive(Clone, Copy)]
pub struct Cap {
    name: &'static str,
    most: usize,
    /// Its items may take one slot in this many of the ring.
    ring_share: usize,
    gap: Option<&'static Gap>,
}

impl Cap {
    /// Going past it drops evidence.
    pub const fn lossy(most: usize, gap: &'static Gap) -> Self {
        Self { name: gap.name, most, ring_share: 0, gap: Some(gap) }
    }

    /// Going past it drops nothing that a verdict needs. Its comment must say why.
    pub const fn lossless(most: usize, name: &'static str) -> Self {
        Self { name, most, ring_share: 0, gap: None }
    }

    /// Lowers the cap in a small ring, where its items may take one slot in `parts`.
    pub const fn with_ring_share(self, parts: usize) -> Self {
        Self { ring_share: parts, ..self }
    }

    /// For code that runs outside the tracker: the gap to report if `count` is past the cap.
    pub fn check(&self, count: usize) -> Result<(), Option<&'static Gap>> {
        if count <= self.most { Ok(()) } else { Err(self.gap) }
    }

    /// Whether there is room for one more item beside `held`.
    #[inline]
    pub(crate) fn check_room(
        &self,
        host: &impl super::Host,
        ring_slots: usize,
        held: usize,
    ) -> Result<(), Option<&'static Gap>> {
        let fits_ring = held.saturating_mul(self.ring_share) < ring_slots;
        if fits_ring && held < host.limit(self.name, self.most) { Ok(()) } else { Err(self.gap) }
    }
}

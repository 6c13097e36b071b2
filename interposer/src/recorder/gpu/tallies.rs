//! Enters a GPU driver's blocks and registrations in the accounts of memory.

use pinwatch_trace::{Measure, MemoryKind, Site, Span};

use super::held::Held;
use crate::recorder::Recorder;

fn measure_of(kind: MemoryKind) -> Measure {
    if kind == MemoryKind::Pinned { Measure::Pinned } else { Measure::Device }
}

impl Recorder {
    pub(super) fn count_block(&mut self, site: Site, kind: MemoryKind, span: Span) {
        let (accounts, log) = (&mut self.usage.accounts, &mut self.log);
        accounts.forget_teardown(log);
        accounts.change(log, measure_of(kind), site, span.len() as i64);
        accounts.note_level(log, measure_of(kind));
    }

    pub(super) fn discount_block(&mut self, block: &Held) {
        let (accounts, log) = (&mut self.usage.accounts, &mut self.log);
        accounts.change(log, measure_of(block.kind), block.site, -(block.span.len() as i64));
        match block.kind {
            MemoryKind::Pinned => self.hand_on_pin(block.record.seq, block.span),
            _ => accounts.note_level(log, Measure::Device),
        }
    }

    pub(in crate::recorder) fn gpu_blocks_before(
        &self,
        seq: u64,
        span: Span,
    ) -> impl Iterator<Item = Span> {
        let blocks = self.gpu.memory.blocks.over(span);
        blocks.filter(move |it| it.record.seq < seq).map(|it| it.span)
    }

    /// Pinned memory counts as idle until a copy or a message uses any of it.
    pub(super) fn count_idle(&mut self, held: &mut Held) {
        held.is_idle = true;
        self.gpu.memory.idle += 1;
        self.usage.accounts.change_untransferred(&mut self.log, held.site, held.span.len() as i64);
    }

    #[inline]
    pub(in crate::recorder) fn note_transferred(&mut self, span: Span) {
        let memory = &mut self.gpu.memory;
        if memory.idle == 0 {
            return;
        }
        let places = [&mut memory.blocks, &mut memory.registrations];
        for held in places.into_iter().flat_map(|it| it.over_mut(span)).filter(|it| it.is_idle) {
            (held.is_idle, memory.idle) = (false, memory.idle - 1);
            self.usage.accounts.change_untransferred(
                &mut self.log,
                held.site,
                -(held.span.len() as i64),
            );
        }
    }
}

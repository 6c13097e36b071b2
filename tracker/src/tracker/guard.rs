//! The tracker's side of `--guard`.

use pinwatch_trace::{Remedy, Span};

use super::Tracker;
use crate::host::{Call, Host};
use crate::memory::NewBlock;
use crate::repair::{Delivery, Notice, Outlived, Placeholder};

/// What is to be repaired, and what came of it.
impl<H: Host> Tracker<H> {
    /// The registrations to tell the caches of, and the placeholders to remove.
    pub fn notices(&mut self) -> Option<(Vec<Notice>, Vec<Placeholder>)> {
        let (repair, holders) = (self.repair.as_mut()?, &self.memory.holders);
        Some((repair.notices(&self.log, holders), repair.take_unneeded_addresses(holders)))
    }

    pub fn delivered(
        &mut self,
        notice: Notice,
        delivery: Delivery,
        place: impl FnOnce(Span) -> Option<u64>,
    ) {
        if let Some(repair) = &mut self.repair {
            repair.delivered(&mut self.log, &mut self.memory.holders, notice, delivery, place);
        }
    }

    pub fn give_back_addresses(&mut self, span: Span) -> Option<Vec<Placeholder>> {
        Some(self.repair.as_mut()?.give_back_addresses(
            &mut self.log,
            &mut self.memory.holders,
            span,
        ))
    }

    pub fn keep_block(&mut self, call: &Call, block: NewBlock, delivery: Delivery) -> Option<bool> {
        Some(self.repair.as_mut()?.keep_block(
            &mut self.log,
            &mut self.memory.holders,
            call,
            block,
            delivery,
        ))
    }

    pub fn take_unneeded_blocks(&mut self, again: u64) -> Option<Vec<Span>> {
        Some(self.repair.as_mut()?.take_unneeded_blocks(&self.memory.holders, again))
    }

    /// A call of the driver is about to copy or register `span`. A witness may show it stale only now.
    pub fn before_gpu_use(&mut self, call: &Call, span: Span) {
        if self.memory.gpu_registration_over(span).is_some() {
            self.memory.examine_witnesses(&mut self.log, call, span);
            self.pass_on_changes();
            self.repair
                .iter_mut()
                .for_each(|it| it.before_gpu_use(&self.log, &self.memory.holders, span));
        }
    }

    /// Unregistering would void a capture that is under way, so that puts it off.
    pub fn outlived_gpu_registrations(&mut self) -> Option<Vec<Outlived>> {
        let repair =
            self.repair.as_mut().filter(|_| !self.streams.graphs.is_capturing_anything())?;
        Some(repair.outlived_gpu_registrations(&self.log, &self.memory.holders))
    }

    /// `remedy` is `None` if the registration had gone with its context or its driver.
    pub fn gpu_repair_made(
        &mut self,
        outlived: Outlived,
        remedy: Option<Remedy>,
        error: i32,
    ) -> Option<()> {
        let holders = &mut self.memory.holders;
        let site = self.repair.as_mut()?.gpu_repair_made(
            &mut self.log,
            holders,
            outlived,
            remedy,
            error,
        )?;
        let holder =
            (error == 0).then(|| self.deregister(&Call::named("").at(site), outlived.id))??;
        let again = holder.registration().filter(|_| remedy == Some(Remedy::Renewed))?;
        self.registered(&Call::named("").at(holder.record.site), outlived.span, *again);
        Some(())
    }

    pub fn take_unregistered(&mut self, address: u64) -> bool {
        self.repair.as_mut().is_some_and(|repair| repair.take_unregistered(address))
    }
}

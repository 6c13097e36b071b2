//! What `--guard` did about one registration.

use pinwatch_trace::{Hooks, Record, Repair};

use super::Holder;

#[derive(Debug)]
pub struct Repaired<'t> {
    pub record: &'t Record,
    pub repair: Repair,
    /// The registration, with all that had happened to it by then.
    pub holder: Holder<'t>,
}

impl<'t> Repaired<'t> {
    /// What called for it. A free that was put off has left no other record.
    pub fn cause(&self) -> &'t Record {
        self.holder.releases.first().copied().or(self.holder.free).unwrap_or(self.record)
    }

    pub fn has_reached(&self, hooks: Hooks) -> bool {
        match hooks {
            Hooks::OpenMpi => self.repair.reached_open_mpi,
            Hooks::Ucx => self.repair.reached_ucx,
        }
    }
}

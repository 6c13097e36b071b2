//! What `--guard` did about one registration.

use pinwatch_trace::{Catalog, Hooks, Record, Remedy, Repair, facts};

use super::Holder;
use crate::libraries::setup;
use crate::report::words;

#[derive(Debug)]
pub struct Repaired<'t> {
    pub record: &'t Record,
    pub repair: Repair,
    /// The registration, with all that had happened to it by then.
    pub holder: Holder<'t>,
}

impl<'t> Repaired<'t> {
    /// The release or free that made the repair necessary. A postponed free has only this record.
    pub fn cause(&self) -> &'t Record {
        self.holder.releases.first().copied().or(self.holder.free).unwrap_or(self.record)
    }

    pub fn has_reached(&self, hooks: Hooks) -> bool {
        match hooks {
            Hooks::OpenMpi => self.repair.reached_open_mpi,
            Hooks::Ucx => self.repair.reached_ucx,
        }
    }

    /// Whether the cache had missed the release. The guard repeats even those that it heard.
    pub fn was_needed(&self, catalog: &Catalog) -> bool {
        let holder = &self.holder;
        let cache = setup::cache_behind(catalog, holder.record)
            .filter(|_| self.repair.remedy == Remedy::Told);
        cache.is_none_or(|cache| match setup::listened_hooks(catalog, &cache) {
            Some(hooks) => !holder.heard.contains(&hooks),
            None => !holder.is_heard_by(&cache),
        })
    }

    /// What the guard did, or why it could do nothing.
    pub fn outcome(&self, catalog: &Catalog) -> Result<String, String> {
        const NO_HOOKS: &str = "the owner of the registration cannot be told about a release";
        match self.repair.remedy {
            Remedy::Told => {
                Ok("told the registration cache about this release, which it had missed".into())
            }
            Remedy::Unregistered => Ok("unregistered the memory from CUDA".into()),
            Remedy::Renewed => Ok("registered the new pages with CUDA in place of the old".into()),
            Remedy::KeptPages => {
                Ok(format!("{NO_HOOKS}, so the free was delayed until the memory is deregistered"))
            }
            Remedy::KeptAddress => Ok(format!(
                "{NO_HOOKS}, so the address was kept out of use until the memory is deregistered"
            )),
            Remedy::Unreachable => {
                Err(format!("{NO_HOOKS}, and the address could not be kept out of use"))
            }
            Remedy::GivenBack => {
                Err(format!("{NO_HOOKS}, and the program asked for the same address again"))
            }
            Remedy::OverBound => Err(format!(
                "{NO_HOOKS}, and no more than {} or 1,024 buffers are kept out of use; raise \
                 PINWATCH_GUARD_MIB",
                words::bytes(
                    catalog.fact(facts::GUARDED).and_then(|it| it.parse().ok()).unwrap_or(0)
                )
            )),
            Remedy::Refused => {
                Err(format!("the driver would not unregister it: error {}", { self.repair.error }))
            }
        }
    }
}

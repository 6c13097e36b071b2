//! Counts where the memory went, in records that stay whatever the ring evicts.

mod accounts;
mod growth;
mod levels;
mod pins;
mod regions;
mod space;

pub use self::space::Space;

#[derive(Default)]
pub struct Usage {
    pub accounts: accounts::Accounts,
    regions: regions::Regions,
    /// Only under `--memory`.
    meter: Option<growth::Meter>,
}

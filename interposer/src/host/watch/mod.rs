//! The means by which `--watch-access` sees the program's loads and stores.

pub mod alternate_stacks;
pub mod pool;
pub mod protection;
pub mod snapshot;
pub mod watchpoints;

/// Takes every sensor off the program's memory, with no lock.
pub fn stand_down() {
    protection::lift_all();
    watchpoints::disarm_all();
}

/// A forked child inherits the protections, but not the transfers.
pub fn reset() {
    protection::lift_all();
    watchpoints::forget();
    pool::reset();
}

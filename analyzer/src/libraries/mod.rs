//! What is known of the MPI stacks: their registration caches, and the settings that turn those off.

mod caches;
pub mod cures;
pub mod setup;
mod start_up;

pub use self::caches::{Cache, Family, Harm, Measured, Provider};
pub use self::start_up::is_start_up;

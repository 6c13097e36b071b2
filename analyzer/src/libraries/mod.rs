//! What is known of the MPI stacks: their registration caches, and the settings that turn those off.

mod caches;
pub mod cures;
pub mod setup;

pub use self::caches::{Cache, Family, Harm, Measured, Provider};

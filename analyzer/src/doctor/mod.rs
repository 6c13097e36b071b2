//! Checks whether a machine and its MPI stack are affected. Collecting is separate from judging, so
//! a saved profile can be judged anywhere.

mod diagnosis;
pub mod machine;
pub mod profile;
mod report;
pub mod stack;

pub use self::diagnosis::{Diagnosis, Severity};
pub use self::report::Report;

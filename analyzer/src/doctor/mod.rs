//! Tests a site before it bites. Collecting is apart from judging, so a profile can be judged anywhere.

mod diagnosis;
pub mod machine;
pub mod profile;
mod report;
pub mod stack;

pub use self::diagnosis::{Diagnosis, Severity};
pub use self::report::Report;

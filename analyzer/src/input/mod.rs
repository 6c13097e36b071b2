//! Finds and reads trace files, and groups their processes into jobs.

pub mod bundle;
pub mod jobs;
pub mod reading;
pub mod runs;
mod scratch;
pub mod text_file;
pub mod workers;

pub use self::runs::Selection;

//! What a picture of a run needs.

#[derive(Debug, Default)]
pub struct Timelines {}

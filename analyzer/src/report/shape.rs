//! A rectangle on the plane of time and address.

use pinwatch_trace::Span;
use serde::{Deserialize, Serialize};

/// The end time of a shape that was still alive when the trace ended.
pub const OPEN: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    /// One generation of the pages of a block.
    Pages,
    /// Pages that must have been there, since they were used.
    ImpliedPages,
    Registration,
    /// The part of a registration whose pages are gone.
    Stale,
    Release,
    /// Kept only where a story may need it, since the end of a block already shows its free.
    Free,
    /// A transfer by MPI.
    Transfer,
    /// A copy by a GPU.
    Copy,
    /// Anything else that the recorder noted about an address.
    Remark,
}

/// What all shapes that one call site made have in common.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Label {
    pub kind: Kind,
    /// Such as "pinned memory" or "network registration".
    pub what: String,
    /// As in a finding's step. All three may be empty.
    pub call: String,
    pub api: String,
    pub place: String,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Shape {
    /// A position among the timeline's labels.
    pub label: u32,
    pub start: u64,
    pub end: u64,
    pub from: u64,
    pub to: u64,
    /// For pages, their generation: one more than the releases seen at the address before them.
    /// For a transfer, how many were folded into it.
    pub number: u64,
    /// Whether this is the part of an earlier shape that a release spared.
    pub is_remainder: bool,
    /// Its record has no time, so `from` is worked out from its neighbours'.
    pub is_estimated: bool,
    /// Whether its record is involved in a possible hazard.
    pub is_suspect: bool,
}

impl Shape {
    pub fn span(&self) -> Span {
        Span { start: self.start, end: self.end }
    }

    pub fn over(self, span: Span) -> Self {
        Self { start: span.start, end: span.end, ..self }
    }
}

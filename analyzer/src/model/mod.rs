//! Resolves the records and notes of a trace into the uses, conflicts and repairs that rules judge.
//!
//! An address is not memory. Each range has a generation of pages, which ends when they are
//! released. A [`Holder`] is tied to the generation that it began in, and a [`Use`] that reaches an
//! ended generation through a holder is what the rules judge.

mod cache;
mod conflict;
mod gpu;
mod holder;
mod links;
mod repair;
mod usage;

use pinwatch_trace::{Event, Evidence, Note, Record, Trace, Transfer};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::cache::{cache_state, network_cache};
pub use self::conflict::Conflict;
pub use self::gpu::{InvalidAccess, memory_name};
pub use self::holder::Holder;
pub use self::repair::Repaired;
pub use self::usage::Use;

/// What happened in one process, in the terms that the rules use.
#[derive(Default)]
pub struct History<'t> {
    /// The uses that met a holder whose memory was released or freed.
    pub uses: Vec<Use<'t>>,
    pub conflicts: Vec<Conflict<'t>>,
    /// Registrations with a GPU driver that outlived their memory.
    pub dangling: Vec<Holder<'t>>,
    /// Network registrations of buffers in transfer, each with whether it outlasted the transfer.
    /// One for each call stack and outcome.
    pub buffer_registrations: Vec<(&'t Record, bool)>,
    /// The first network registration of any kind.
    pub first_registration: Option<&'t Record>,
    /// The local keys that were seen in work requests.
    pub posted_keys: FxHashSet<u32>,
    pub repairs: Vec<Repaired<'t>>,
    records: &'t [Record],
    /// By the sequence number of the record that each is about.
    evidence: FxHashMap<u64, Evidence>,
    /// The same for the notes on loans.
    loans: FxHashMap<u64, &'t Record<Note>>,
    /// A position among the repairs, by the sequence number of a release and of a registration.
    repair_positions: FxHashMap<u64, usize>,
}

impl<'t> History<'t> {
    /// The trace must have its links; see [`pinwatch_tracker::add_links`].
    pub fn of(trace: &'t Trace) -> Self {
        let mut history = Self { records: &trace.records, ..Self::default() };
        history.resolve_links(trace);
        history.find_registrations(trace);
        history.conflicts =
            trace.records.iter().filter_map(|it| Conflict::of(&history, trace, it)).collect();
        history
    }

    pub fn record(&self, seq: u64) -> Option<&'t Record> {
        self.records
            .binary_search_by_key(&seq, |record| record.seq)
            .ok()
            .map(|at| &self.records[at])
    }

    /// The latest repair of a registration, or of one that a release had left stale.
    pub fn repair_of(&self, record: &Record) -> Option<&Repaired<'t>> {
        self.repair_positions.get(&record.seq).map(|&place| &self.repairs[place])
    }

    pub fn transfer(&self, seq: u64) -> Option<(&'t Record, Transfer)> {
        let record = self.record(seq)?;
        if let Event::Transfer(transfer) = record.event { Some((record, transfer)) } else { None }
    }
}

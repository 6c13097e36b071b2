//! All that is kept of one trace once it has been judged. It is small, however long the trace.

use pinwatch_trace::{Event, Gauge, Trace, facts};
use serde::{Deserialize, Serialize};

use crate::caches::Cache;
use crate::jobs::Member;
use crate::model::History;
use crate::report::Process;
use crate::rules::{Candidate, Context, RULES};
use crate::symbols::Symbols;
use crate::{coverage, setup};

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub member: Member,
    pub process: Process,
    pub gaps: Vec<String>,
    pub candidates: Vec<Candidate>,
    pub has_work_requests: bool,
    /// Whether the network registered any buffer that was being transferred.
    pub has_registered_buffers: bool,
}

impl Summary {
    pub fn of(trace: &Trace, symbols: &Symbols, assumed: Option<&Cache>) -> Self {
        let (catalog, history, member) = (&trace.catalog, History::of(trace), Member::of(trace));
        let cache = setup::cache_state(catalog, &history);
        let context = Context { trace, history: &history, symbols, cache, assumed };
        let process = Process {
            job: String::new(),
            rank: member.rank,
            host: member.host.clone(),
            pid: member.pid,
            program: catalog.fact(facts::PROGRAM).unwrap_or("unknown").to_owned(),
            forked_from: member.forked_from,
            mpi: setup::mpi_title(catalog),
            transport: setup::transport(catalog, &history),
            cache,
            leave_pinned: setup::leave_pinned(catalog),
            finished: trace.gauge(Gauge::Exited) != 0 || catalog.fact(facts::FINALIZED).is_some(),
            blind_spots: coverage::blind_spots(trace),
        };
        Self {
            member,
            process,
            gaps: coverage::gaps(trace, &history, cache),
            candidates: RULES.iter().flat_map(|rule| rule.apply(&context)).collect(),
            has_work_requests: trace
                .records
                .iter()
                .any(|it| matches!(it.event, Event::WorkRequest(_))),
            has_registered_buffers: !history.buffer_registrations.is_empty(),
        }
    }
}

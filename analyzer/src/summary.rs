//! All that is kept of one trace once it has been judged. It is bounded, however long the trace.

use pinwatch_trace::{Event, Gauge, Span, Trace, facts};
use serde::{Deserialize, Serialize};

use crate::caches::Cache;
use crate::finding::Role;
use crate::guard::Repairs;
use crate::jobs::Member;
use crate::messages::Mail;
use crate::model::History;
use crate::report::Process;
use crate::rules::{Candidate, Context, RULES};
use crate::sharing::Sharing;
use crate::symbols::Symbols;
use crate::timeline::Timeline;
use crate::{coverage, last_moments, memory, setup};

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub member: Member,
    pub process: Process,
    pub gaps: Vec<String>,
    pub candidates: Vec<Candidate>,
    pub mail: Mail,
    pub sharing: Sharing,
    pub has_work_requests: bool,
    /// Whether the network registered any buffer that was being transferred.
    pub has_registered_buffers: bool,
    pub timeline: Option<Box<Timeline>>,
}

impl Summary {
    /// `pictured` is the number of traces that share a picture, if one is to be drawn.
    pub fn of(
        trace: &Trace,
        symbols: &Symbols,
        assumed: Option<&Cache>,
        pictured: Option<usize>,
    ) -> Self {
        let (catalog, history, member) = (&trace.catalog, History::of(trace), Member::of(trace));
        let cache = setup::cache_state(catalog, &history);
        let context = Context { trace, history: &history, symbols, cache, assumed };
        let finished = match catalog.fact(facts::RANK) {
            Some(_) => catalog.fact(facts::FINALIZED).is_some(),
            // A forked child usually leaves by `_exit`.
            None => {
                trace.gauge(Gauge::Exited) != 0
                    || member.forked_from.is_some()
                    || catalog.fact(facts::FINALIZED).is_some()
            }
        };
        let mail = Mail::of(trace, |site| context.step_at(Role::Call, site, Span::default()));
        let process = Process {
            job: String::new(),
            rank: member.rank,
            host: member.host.clone(),
            pid: member.pid,
            program: catalog.fact(facts::PROGRAM).unwrap_or("unknown").to_owned(),
            forked_from: member.forked_from,
            mpi: setup::mpi_title(catalog),
            transport: setup::transport(catalog),
            cache,
            leave_pinned: setup::leave_pinned(catalog),
            finished,
            last_calls: if finished { Vec::new() } else { last_moments::last_calls(&context) },
            in_flight: if finished { Vec::new() } else { last_moments::in_flight(&context) },
            blind_spots: coverage::blind_spots(trace, &mail),
            peak_pinned_bytes: memory::pinned::peak(trace),
            guard: Repairs::of(&context),
        };
        let candidates: Vec<_> = RULES.iter().flat_map(|rule| rule.apply(&context)).collect();
        Self {
            member,
            process,
            mail,
            sharing: Sharing::of(&context),
            gaps: coverage::gaps(trace, &history, cache),
            timeline: pictured.map(|traces| Box::new(Timeline::of(&context, &candidates, traces))),
            candidates,
            has_work_requests: trace
                .records
                .iter()
                .any(|it| matches!(it.event, Event::WorkRequest(_))),
            has_registered_buffers: !history.buffer_registrations.is_empty(),
        }
    }
}

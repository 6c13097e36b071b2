//! Judges one trace, and keeps only what the report and the rest of the job need of it.

mod coverage;
mod current_calls;
mod death;
mod guard;
mod last_calls;

use pinwatch_trace::{Gauge, Trace, facts};
use serde::{Deserialize, Serialize};

use crate::launch::Outcome;
use crate::libraries::{Cache, setup};
use crate::model::History;
use crate::report::Process;
use crate::report::post_mortem::Membership;
use crate::report::timeline::Timeline;
use crate::rules::Context;
use crate::rules::cross_rank::Participant;
use crate::symbols::Symbols;
use crate::{memory, timeline};

#[derive(Debug, Serialize, Deserialize)]
pub struct Summary {
    pub participant: Participant,
    pub process: Process,
    pub gaps: Vec<String>,
    pub timeline: Option<Box<Timeline>>,
    pub memberships: Vec<Membership>,
    /// Whether the trace tells the call that the process is in, and how it ended.
    pub has_whereabouts: bool,
    /// Whether the file is not mapped, so that it may lag behind the process.
    pub may_lag: bool,
    /// That of the command which started it, where `record` has kept that.
    pub outcome: Option<Outcome>,
}

impl Summary {
    /// `pictured_traces` is the number of traces that share a picture, if one is to be drawn.
    pub fn of(
        trace: &Trace,
        symbols: &Symbols,
        assumed: Option<&Cache>,
        pictured_traces: Option<usize>,
    ) -> Self {
        let (catalog, history) = (&trace.catalog, History::of(trace));
        let context = Context::new(trace, &history, symbols, assumed);
        let participant = Participant::of(&context);
        let (member, cache) = (&participant.member, context.cache);
        let finished = match catalog.fact(facts::RANK) {
            Some(_) => catalog.fact(facts::FINALIZED).is_some(),
            // A forked child usually leaves by `_exit`.
            None => {
                trace.gauge(Gauge::Exited) != 0
                    || member.forked_from.is_some()
                    || catalog.fact(facts::FINALIZED).is_some()
            }
        };
        let has_whereabouts = current_calls::are_recorded(trace);
        let running = !finished && has_whereabouts && death::is_running(trace);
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
            running,
            death: death::of(&context, finished),
            current_calls: if finished { Vec::new() } else { current_calls::of(&context, running) },
            last_calls: if finished { Vec::new() } else { last_calls::latest(&context) },
            in_flight: if finished { Vec::new() } else { last_calls::in_flight(&context) },
            blind_spots: coverage::blind_spots(&context),
            watch: coverage::watch(trace),
            access_watch: coverage::access_watch(trace),
            unused_checks: coverage::unused_checks(trace),
            peak_pinned_bytes: memory::pinned::peak(trace),
            guard: guard::repairs(&context),
        };
        let draw = |traces| Box::new(timeline::draw(&context, &participant.candidates, traces));
        let (gaps, timeline) = (coverage::gaps(&context), pictured_traces.map(draw));
        let (memberships, may_lag) =
            (current_calls::memberships(trace), catalog.fact(facts::UNMAPPED).is_some());
        Self {
            participant,
            process,
            gaps,
            timeline,
            memberships,
            has_whereabouts,
            may_lag,
            outcome: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use pinwatch_trace::{Identity, Ring, VecMemory};

    use super::*;

    #[test]
    fn no_timeline_is_kept_unless_a_picture_is_asked_for() {
        let ring = Ring::create(VecMemory::with_slots(16), Identity::default());
        let trace = Trace::parse(&ring.memory().bytes()).unwrap();
        let timeline = |pictured_traces| {
            Summary::of(&trace, &Symbols::new(&[]), None, pictured_traces).timeline
        };
        assert!(timeline(None).is_none() && timeline(Some(1)).is_some());
    }
}

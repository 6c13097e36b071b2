//! What a trace does not show. A gap makes a report incomplete; a blind spot is only listed.

use pinwatch_trace::{Gauge, Trace, facts};

use crate::messages::Mail;
use crate::model::History;
use crate::report::CacheState;
use crate::words::counted;

pub const HIDDEN_WORK_REQUESTS: &str = "no work request was seen (mlx5 hides them), so a send \
    through a stale registration is reported as likely, not confirmed";

pub const PAST_VERIFY_CAP: &str = "--verify reached its cap, and later messages could not be \
    checked; raise PINWATCH_VERIFY_MIB";

pub fn blind_spots(trace: &Trace, mail: &Mail) -> Vec<String> {
    let catalog = &trace.catalog;
    let slingshot = catalog.fact(facts::SLINGSHOT).map(|_| {
        "Slingshot registers memory without verbs, so its cache is judged only by the releases \
         that libfabric's hooks hear"
    });
    let stated = catalog.facts_under(facts::BLIND_SPOT).map(|(_, explanation)| explanation);
    let unreadable = (mail.unreadable() > 0)
        .then_some("--verify could not read some messages, as in device or managed memory");
    stated.chain(slingshot).chain(unreadable).map(String::from).collect()
}

/// The gaps that any reader of the trace has, whatever it asks.
pub fn losses(trace: &Trace) -> Vec<String> {
    let (catalog, lost) = (&trace.catalog, trace.gauge(Gauge::Lost));
    let losses = [
        trace.stopped().map(|stop| format!("recording stopped early: {}", stop.reason())),
        (lost > 0).then(|| format!("{} lost; raise PINWATCH_MAX_MIB", counted(lost, "event"))),
        (trace.damaged > 0).then(|| {
            format!("the trace file is damaged or cut short in {}", counted(trace.damaged, "place"))
        }),
        catalog
            .fact(facts::JOB)
            .is_none()
            .then(|| "the trace ends before it says whose it is".into()),
    ];
    losses.into_iter().flatten().collect()
}

pub fn gaps(trace: &Trace, history: &History, cache: CacheState) -> Vec<String> {
    let catalog = &trace.catalog;
    let gaps = [
        history
            .is_cut_short
            .then(|| "too many buffers and registrations overlap to judge them all".into()),
        (catalog.fact(facts::MPI_ABI) == Some(facts::UNKNOWN_ABI)).then(|| {
            "the MPI library has an unknown binary interface, so its calls were not recorded".into()
        }),
        (cache == CacheState::On && catalog.fact(facts::NO_WITNESSES).is_some()).then(|| {
            "a registration cache was on, but page witnesses were denied, so a release that \
             bypassed libc would have gone unseen"
                .into()
        }),
    ];
    losses(trace).into_iter().chain(gaps.into_iter().flatten()).collect()
}

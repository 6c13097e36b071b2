//! What a trace does not show. A gap makes a report incomplete; a blind spot is only listed.

use pinwatch_trace::{Trace, facts};

use crate::input::reading;
use crate::model::History;
use crate::report::CacheState;

pub fn blind_spots(trace: &Trace) -> Vec<String> {
    let catalog = &trace.catalog;
    let slingshot = catalog.fact(facts::SLINGSHOT).map(|_| {
        "Slingshot registers memory without verbs, so its cache is judged only by the releases \
         that libfabric's hooks hear"
    });
    let stated = catalog.facts_under(facts::BLIND_SPOT).map(|(_, explanation)| explanation);
    stated.chain(slingshot).map(String::from).collect()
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
    reading::losses(trace).into_iter().chain(gaps.into_iter().flatten()).collect()
}

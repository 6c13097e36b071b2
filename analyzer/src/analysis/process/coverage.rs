//! What a trace does not show. A gap makes a report incomplete; a blind spot is only listed.

use pinwatch_trace::{Affects, Route, facts};

use crate::input::reading;
use crate::report::CacheState;
use crate::rules::Context;

/// What the tracker dropped at its limits, each with whether a verdict of this run may be missing.
fn dropped(context: &Context) -> impl Iterator<Item = (String, bool)> {
    let assumed = context.assumed;
    let is_deaf = assumed.is_some_and(|it| {
        ![Route::Unmap, Route::Heap].iter().all(|&route| it.hears_release(route, false))
    });
    reading::dropped(context.trace).filter_map(move |(affects, text)| {
        let is_needed = match affects {
            Affects::Detail | Affects::Amounts => false,
            Affects::AnyCache => context.cache == CacheState::On || assumed.is_some(),
            Affects::AssumedCache => assumed.is_some(),
            Affects::DeafCache => is_deaf.then_some(true)?,
            _ => true,
        };
        Some((text, is_needed))
    })
}

pub fn blind_spots(context: &Context) -> Vec<String> {
    let catalog = &context.trace.catalog;
    let slingshot = catalog.fact(facts::SLINGSHOT).map(|_| {
        "Slingshot registers memory without verbs, so its cache is judged only by the releases \
         that libfabric's hooks hear"
    });
    let stated = catalog.facts_under(facts::BLIND_SPOT).map(|(_, explanation)| explanation);
    let dropped = dropped(context).filter_map(|(text, is_needed)| (!is_needed).then_some(text));
    stated.chain(slingshot).map(String::from).chain(dropped).collect()
}

pub fn gaps(context: &Context) -> Vec<String> {
    let (trace, catalog, cache) = (context.trace, &context.trace.catalog, context.cache);
    let gaps = [
        (catalog.fact(facts::MPI_ABI) == Some(facts::UNKNOWN_ABI)).then(|| {
            "the MPI library has an unknown binary interface, so its calls were not recorded".into()
        }),
        (cache == CacheState::On && catalog.fact(facts::NO_WITNESSES).is_some()).then(|| {
            "a registration cache was on, but page witnesses were denied, so a release that \
             bypassed libc would have gone unseen"
                .into()
        }),
    ];
    let dropped = dropped(context).filter_map(|(text, is_needed)| is_needed.then_some(text));
    reading::losses(trace).into_iter().chain(gaps.into_iter().flatten()).chain(dropped).collect()
}

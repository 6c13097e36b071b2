//! What a trace does not show. A gap makes a report incomplete; a blind spot is only listed.

use pinwatch_trace::tallies::REPEATS;
use pinwatch_trace::{Affects, Coverage, Means, Note, Route, Trace, UNFOLLOWED_BYTES, facts};

use crate::input::reading;
use crate::libraries::setup;
use crate::model::Use;
use crate::report::{AccessWatch, CacheState, Check, Watch};
use crate::rules::Context;

/// What the tracker dropped at its limits, each with whether a verdict of this run may be missing.
fn dropped(context: &Context) -> impl Iterator<Item = (String, bool)> {
    let (assumed, is_cached) = (context.assumed, context.cache == CacheState::On);
    let is_unobserved = is_cached && setup::is_slingshot_guessed(&context.trace.catalog);
    let is_deaf = assumed.is_some_and(|it| {
        ![Route::Unmap, Route::Heap].iter().all(|&route| it.hears_release(route, false))
    });
    reading::dropped(context.trace).filter_map(move |(affects, text)| {
        let is_needed = match affects {
            Affects::Detail | Affects::Amounts => false,
            Affects::AnyCache => is_cached || assumed.is_some(),
            Affects::AssumedCache => is_unobserved || assumed.is_some(),
            Affects::DeafCache => is_deaf.then_some(true)?,
            _ => true,
        };
        Some((text, is_needed))
    })
}

/// `None` if no buffer was followed, or the trace's version does not count them.
pub fn watch(trace: &Trace) -> Option<Watch> {
    let mut watch = None;
    for note in &trace.notes {
        let Note::Watched(watched) = note.event else { continue };
        let watch = watch.get_or_insert_with(|| Watch {
            above_bytes: UNFOLLOWED_BYTES,
            monitor_off: trace.catalog.fact(facts::NO_MONITOR).map(String::from),
            ..Watch::default()
        });
        *match watched.means {
            Means::Monitor => &mut watch.monitored,
            Means::Driver => &mut watch.by_cuda_calls,
            Means::Witness => &mut watch.sampled,
            _ => &mut watch.unwatched,
        } = note.get(REPEATS);
    }
    watch
}

pub fn access_watch(trace: &Trace) -> Option<AccessWatch> {
    let mut watch = trace.catalog.fact(facts::ACCESSES_WATCHED).map(|_| AccessWatch::default())?;
    for note in &trace.notes {
        let (Note::AccessesWatched(how), buffers) = (note.event, note.get(REPEATS)) else {
            continue;
        };
        let count = match how.coverage {
            Coverage::LoadsAndStores => &mut watch.loads,
            Coverage::SomeLoads => &mut watch.loads_in_part,
            Coverage::OneWord => &mut watch.one_word,
            Coverage::Stores => &mut watch.stores_only,
            _ => &mut watch.unwatched,
        };
        *count = count.saturating_add(buffers);
        watch.copied = watch.copied.saturating_add(if how.is_copied { buffers } else { 0 });
    }
    Some(watch)
}

pub fn unused_checks(trace: &Trace) -> Vec<Check> {
    let has = |fact| trace.catalog.fact(fact).is_some();
    let checks = [(Check::WatchAccess, facts::ACCESSES_WATCHED), (Check::Verify, facts::VERIFIED)];
    let unused = checks.into_iter().filter(|it| has(facts::HAD_PENDING_BUFFERS) && !has(it.1));
    unused.map(|(check, _)| check).collect()
}

pub fn blind_spots(context: &Context) -> Vec<String> {
    let catalog = &context.trace.catalog;
    let slingshot = setup::is_slingshot_guessed(catalog).then_some({
        "pinwatch saw no registration with Slingshot, so it judges that cache only by which \
         releases libfabric is known to intercept"
    });
    let stated = catalog.facts_under(facts::BLIND_SPOT).map(|(_, explanation)| explanation);
    let dropped = dropped(context).filter_map(|(text, is_needed)| (!is_needed).then_some(text));
    let is_exposure = |usage: &Use| usage.stale.iter().any(|holder| usage.is_exposure_of(holder));
    let exposed = context.history.uses.iter().any(is_exposure).then_some({
        "memory was released while other processes could still reach it through a registration. \
         pinwatch finds their accesses only if they were recorded in this run, and those \
         from another host only a second or more after the release and before the deregistration"
    });
    stated.chain(slingshot).chain(exposed).map(String::from).chain(dropped).collect()
}

pub fn gaps(context: &Context) -> Vec<String> {
    let (trace, catalog, cache) = (context.trace, &context.trace.catalog, context.cache);
    // Later versions than the first report each buffer that went unwatched.
    let is_denied = catalog.fact(facts::NO_WITNESSES).is_some();
    let gaps = [
        (catalog.fact(facts::MPI_ABI) == Some(facts::UNKNOWN_ABI)).then(|| {
            "the MPI library has an unknown binary interface, so its calls were not recorded".into()
        }),
        (cache == CacheState::On && is_denied && watch(trace).is_none()).then(|| {
            "a registration cache was on, but the system did not let pinwatch keep references to \
             the buffers' pages (page witnesses), so it would have missed a release that bypassed \
             libc"
                .into()
        }),
    ];
    let dropped = dropped(context).filter_map(|(text, is_needed)| is_needed.then_some(text));
    reading::losses(trace).into_iter().chain(gaps.into_iter().flatten()).chain(dropped).collect()
}

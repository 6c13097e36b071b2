//! What `--guard` repaired in a process, and what it could not.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Remedy, Stop, facts};
use rustc_hash::FxHashSet;

use crate::libraries::setup;
use crate::model::Repaired;
use crate::report::{RepairGroup, Repairs, Role, words};
use crate::rules::Context;

/// `None` if the guard was off.
pub fn repairs(context: &Context) -> Option<Repairs> {
    context.is_guarded().then_some(())?;
    let (mut repairs, used) =
        (Repairs { limits: limits(context), ..Repairs::default() }, keys_used_stale(context));
    let catalog = &context.trace.catalog;
    let is_reported = |it: &&Repaired| {
        it.record.get(WEIGHT) > 0
            && (it.was_needed(catalog) || used.contains(&it.holder.record.seq))
    };
    for repaired in context.history.repairs.iter().filter(is_reported) {
        let has_failed = used.contains(&repaired.holder.record.seq);
        let latest = context.history.repair_of(repaired.holder.record);
        let was_undone = latest.is_some_and(|it| it.repair.remedy == Remedy::GivenBack);
        let (list, remedy, message) = match repaired.outcome(catalog) {
            Ok(_) if was_undone => continue,
            Ok(_) if has_failed => (
                &mut repairs.not_repaired,
                "ignored".to_owned(),
                "the library that owns the registration kept using it after the repair".to_owned(),
            ),
            Ok(done) => (&mut repairs.repaired, words::name_of(repaired.repair.remedy), done),
            Err(why) => (&mut repairs.not_repaired, words::name_of(repaired.repair.remedy), why),
        };
        let (release, count) = (
            context.step(Role::Release, "released", repaired.cause()),
            repaired.record.get(WEIGHT),
        );
        match list
            .iter_mut()
            .find(|it| it.remedy == remedy && it.release.identity() == release.identity())
        {
            Some(known) => known.count = known.count.saturating_add(count),
            None => list.push(RepairGroup { remedy, message, count, release }),
        }
    }
    Some(repairs)
}

/// The registrations whose stale keys this process gave to its adapter after their repair, or that
/// a window keeps.
fn keys_used_stale(context: &Context) -> FxHashSet<u64> {
    let mut used = FxHashSet::default();
    for usage in &context.history.uses {
        for holder in &usage.stale {
            let repair =
                context.history.repair_of(holder.record).map_or(u64::MAX, |it| it.record.seq);
            if usage.is_window_loss() && !usage.is_exposure_of(holder)
                || usage.key_use(holder).is_some_and(|it| it.seq > repair)
            {
                used.insert(holder.record.seq);
            }
        }
    }
    used
}

fn limits(context: &Context) -> Vec<String> {
    let (trace, has) = (context.trace, |fact| context.trace.catalog.fact(fact).is_some());
    let limits = [
        (
            trace.stopped().is_some_and(|stop| stop != Stop::Storage),
            "the guard stopped when the recording did, and repaired nothing after that",
        ),
        (
            has(facts::NO_WITNESSES),
            "the system did not let pinwatch keep references to the buffers' pages (page \
             witnesses), so releases that bypass libc were NOT guarded unless the kernel monitor \
             reported them",
        ),
        (
            has(facts::GUARD_UNWITNESSED),
            "too many buffers were registered for pinwatch to keep references to all their pages \
             (page witnesses), so a release that bypassed libc may NOT have been guarded",
        ),
        (
            setup::is_slingshot_guessed(&trace.catalog),
            "pinwatch saw no registration with Slingshot. It told that cache about the releases, \
             but cannot check that the cache acted on them",
        ),
    ];
    limits.into_iter().filter(|&(holds, _)| holds).map(|(_, limit)| limit.to_owned()).collect()
}

//! What `--guard` repaired in a process, and what it could not.

use pinwatch_trace::tallies::WEIGHT;
use pinwatch_trace::{Event, Record, Remedy, Stop, facts};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::finding::{Role, Step};
use crate::model::Repaired;
use crate::rules::Context;
use crate::{setup, words};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repairs {
    pub repaired: Vec<Entry>,
    pub not_repaired: Vec<Entry>,
    /// Why some releases may have gone past the guard unseen.
    pub limits: Vec<String>,
}

/// All the releases from one line that were treated alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub remedy: String,
    pub message: String,
    /// Of registrations.
    pub count: u64,
    pub release: Step,
}

impl Repairs {
    pub fn of(context: &Context) -> Option<Self> {
        context.is_guarded().then_some(())?;
        let (mut repairs, used) =
            (Self { limits: limits(context), ..Self::default() }, keys_used_stale(context));
        let is_told_of = |it: &&Repaired| it.record.get(WEIGHT) > 0 && was_needed(context, it);
        for repaired in context.history.repairs.iter().filter(is_told_of) {
            let has_failed = used.contains(&repaired.holder.record.seq);
            let latest = context.history.repair_of(repaired.holder.record);
            let was_undone = latest.is_some_and(|it| it.repair.remedy == Remedy::GivenBack);
            let (list, remedy, message) = match outcome(context, repaired) {
                Ok(_) if was_undone => continue,
                Ok(_) if has_failed => (
                    &mut repairs.not_repaired,
                    "ignored".to_owned(),
                    "the registration's owner went on using it, whatever the guard did".to_owned(),
                ),
                Ok(done) => (&mut repairs.repaired, words::name_of(repaired.repair.remedy), done),
                Err(why) => {
                    (&mut repairs.not_repaired, words::name_of(repaired.repair.remedy), why)
                }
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
                None => list.push(Entry { remedy, message, count, release }),
            }
        }
        Some(repairs)
    }

    /// Without addresses and counts, so that ranks which did the same share a line.
    pub fn lines(&self) -> Vec<String> {
        let line = |lead: &str, entry: &Entry| {
            format!("guard {lead} {}: {}", place(&entry.release), entry.message)
        };
        let repaired = self.repaired.iter().map(|entry| line("repaired", entry));
        let failed = self.not_repaired.iter().map(|entry| line("could NOT repair", entry));
        let limits = self.limits.iter().map(|limit| format!("guard: {limit}"));
        let lines: Vec<String> = repaired.chain(failed).chain(limits).collect();
        if lines.is_empty() { vec!["guard: on, and saw nothing to repair".into()] } else { lines }
    }
}

/// The guard tells the caches of every release, also of those that they heard for themselves.
pub fn was_needed(context: &Context, repaired: &Repaired) -> bool {
    let (catalog, holder) = (&context.trace.catalog, &repaired.holder);
    let cache = setup::cache_behind(catalog, holder.record)
        .filter(|_| repaired.repair.remedy == Remedy::Told);
    cache.is_none_or(|cache| match setup::listened_hooks(catalog, cache.family) {
        Some(hooks) => !holder.heard.contains(&hooks),
        None => !holder.release_events().any(|(_, release)| cache.hears_release(release)),
    })
}

/// What was done, or why nothing could be.
pub fn outcome(context: &Context, repaired: &Repaired) -> Result<String, String> {
    const NO_HOOKS: &str = "the registration's owner has no hooks to tell";
    match repaired.repair.remedy {
        Remedy::Told => Ok("told the cache, which had missed it".into()),
        Remedy::Unregistered => Ok("unregistered the memory from CUDA".into()),
        Remedy::Renewed => Ok("registered the new pages with CUDA in place of the old".into()),
        Remedy::KeptPages => Ok(format!("{NO_HOOKS}, so the free was put off until it ends")),
        Remedy::KeptAddress => {
            Ok(format!("{NO_HOOKS}, so the address was kept out of use until it ends"))
        }
        Remedy::Unreachable => {
            Err(format!("{NO_HOOKS}, and the address could not be kept out of use"))
        }
        Remedy::GivenBack => {
            Err(format!("{NO_HOOKS}, and the program asked for that very address again"))
        }
        Remedy::OverBound => Err(format!(
            "{NO_HOOKS}, and no more than {} or 1,024 buffers are kept out of use; raise PINWATCH_GUARD_MIB",
            words::bytes(
                context
                    .trace
                    .catalog
                    .fact(facts::GUARDED)
                    .and_then(|it| it.parse().ok())
                    .unwrap_or(0)
            )
        )),
        Remedy::Refused => {
            Err(format!("the driver would not unregister it: error {}", { repaired.repair.error }))
        }
    }
}

/// The registrations whose stale keys this process gave to its adapter after their repair.
fn keys_used_stale(context: &Context) -> FxHashSet<u64> {
    let mut used = FxHashSet::default();
    for usage in &context.history.uses {
        for holder in &usage.stale {
            let key = holder.registration().map(|registration| registration.local_key);
            let repair =
                context.history.repair_of(holder.record).map_or(u64::MAX, |it| it.record.seq);
            let is_stale_use = |work: &&Record| {
                matches!(work.event, Event::WorkRequest(it) if Some(it.local_key) == key)
                    && work.seq > repair
                    && holder.release_of(work.span).is_some()
            };
            used.extend(usage.work_requests.iter().any(is_stale_use).then_some(holder.record.seq));
        }
    }
    used
}

fn limits(context: &Context) -> Vec<String> {
    let (trace, has) = (context.trace, |fact| context.trace.catalog.fact(fact).is_some());
    let limits = [
        (
            trace.stopped().is_some_and(|stop| stop != Stop::Storage),
            "it stopped with the recording, and repaired nothing from then on",
        ),
        (
            has(facts::NO_WITNESSES),
            "page witnesses were denied, so releases that bypass libc were NOT guarded",
        ),
        (
            has(facts::GUARD_UNWITNESSED),
            "more buffers were registered than have page witnesses, so a release of theirs that bypassed libc may NOT have been guarded",
        ),
        (
            has(facts::SLINGSHOT),
            "Slingshot's registrations cannot be seen: its cache was told of the releases, but nothing shows that it listened",
        ),
    ];
    limits.into_iter().filter(|&(holds, _)| holds).map(|(_, limit)| limit.to_owned()).collect()
}

fn place(step: &Step) -> String {
    match (&step.site, &step.between[..]) {
        (Some(site), _) => format!("{} in {site}", step.api),
        (None, [after, before]) => {
            format!("a release that bypassed libc between {} and {}", place(after), place(before))
        }
        _ => step.api.clone(),
    }
}

//! Decides by the peers' traces whether the freed memory of a window was accessed.

use std::collections::BTreeMap;

use pinwatch_trace::tallies::Elapsed;
use pinwatch_trace::{Gauge, Note, Record, Site, Span, WindowAccess, WindowLoss};
use serde::{Deserialize, Serialize};

use super::{JobContext, Participant};
use crate::report::{Address, Finding, Level, Role, Step};
use crate::rules::{Context, freed_in_flight, identity};

/// What one process did to windows. Times are nanoseconds since the Unix epoch.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WindowRecords {
    losses: Vec<Loss>,
    /// Sorted by target.
    accesses: Vec<Access>,
    steps: Vec<Step>,
    /// Whether the ring has evicted records, which may have been accesses to windows since freed.
    may_lack_accesses: bool,
}

/// A window, and a rank within it.
type Target = (u64, i32);

#[derive(Debug, Serialize, Deserialize)]
struct Loss {
    /// The [`identity`] of its finding.
    finding: String,
    target: Target,
    addresses: (u64, u64),
    base: u64,
    unit: u64,
    /// From the free until the memory was withdrawn.
    times: (u64, u64),
    /// How many fences came before the free.
    fences: u64,
    is_dynamic: bool,
}

/// All the operations from one line on one target.
#[derive(Debug, Serialize, Deserialize)]
struct Access {
    target: Target,
    /// The lowest and the highest.
    displacements: (u64, u64),
    /// The first and the last.
    times: (u64, u64),
    /// The last fence that completed one.
    fence: u64,
    /// A position among the steps.
    step: usize,
}

impl WindowRecords {
    pub fn of(context: &Context) -> Self {
        let time = |it: Option<Elapsed>| it.map(|it| it.after(context.trace.identity.started));
        let (mut all, mut steps) = (Self::default(), BTreeMap::new());
        for note in &context.trace.notes {
            match note.event {
                Note::WindowAccess(WindowAccess { window, target }) => {
                    let Site { call, stack } = note.site;
                    let step = *steps.entry((call, stack)).or_insert_with(|| {
                        all.steps.push(context.step_at(Role::Use, note.site, Span::default()));
                        all.steps.len() - 1
                    });
                    let latest = time(note.get(WindowAccess::LATEST)).unwrap_or(note.time);
                    all.accesses.push(Access {
                        target: (window, target),
                        displacements: (
                            note.get(WindowAccess::LOWEST),
                            note.get(WindowAccess::HIGHEST),
                        ),
                        // The latest time has been rounded up to a microsecond.
                        times: (note.time, latest.saturating_sub(1000).max(note.time)),
                        fence: note.get(WindowAccess::FENCE),
                        step,
                    });
                }
                Note::WindowLoss(loss) => {
                    let withdrawn = time(note.get(WindowLoss::WITHDRAWN)).unwrap_or(u64::MAX);
                    all.losses.extend(Loss::of(context, note, loss, withdrawn));
                }
                _ => {}
            }
        }
        all.may_lack_accesses = context.trace.gauge(Gauge::Evicted) > 0;
        all.accesses.sort_by_key(|access| access.target);
        all
    }

    fn accesses_of(&self, target: Target) -> impl Iterator<Item = &Access> {
        let first = self.accesses.partition_point(|it| it.target < target);
        self.accesses[first..].iter().take_while(move |it| it.target == target)
    }
}

impl Loss {
    fn of(
        context: &Context,
        note: &Record<Note>,
        loss: WindowLoss,
        withdrawn: u64,
    ) -> Option<Self> {
        let conflicts = &context.history.conflicts;
        let conflict = conflicts.iter().find(|it| Some(it.record.seq) == loss.subject.get())?;
        Some(Self {
            finding: identity(&freed_in_flight::finding(context, conflict)),
            target: (loss.window, loss.rank),
            addresses: (note.span.start, note.span.end),
            base: loss.base,
            unit: loss.unit.into(),
            times: (note.time, withdrawn),
            fences: note.get(WindowLoss::FENCES),
            is_dynamic: loss.base == 0,
        })
    }

    fn address(&self, displacement: u64) -> u64 {
        self.base.saturating_add(displacement.saturating_mul(self.unit))
    }

    /// `None` if the accesses missed the freed memory. Else what is not known, if anything.
    fn doubt_about(&self, access: &Access, is_same_host: bool) -> Option<Option<&'static str>> {
        let (freed, (first, last)) = (self.addresses.0..self.addresses.1, access.times);
        let [lowest, highest] = <[u64; 2]>::from(access.displacements).map(|it| self.address(it));
        // Other memory can be attached at the same address, so there only the clock can tell.
        let is_by_fence = access.fence > self.fences && !self.is_dynamic;
        let is_meanwhile = [first, last].iter().any(|it| (self.times.0..self.times.1).contains(it));
        let may_be_meanwhile = last >= self.times.0 && first < self.times.1;
        if highest < freed.start || lowest >= freed.end || !is_by_fence && !may_be_meanwhile {
            return None;
        }
        Some(match () {
            _ if !freed.contains(&lowest) || !freed.contains(&highest) => Some(
                "that line also accessed other parts of the window, so it may not have touched \
                 this part after the free",
            ),
            _ if is_by_fence => None,
            _ if !is_meanwhile => Some(
                "that line accessed the address before the free and after the detach, but perhaps \
                 not between",
            ),
            _ if !is_same_host => Some(
                "the access was on another host, so it came after the free only if the two clocks \
                 agree",
            ),
            _ => None,
        })
    }
}

/// Raises the `finding` of `owner` if it is about a window's memory that a rank then accessed.
pub(super) fn with_access(job: &JobContext, owner: &Participant, mut finding: Finding) -> Finding {
    if owner.windows.losses.is_empty() || finding.rule != freed_in_flight::RULE.name {
        return finding;
    }
    let cause = identity(&finding);
    let losses = owner.windows.losses.iter().filter(|loss| loss.finding == cause);
    if losses.clone().next().is_none() {
        return finding;
    }
    let pairs = losses.flat_map(|loss| job.participants.iter().map(move |&peer| (loss, peer)));
    let hits = pairs.flat_map(|(loss, peer)| {
        peer.windows.accesses_of(loss.target).filter_map(move |access| {
            let doubt = loss.doubt_about(access, peer.member.host == owner.member.host)?;
            Some((doubt, loss, peer, access))
        })
    });
    let Some((doubt, loss, peer, access)) = hits.min_by_key(|(doubt, ..)| doubt.is_some()) else {
        let lacking = job.participants.iter().find(|it| it.windows.may_lack_accesses);
        if let Some((link, peer)) = finding.missing_link.as_mut().zip(lacking) {
            let rank = peer.member.rank;
            *link += &format!(
                ". But the trace of rank {rank} was too small to keep all of that rank's \
                 accesses, so raise PINWATCH_MAX_MIB"
            );
        }
        return finding;
    };
    let Some(step) = peer.windows.steps.get(access.step) else { return finding };
    let (rank, address) = (peer.member.rank, loss.address(access.displacements.0));
    finding.level = if doubt.is_some() { Level::Likely } else { Level::Confirmed };
    finding.missing_link = doubt.map(String::from);
    finding.message =
        format!("{}, and {} then accessed the freed memory", finding.message, step.api);
    finding.evidence = format!(
        "{}, and the {} of rank {rank} had not completed before the free",
        finding.evidence, step.api
    );
    let label = format!("in rank {rank}, {} accessed the window at {address:#x}", step.api);
    finding.events.push(Step { label, address: Address(address), ..step.clone() });
    finding
}

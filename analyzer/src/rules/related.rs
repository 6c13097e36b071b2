//! Makes the findings that follow from one call refer to each other.

use std::collections::BTreeMap;

use crate::report::{Finding, Location, Role, Step};

/// A finding refers to no more others than this for each of its calls.
const MAX_PER_CALL: usize = 8;

/// Call this once the fingerprints are set.
pub fn link_related(findings: &mut [Finding]) {
    let mut by_call: BTreeMap<_, Vec<(usize, usize)>> = BTreeMap::new();
    for (index, finding) in findings.iter().enumerate() {
        for (position, step) in finding.events.iter().enumerate().filter(|(_, it)| may_link(it)) {
            let in_library = step.made_by().map(Location::identity);
            let call = (finding.job.clone(), step.api.clone(), step.path(), in_library);
            by_call.entry(call).or_default().push((index, position));
        }
    }
    for sharers in by_call.values() {
        for &(index, position) in sharers {
            let own = (&findings[index], &findings[index].events[position]);
            let others = sharers.iter().filter(|&&(other, _)| other != index);
            let related: Vec<_> = others
                .map(|&(other, position)| (&findings[other], &findings[other].events[position]))
                .filter(|&other| have_one_cause(own, other))
                .take(MAX_PER_CALL)
                .map(|(other, _)| (other.rule.clone(), other.fingerprint.clone()))
                .collect();
            for (rule, fingerprint) in related {
                findings[index].relate(rule, fingerprint, position);
            }
        }
    }
}

fn may_link(step: &Step) -> bool {
    let is_faulty = match step.role {
        // A function's return, or a release that no hook saw, has only the call that noticed it.
        Role::Release => {
            step.between.is_empty()
                && (!step.call.starts_with("MPI_") || step.call == "MPI_Free_mem")
        }
        role => matches!(role, Role::Transfer | Role::Use | Role::Send | Role::Receive),
    };
    is_faulty && step.site.is_some()
}

/// The steps are the same call. One release can break several transfers, and one transfer's buffer
/// can break several rules.
fn have_one_cause((a, of_a): (&Finding, &Step), (b, of_b): (&Finding, &Step)) -> bool {
    let is_same_buffer = of_a.address == of_b.address
        || a.addresses.contains(&of_b.address)
        || b.addresses.contains(&of_a.address);
    of_a.role == Role::Release || (a.rule != b.rule && is_same_buffer)
}

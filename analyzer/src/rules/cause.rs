//! Picks a finding's steps by the roles that its rule declares.

use super::{Rule, out_of_bounds};
use crate::report::{Finding, Role, Step};

/// The steps at which the fault lies. The others may differ between occurrences of one cause.
pub fn cause_steps(finding: &Finding) -> impl Iterator<Item = &Step> {
    // Where a small heap block was allocated is not known, so its use must stand in.
    let lacks_block = finding.rule == out_of_bounds::RULE.name
        && finding.events.iter().all(|step| step.role != Role::Allocation);
    let roles = match lacks_block {
        true => Some(&[Role::Use][..]),
        false => Rule::named(&finding.rule).map(|rule| rule.cause),
    };
    finding.events.iter().filter(move |step| roles.is_none_or(|it| it.contains(&step.role)))
}

/// Findings of one rule with the same identity have one cause, and are merged.
pub fn identity(finding: &Finding) -> String {
    cause_steps(finding).map(Step::identity).collect()
}

/// The step that a format with room for one location shows.
pub fn main_step(finding: &Finding) -> Option<&Step> {
    let role = Rule::named(&finding.rule).map(|rule| rule.shown_at);
    let step = finding.events.iter().find(|step| Some(step.role) == role);
    step.or(finding.events.last()).map(|step| step.between.last().unwrap_or(step))
}

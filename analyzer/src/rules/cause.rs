//! Picks the calls that make up a finding's cause: the steps that its rule declares, and their callers.

use super::{Rule, hidden_library_frames, out_of_bounds};
use crate::report::{Finding, Location, Role, Step};

/// How many callers belong to a cause if no other step shows where its wrappers end.
const CALLERS_OF_LONE_STEP: usize = 2;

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
    let lines = cause_steps(finding).map(Step::identity);
    let callers = cause_steps(finding).flat_map(|step| cause_callers(finding, step));
    let in_library = hidden_library_frames(finding)
        .map(|(_, frame)| format!("{:?} {:?}", frame.module, frame.function));
    let parts = lines.chain(callers.map(|(frame, _)| frame.identity())).chain(in_library);
    parts.map(|part| part + "\n").collect()
}

/// The callers of `step` that belong to the cause, each with the text of its line.
///
/// They end at the first function that also led to another step. That function put the calls in
/// their order, so those below it are its wrappers, and those above it only met its bug.
pub fn cause_callers<'a>(
    finding: &'a Finding,
    step: &'a Step,
) -> impl Iterator<Item = (&'a Location, Option<&'a String>)> {
    let is_other = |other: &&Step| !std::ptr::eq(*other, step) && other.site.is_some();
    let mut others: Vec<&Step> = cause_steps(finding).filter(is_other).collect();
    if others.is_empty() {
        others.extend(finding.events.iter().filter(is_other));
    }
    let count = match step.between.is_empty() {
        true => others.iter().filter_map(|other| callers_until_shared(step, other)).min(),
        false => Some(0),
    };
    step.caller_lines().take(count.unwrap_or(CALLERS_OF_LONE_STEP))
}

/// `None` if both steps are the same call from the same callers.
fn callers_until_shared(step: &Step, other: &Step) -> Option<usize> {
    // Two calls through one wrapper share its lines.
    let is_same_line = |(a, b): &(&Location, &Location)| a.identity() == b.identity();
    let same_lines = step.own_frames().zip(other.own_frames()).take_while(is_same_line).count();
    let in_wrapper = if step.api == other.api { same_lines } else { 0 };
    let is_shared = |frame: &Location| other.stack.iter().any(|it| it.shares_function_with(frame));
    let shared = step.own_frames().skip(in_wrapper).position(is_shared);
    let all = step.callers.len();
    (in_wrapper <= all).then(|| shared.map_or(all, |position| in_wrapper + position))
}

/// The step that a format with room for one location shows.
pub fn main_step(finding: &Finding) -> Option<&Step> {
    let role = Rule::named(&finding.rule).map(|rule| rule.shown_at);
    let step = finding.events.iter().find(|step| Some(step.role) == role);
    step.or(finding.events.last()).map(|step| step.between.last().unwrap_or(step))
}

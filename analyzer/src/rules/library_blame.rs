//! Names the library that made a finding's faulty calls, such as a solver under a script.

use std::collections::BTreeSet;

use super::{
    Rule, access_in_flight, cause_steps, freed_in_flight, modified_in_flight, out_of_bounds,
    overlapping_buffers, unfinished_request, unsynchronized_gpu_work, use_after_release,
    wrong_release,
};
use crate::report::{Finding, Location, Role, Step};

/// The rules that blame whoever made the calls.
static CALLERS_FAULT: [&Rule; 9] = [
    &access_in_flight::RULE,
    &freed_in_flight::RULE,
    &modified_in_flight::RULE,
    &out_of_bounds::RULE,
    &overlapping_buffers::RULE,
    &unfinished_request::RULE,
    &unsynchronized_gpu_work::RULE,
    &use_after_release::RULE,
    &wrong_release::RULE,
];

/// The faulty calls, each with the frame that made it. Empty unless one library made them all.
fn library_calls(finding: &Finding) -> Vec<(&Step, &Location)> {
    let is_faulty = |step: &&Step| {
        step.role != Role::Allocation || cause_steps(finding).any(|it| it.role == step.role)
    };
    let calls = finding.events.iter().filter(is_faulty).map(|step| Some((step, step.made_by()?)));
    let calls: Vec<_> = calls.collect::<Option<_>>().unwrap_or_default();
    let is_one_library = calls.iter().all(|(_, frame)| frame.module == calls[0].1.module);
    let applies = CALLERS_FAULT.iter().any(|rule| rule.name == finding.rule);
    if applies && is_one_library { calls } else { Vec::new() }
}

/// The library's frames that made the calls of the cause, where the steps show the program's line.
/// They tell two bugs of a library apart.
pub fn hidden_library_frames(finding: &Finding) -> impl Iterator<Item = (&Step, &Location)> {
    library_calls(finding).into_iter().filter(|&(step, frame)| {
        step.site.as_ref() != Some(frame) && cause_steps(finding).any(|it| it.role == step.role)
    })
}

/// The frames from the library's call up to where the library was entered, and those beyond.
/// The first part may pass through other code, such as OpenMP's, but not through the program's.
fn split_stack(step: &Step) -> (&[Location], &[Location]) {
    let frames = step.stack.get(step.library_frame.unwrap_or(0)..).unwrap_or_default();
    let is_inside = |frame: &Location| frame.module == frames[0].module;
    let is_programs =
        |frame: &Location| !is_inside(frame) && step.own_frames().any(|it| it == frame);
    let below = frames.iter().position(is_programs).unwrap_or(frames.len());
    frames.split_at(frames[..below].iter().rposition(is_inside).map_or(0, |last| last + 1))
}

/// Returns whether the library is to blame.
pub(super) fn apply(finding: &mut Finding) -> bool {
    let calls = library_calls(finding);
    let Some(&(first, frame)) = calls.first() else { return false };
    let library = frame.module_name().unwrap_or_default().to_owned();
    let (inside, _) = split_stack(first);
    let leads_to_all = |frame: &&Location| {
        let mut stacks = calls.iter().map(|(step, _)| split_stack(step).0);
        stacks.all(|stack| stack.iter().any(|it| it.shares_function_with(frame)))
    };
    let shared = inside.iter().find(leads_to_all);
    let function = shared.into_iter().chain(inside).find_map(|it| it.function.as_ref());
    let place = match function {
        Some(function) => format!("{library}, in {function}"),
        None => library.clone(),
    };
    // Between two calls into a library, the order is the program's choice. So are its buffers.
    // A stack with no frame of the program's is that of one of the library's own threads.
    let entries =
        calls.iter().filter(|(step, _)| step.own_frames().any(|it| it.module != frame.module));
    let entries: BTreeSet<Vec<String>> = entries
        .map(|(step, _)| split_stack(step).1.iter().map(Location::identity).collect())
        .collect();
    let is_to_blame =
        calls.len() > 1 && entries.len() == 1 && finding.rule != overlapping_buffers::RULE.name;
    if is_to_blame {
        finding.message = format!("in {library}, {}", finding.message);
        finding.fault = format!(
            "The bug is in {place}. The library made all of these calls itself, during a single call from the program"
        );
        finding.fixes.iter_mut().for_each(|fix| *fix = format!("in {library}: {fix}"));
        let advice = format!(
            "try a newer version of {library}, or send its maintainers this report with --stacks"
        );
        finding.fixes.insert(0, advice);
    } else {
        let calls = if calls.len() > 1 { "These calls were" } else { "This call was" };
        finding.fault = format!(
            "{calls} made by {place}. Either the library has a bug, or it was called in the wrong \
             order or with the wrong buffers"
        );
    }
    finding.library = Some(library);
    is_to_blame
}

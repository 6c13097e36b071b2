//! Shapes and findings as slices of time.

use serde_json::{Value, json};

use crate::output::overview;
use crate::output::pictures::Listed;
use crate::report::timeline::{Kind, Label, OPEN, Shape, Story, Timeline};
use crate::report::{Finding, words};

/// In the order in which viewers list them.
pub const TRACKS: [&str; 8] =
    ["findings", "steps", "pages", "registrations", "stale", "transfers", "GPU copies", "events"];

pub struct Slice<'a> {
    pub track: &'static str,
    pub from: u64,
    /// `None` for an instant.
    pub to: Option<u64>,
    /// Makes its name and arguments on demand, since they would take much memory to keep.
    pub describe: Box<dyn Fn() -> (String, Value) + 'a>,
}

pub fn instant<'a>(track: &'static str, time: u64, name: String, args: Value) -> Slice<'a> {
    Slice { track, from: time, to: None, describe: Box::new(move || (name.clone(), args.clone())) }
}

pub fn headline(listed: Listed) -> String {
    let Finding { level, rule, message, .. } = listed.finding;
    let exemption = listed.exemption().map_or(String::new(), |word| format!("{word}, "));
    format!("{exemption}{}[{rule}]: {message}", level.name())
}

pub fn facts(Listed { finding, reason }: Listed) -> Value {
    let Finding { evidence, missing_link, cause, fault, fixes, count, .. } = finding;
    let ranks = words::ranks(&finding.ranks);
    let mut facts = json!({ "ranks": ranks, "count": count, "evidence": evidence, "not seen": missing_link,
            "cause": cause, "fault": fault, "cures": fixes, "fingerprint": finding.fingerprint,
            "baseline": overview::baseline_state(finding), "suppressed because": reason });
    facts.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    facts
}

pub fn story_slices<'a>(listed: Listed<'a>, story: &'a Story) -> Vec<Slice<'a>> {
    let finding = listed.finding;
    let steps = (1..).zip(&story.steps).filter_map(|(number, step)| {
        let args = json!({ "rule": finding.rule, "role": step.role, "place": step.place });
        Some(instant("steps", step.time?, format!("step {number}: {}", step.label), args))
    });
    let mut slices: Vec<Slice> = steps.collect();
    let times = || slices.iter().map(|step| step.from);
    let (from, to) = (times().min().unwrap_or(0), times().max());
    let describe = Box::new(move || {
        let Story { level, evidence, missing_link, .. } = story;
        let (evidence, missing_link) = (evidence.clone(), missing_link.clone());
        let own = Finding { level: *level, evidence, missing_link, ..finding.clone() };
        let own = Listed { finding: &own, ..listed };
        (headline(own), facts(own))
    });
    slices.push(Slice { track: "findings", from, to: to.filter(|&to| to > from), describe });
    slices
}

pub fn slice<'a>(timeline: &'a Timeline, shape: &'a Shape) -> Slice<'a> {
    let label = &timeline.labels[shape.label as usize];
    let track = match label.kind {
        Kind::Pages | Kind::ImpliedPages => "pages",
        Kind::Registration => "registrations",
        Kind::Stale => "stale",
        Kind::Transfer => "transfers",
        Kind::Copy => "GPU copies",
        Kind::Release | Kind::Free | Kind::Remark => "events",
    };
    let to = (track != "events").then_some(shape.to.min(timeline.end));
    Slice { track, from: shape.from, to, describe: Box::new(|| describe(label, shape)) }
}

fn describe(label: &Label, shape: &Shape) -> (String, Value) {
    let (Label { what, api, place, .. }, length) = (label, shape.span().len());
    let address = format!("{:#x}", shape.start);
    let extent = format!("{} at {address}", words::bytes(length));
    let mut args = json!({ "address": address, "bytes": length, "call": api, "place": place });
    if shape.to == OPEN {
        args["ended"] = false.into();
    }
    let name = match label.kind {
        Kind::Pages | Kind::ImpliedPages => {
            format!("{what}, generation {}: {extent}", shape.number)
        }
        Kind::Stale => format!("{what} whose pages are gone: {extent}"),
        Kind::Transfer | Kind::Copy => {
            args["count"] = shape.number.into();
            format!("{api} ({what}): {extent}")
        }
        _ => format!("{what}: {extent}"),
    };
    (name, args)
}

//! A report as SARIF 2.1.0, with a result for each cause.

mod locations;

use std::io::{self, Write};

use serde_json::{Value, json};

use super::overview;
use crate::report::words::{self, printable};
use crate::report::{BaselineState, Finding, Level, Report, by_cause, json};
use crate::rules::{RULES, Rule};
use locations::Locations;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let locations = Locations::of(report);
    let live = by_cause(&report.findings).into_iter().map(|group| result(&group, &locations));
    let suppressed = by_cause(&report.suppressed).into_iter().map(|group| {
        let findings: Vec<_> = group.iter().map(|it| &it.finding).collect();
        let (mut result, reason) = (result(&findings, &locations), &group[0].suppression.reason);
        result["suppressions"] =
            json!([{"kind": "external", "status": "accepted", "justification": printable(reason)}]);
        result
    });
    let run = json!({
        "tool": {"driver": {
            "name": "pinwatch",
            "version": env!("CARGO_PKG_VERSION"),
            "semanticVersion": env!("CARGO_PKG_VERSION"),
            "rules": RULES.iter().copied().map(rule).collect::<Value>(),
        }},
        "originalUriBaseIds": locations.bases(),
        "invocations": [invocation(report)],
        "results": live.chain(suppressed).collect::<Value>(),
        "properties": {"complete": report.complete, "judgedAs": report.judged_as},
    });
    json::write(out, &json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}))
}

fn rule(rule: &Rule) -> Value {
    let opening = rule.explanation.split("\n\n").next().unwrap_or_default().replace('\n', " ");
    json!({
        "id": rule.name,
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": opening},
        "help": {"text": rule.explanation, "markdown": rule.explanation},
        "properties": {"tags": ["correctness"]},
    })
}

fn invocation(report: &Report) -> Value {
    let gaps = report.incomplete.iter().map(|gap| format!("the trace is incomplete: {gap}"));
    let errors = gaps.chain(report.job_failure.clone()).map(|text| ("error", text));
    let warnings = report.unfinished().map(|text| ("warning", text));
    let jobs = overview::jobs(report).into_iter();
    let jobs = jobs.map(|(heading, lines)| [vec![heading], lines].concat().join("; "));
    let notes = jobs.chain(report.notes.iter().cloned()).map(|text| ("note", text));
    let notification =
        |(level, text): (&str, String)| json!({"level": level, "message": message(&[text])});
    json!({
        "executionSuccessful": report.complete && report.job_failure.is_none(),
        "toolExecutionNotifications":
            errors.chain(warnings).chain(notes).map(notification).collect::<Value>(),
    })
}

/// `group` has the findings of one cause, a job each.
fn result(group: &[&Finding], locations: &Locations) -> Value {
    let finding = group[0];
    let is_error = finding.fails_gate || finding.level > Level::Latent;
    let seen = |it: &&Finding| json!({"job": it.job, "ranks": it.ranks, "count": it.count});
    let mut result = json!({
        "ruleId": finding.rule,
        "ruleIndex": RULES.iter().position(|rule| rule.name == finding.rule),
        "level": if is_error { "error" } else { "warning" },
        "message": message(&wording(finding)),
        "locations": [locations.main(finding)],
        "relatedLocations": locations.other_uses(finding),
        "codeFlows": locations.code_flows(finding),
        "partialFingerprints": {"pinwatchCause/v1": finding.fingerprint},
        "suppressions": [],
        "properties": {
            "level": finding.level,
            "failsGate": finding.fails_gate,
            "settings": finding.settings,
            "seen": group.iter().map(seen).collect::<Value>(),
        },
    });
    if let Some(baseline_state) = finding.baseline {
        result["baselineState"] = json!(match baseline_state {
            BaselineState::New => "new",
            BaselineState::Known => "unchanged",
            BaselineState::Risen => "updated",
        });
    }
    result
}

fn wording(finding: &Finding) -> Vec<String> {
    let (level, ranks) = (finding.level.name(), words::ranks(&finding.ranks));
    let callers = &finding.called_from;
    let callers = (!callers.is_empty()).then(|| words::list_at_most(4, callers));
    let remarks = [
        ("Called from", callers.as_ref()),
        ("Evidence", Some(&finding.evidence)),
        ("Not seen", finding.missing_link.as_ref()),
        ("Cause", Some(&finding.cause)),
        ("Fault", Some(&finding.fault)),
    ];
    let remarks = remarks.into_iter().chain(finding.fixes.iter().map(|fix| ("Cure", Some(fix))));
    let remarks = remarks.filter_map(|(name, text)| Some(format!("{name}: {}.", text?)));
    [format!("{} ({level}, in {ranks}).", finding.message)].into_iter().chain(remarks).collect()
}

/// Even in SARIF's plain text, `{0}` is a placeholder and `[a](b)` is a link.
fn message(lines: &[impl AsRef<str>]) -> Value {
    let escape = |line: &str| {
        let line = printable(line).replace('{', "{{").replace('}', "}}");
        match line.contains("](") {
            true => line.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]"),
            false => line,
        }
    };
    let lines: Vec<_> = lines.iter().map(|line| escape(line.as_ref())).collect();
    json!({"text": lines.join("\n")})
}

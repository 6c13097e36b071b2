//! A report as JUnit XML: a test case for each cause, and one for the trace itself.
//!
//! Rules that found nothing get no case, since a rule that could not look would seem to pass.

use std::io::{self, Write};

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{overview, text};
use crate::report::words::printable;
use crate::report::{BaselineState, Finding, Report, by_cause};
use crate::rules;

pub fn write(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    let mut suite = TestSuite::new("pinwatch");
    suite.add_test_cases(run_cases(report));
    for group in by_cause(&report.findings) {
        let excuse = match group[0].baseline {
            Some(BaselineState::Known) => "in the baseline",
            _ => "below the level that fails",
        };
        suite.add_test_case(finding_case(&group, excuse, report));
    }
    for group in by_cause(&report.suppressed) {
        let excuse = format!("suppressed ({})", group[0].suppression.reason);
        let findings: Vec<_> = group.iter().map(|it| &it.finding).collect();
        suite.add_test_case(finding_case(&findings, &excuse, report));
    }
    let jobs = overview::jobs(report).into_iter().flat_map(|(heading, lines)| {
        [heading].into_iter().chain(lines.into_iter().map(|line| format!("  {line}")))
    });
    let notes = report.notes.iter().map(|note| format!("note: {note}"));
    suite.set_system_out(lines(jobs.chain(notes).chain([overview::verdict(report)])));

    let mut document = quick_junit::Report::new("pinwatch");
    document.add_test_suite(suite).serialize(out).map_err(io::Error::other)
}

fn run_cases(report: &Report) -> impl Iterator<Item = TestCase> {
    let with = |mut status: TestCaseStatus, reasons: &[String]| {
        status.set_message(printable(&reasons.join("; "))).set_description(lines(reasons));
        status
    };
    let error = |reasons| with(TestCaseStatus::non_success(NonSuccessKind::Error), reasons);
    let trace = if report.complete { TestCaseStatus::success() } else { error(&report.incomplete) };
    let job = match &report.job_failure {
        Some(_) => Some(error(report.job_failure.as_slice())),
        None => report.unfinished().map(|it| with(TestCaseStatus::skipped(), &[it])),
    };
    let cases = [("the trace is complete", Some(trace)), ("the job succeeded", job)];
    cases.into_iter().filter_map(|(name, status)| {
        let mut case = TestCase::new(name, status?);
        case.set_classname("pinwatch");
        Some(case)
    })
}

/// `excuse` is shown if the finding does not fail the gate.
fn finding_case(group: &[&Finding], excuse: &str, report: &Report) -> TestCase {
    let finding = group[0];
    let message = format!("{}: {}", finding.level.name(), finding.message);
    let (mut status, message) = match finding.fails_gate {
        true => (TestCaseStatus::non_success(NonSuccessKind::Failure), message),
        false => (TestCaseStatus::skipped(), format!("{excuse}: {message}")),
    };
    let stories: Vec<_> = group.iter().map(|finding| text::story(finding)).collect();
    status
        .set_type(&finding.rule)
        .set_message(printable(&message))
        .set_description(stories.join("\n\n"));

    // Readers follow a case from run to run by its name, so that has no line number.
    let site = rules::main_step(finding).and_then(|step| step.site.as_ref());
    let function = site.and_then(|site| site.function.as_ref());
    let place = function.map_or(String::new(), |function| format!(" in {function}"));
    let name = format!("{}{place} ({})", finding.rule, finding.fingerprint);
    let mut case = TestCase::new(printable(&name), status);
    case.set_classname(format!("pinwatch.{}", finding.rule));
    let file = site.and_then(|site| report.gate.repository.relative(site.file.as_deref()?));
    if let Some((file, line)) = file.zip(site.and_then(|site| site.line)) {
        case.extra.insert("file".into(), printable(&file).into());
        case.extra.insert("line".into(), line.to_string().into());
    }
    case
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    lines.into_iter().map(|line| format!("{}\n", printable(line.as_ref()))).collect()
}

//! A report for a terminal, in the manner of a compiler's errors.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Element, Group, Level as Severity, Renderer, Snippet};

use super::wrapping::{self, WIDTH, wrapping};
use super::{Style, overview};
use crate::report::words::{self, printable};
use crate::report::{
    BaselineState, Finding, Level, Location, Report, Role, Step, Suppressed, by_cause,
};
use crate::rules;

/// How many callers of the user's own frame are shown.
const CALLERS: usize = 2;
/// How many of the findings that differ only in their callers are shown in full.
const FULL_STORIES: usize = 2;

pub fn write(out: &mut dyn Write, report: &Report, style: Style) -> io::Result<()> {
    let renderer = if style.colour { Renderer::styled() } else { Renderer::plain() };
    let has_several_jobs = report.processes.iter().any(|it| it.job != report.processes[0].job);
    // Findings in the baseline get one line each, so that new ones stand out.
    let (known, others): (Vec<_>, Vec<_>) =
        report.findings.iter().partition(|it| it.baseline == Some(BaselineState::Known));
    for alike in by_lines(others) {
        let (shown, rest) =
            alike.split_at(if style.stacks { alike.len() } else { alike.len().min(FULL_STORIES) });
        for finding in shown {
            writeln!(out, "{}\n", renderer.render(&groups(finding, has_several_jobs, style)))?;
        }
        if !rest.is_empty() {
            paragraph(out, "and ", &further_findings(rest))?;
            writeln!(out)?;
        }
    }
    for (heading, lines) in overview::jobs(report) {
        writeln!(out, "{}", printable(&heading))?;
        lines.iter().try_for_each(|line| paragraph(out, "  ", line))?;
    }
    for group in by_cause(known) {
        paragraph(out, "known: ", &format!("{} {}", group[0].level.name(), headline(group[0])))?;
    }
    for group in by_cause(&report.suppressed) {
        let Suppressed { finding, suppression } = group[0];
        paragraph(out, "suppressed: ", &format!("{}: {}", headline(finding), suppression.reason))?;
    }
    report.notes.iter().try_for_each(|note| paragraph(out, "note: ", note))?;
    report.incomplete.iter().try_for_each(|gap| paragraph(out, "incomplete: ", gap))?;
    writeln!(out, "pinwatch: {}", printable(&overview::verdict(report)))?;
    overview::unused_checks(report).iter().try_for_each(|it| writeln!(out, "hint: {it}"))?;
    report.job_failure.iter().try_for_each(|failure| writeln!(out, "pinwatch: {failure}"))
}

/// One finding, with no colours, for the formats that quote it.
pub fn story(finding: &Finding) -> String {
    Renderer::plain().render(&groups(finding, true, Style::default()))
}

/// Groups the findings of a job that have the same level and faulty lines. The order is kept.
fn by_lines(findings: Vec<&Finding>) -> Vec<Vec<&Finding>> {
    let (mut groups, mut positions) = (Vec::<Vec<&Finding>>::new(), BTreeMap::new());
    for finding in findings {
        let key = (&finding.job, finding.level, finding.fingerprint_of_lines());
        let position = *positions.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(finding);
    }
    groups
}

fn further_findings(rest: &[&Finding]) -> String {
    let callers =
        rest.iter().filter_map(|it| it.called_from.first().or(it.events.first()?.made_by()));
    format!(
        "{} at the same lines, called from {}. --stacks prints them all",
        words::counted(rest.len() as u64, &format!("more {} finding", rest[0].rule)),
        words::list_at_most(8, callers)
    )
}

fn headline(finding: &Finding) -> String {
    let from = finding.called_from.last().map_or(String::new(), |it| format!(", called from {it}"));
    match rules::main_step(finding).and_then(|step| step.site.as_ref()) {
        Some(site) => format!("{} in {site}{from}", finding.rule),
        None => finding.rule.clone(),
    }
}

fn paragraph(out: &mut dyn Write, lead: &str, text: &str) -> io::Result<()> {
    wrapping::paragraph(out, lead, lead.len().max(4), text)
}

fn remark(severity: Severity<'static>, name: &'static str, text: &str) -> Element<'static> {
    let text = textwrap::fill(&printable(text), wrapping(WIDTH - name.len() - 8));
    severity.with_name(name).message(text).into()
}

fn groups(finding: &Finding, name_job: bool, style: Style) -> Vec<Group<'static>> {
    let severity = if finding.level == Level::Latent { Severity::WARNING } else { Severity::ERROR };
    let title = severity
        .with_name(finding.level.name())
        .primary_title(printable(&finding.message).into_owned());
    let job = if name_job { format!(" of job {}", finding.job) } else { String::new() };
    let extent = format!(
        "{} in {}{job}",
        words::counted(finding.count, "time"),
        words::ranks(&finding.ranks)
    );
    let mut groups =
        vec![title.id(finding.rule.clone()).element(remark(Severity::NOTE, "seen", &extent))];
    groups.extend((1..).zip(&finding.events).map(|(number, step)| step_group(number, step, style)));

    let list = |sites: &[Location]| {
        (!sites.is_empty()).then(|| words::list_at_most(4, sites.iter().map(location_text)))
    };
    let [called_from, others, other_callers] =
        [&finding.called_from, &finding.other_uses, &finding.other_callers].map(|it| list(it));
    let related = finding.related.iter().map(|other| {
        let site = other.site.as_ref().map_or(String::new(), |site| format!(" in {site}"));
        format!("the {} finding about the same {}{site}", other.rule, other.api)
    });
    let related = (!finding.related.is_empty())
        .then(|| words::list_at_most(3, related.collect::<BTreeSet<_>>()));
    let baseline_state = overview::baseline_state(finding).map(String::from);
    let remarks = [
        ("baseline", baseline_state.as_ref()),
        ("called from", called_from.as_ref()),
        ("also at", others.as_ref()),
        ("also called from", other_callers.as_ref()),
        ("same cause as", related.as_ref()),
        ("evidence", Some(&finding.evidence)),
        ("not seen", finding.missing_link.as_ref()),
        ("cause", Some(&finding.cause)),
        ("fault", Some(&finding.fault)),
    ];
    let remarks =
        remarks.into_iter().filter_map(|(name, text)| Some(remark(Severity::NOTE, name, text?)));
    let fixes = finding.fixes.iter().map(|fix| remark(Severity::HELP, "cure", fix));
    let more = remark(Severity::HELP, "more", &format!("pinwatch explain {}", finding.rule));
    let last = groups.pop().expect("the title is there");
    groups.push(last.elements(remarks.chain(fixes).chain([more])));
    groups
}

fn step_group(number: usize, step: &Step, style: Style) -> Group<'static> {
    let title = Severity::NOTE
        .with_name(format!("step {number}"))
        .secondary_title(printable(&step.label).into_owned());
    let between = step.between.iter().map(|bound| (bound, Some(&*bound.label)));
    let calls = [(step, None)].into_iter().chain(between);
    title.elements(calls.flat_map(|(call, label)| {
        let details = if style.stacks { whole_stack(call) } else { library_call(call) };
        show(call, label).into_iter().chain(details)
    }))
}

/// Names the library that made the call, if the line that is shown is not the library's.
fn library_call(step: &Step) -> Option<Element<'static>> {
    let frame = step.made_by().filter(|&frame| step.site.as_ref() != Some(frame))?;
    let function = frame.function.as_ref().map_or(String::new(), |name| format!("{name} in "));
    Some(remark(Severity::NOTE, "called by", &format!("{function}{}", frame.module_name()?)))
}

/// One frame a line, innermost first.
fn whole_stack(step: &Step) -> Option<Element<'static>> {
    let line = |(number, frame): (usize, &Location)| {
        let module = frame.module_name().filter(|_| frame.line.is_some());
        let module = module.map_or(String::new(), |name| format!(" ({name})"));
        printable(&format!("#{number} {frame}{module}")).into_owned()
    };
    let lines: Vec<String> = step.stack.iter().enumerate().map(line).collect();
    (!lines.is_empty()).then(|| Severity::NOTE.with_name("stack").message(lines.join("\n")).into())
}

/// The step's source line if that is at hand, and otherwise its place.
fn show(step: &Step, label: Option<&str>) -> Option<Element<'static>> {
    let site = step.site.as_ref().or(step.stack.first())?;
    let callers = step.stack.iter().skip_while(|frame| *frame != site).skip(1);
    let callers = callers
        .take_while(|frame| frame.line.is_some() && site.function.as_deref() != Some("main"));
    let mut from = String::new();
    for caller in callers.take(CALLERS) {
        let file =
            Path::new(caller.file.as_deref().unwrap_or_default()).file_name().unwrap_or_default();
        from += &format!(", from {}:{}", file.display(), caller.line.unwrap_or(0));
        if caller.function.as_deref() == Some("main") {
            break;
        }
    }
    let lead = label.map_or(String::new(), |label| format!("{label}, "));
    let (Some(source), Some(file), Some(line)) = (&step.source, &site.file, site.line) else {
        return Some(remark(Severity::NOTE, "at", &format!("{lead}{}{from}", location_text(site))));
    };
    let source = printable(&source.replace('\t', "    ")).into_owned();
    let function = site.function.as_ref().map_or("here".into(), |name| format!("in {name}"));
    let label = format!("{lead}{function}{from}");
    let annotation = AnnotationKind::Primary
        .span(call_in(&source, if step.role == Role::Access { "" } else { &step.api }))
        .label(printable(&label).into_owned());
    let path = printable(&relative(file)).into_owned();
    Some(Snippet::source(source).line_start(line as usize).path(path).annotation(annotation).into())
}

/// The name of the call within its line, or else all of the line.
fn call_in(source: &str, api: &str) -> Range<usize> {
    let code = source.len() - source.trim_start().len()
        ..source.trim_end().len().max(source.len() - source.trim_start().len());
    let found = source.to_ascii_lowercase().find(&api.to_ascii_lowercase());
    found.filter(|_| !api.is_empty()).map_or(code, |start| start..start + api.len())
}

fn location_text(site: &Location) -> String {
    Location { file: site.file.as_deref().map(relative), ..site.clone() }.to_string()
}

fn relative(file: &str) -> String {
    let inside = std::env::current_dir()
        .ok()
        .and_then(|here| Some(Path::new(file).strip_prefix(here).ok()?.to_str()?.to_owned()));
    inside.unwrap_or_else(|| file.to_owned())
}

//! The findings that a team has accepted for now.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::cause;
use crate::input::text_file;
use crate::report::{BaselineEntry, BaselineState, CauseSite, Finding, Level, Report, json, words};

/// Version 2 added the callers.
const VERSION: u64 = 2;

#[derive(Debug, Serialize, Deserialize)]
pub struct Baseline {
    #[serde(rename = "pinwatch_baseline")]
    version: u64,
    judged_as: Option<String>,
    /// Why its run may have met only some of the findings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    findings: Vec<BaselineEntry>,
    /// The path of the file, as a report shows it.
    #[serde(skip)]
    pub name: String,
}

impl Baseline {
    pub fn of(report: &Report) -> Self {
        let mut findings = entries(&report.findings, VERSION);
        // The same order in every run keeps the file's changes small.
        findings.sort_by(|a, b| {
            let key = |it: &BaselineEntry| (it.rule.clone(), it.places.clone(), it.callers.clone());
            key(a).cmp(&key(b)).then_with(|| a.fingerprint.cmp(&b.fingerprint))
        });
        Self {
            version: VERSION,
            judged_as: report.judged_as.clone(),
            caveat: report.unfinished(),
            findings,
            name: String::new(),
        }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let read = || {
            let text = text_file::read(path)?;
            let document: serde_json::Value = serde_json::from_str(&text)?;
            let version = document["pinwatch_baseline"].as_u64().filter(|&version| version > 0);
            let version = version.context("it is not a file that --write-baseline wrote")?;
            ensure!(
                version <= VERSION,
                "it has version {version}, and this pinwatch reads up to version {VERSION}: upgrade it"
            );
            // The text is parsed again, so that an error has its line number.
            anyhow::Ok(serde_json::from_str::<Self>(&text)?)
        };
        let baseline = read().with_context(|| format!("cannot read the baseline {name}"))?;
        Ok(Self { name, ..baseline })
    }

    /// Replaces the file by renaming, so a failed write leaves the old baseline intact.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        if path.exists() && !path.is_file() {
            return json::write(&mut std::fs::File::create(path)?, self);
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(&path))?;
        json::write(&mut file, self)?;
        file.persist(path)?;
        Ok(())
    }

    pub fn size(&self) -> String {
        words::counted(self.findings.len() as u64, "cause")
    }

    /// An entry accepts only one cause, so a second cause with the same calls is new.
    pub fn compare(&self, report: &mut Report) {
        let mut unclaimed: Vec<&BaselineEntry> = self.findings.iter().collect();
        unclaimed.sort_by_key(|entry| std::cmp::Reverse(entry.level));
        // Suppressed findings still count as occurring, but they claim their entries last.
        let all = report.findings.iter().chain(report.suppressed.iter().map(|it| &it.finding));
        let mut causes: Vec<(BaselineEntry, Option<Level>)> =
            entries(all, self.version).into_iter().map(|cause| (cause, None)).collect();
        for is_alike in [is_same_cause, could_be_same_cause] {
            for (cause, accepted) in causes.iter_mut().filter(|(_, accepted)| accepted.is_none()) {
                let found = unclaimed.iter().position(|entry| is_alike(entry, cause));
                *accepted = found.map(|found| unclaimed.remove(found).level);
            }
        }
        let suppressed = report.suppressed.iter_mut().map(|it| &mut it.finding);
        for finding in report.findings.iter_mut().chain(suppressed) {
            let cause =
                causes.iter().find(|(cause, _)| cause.fingerprint == key(finding, self.version));
            finding.baseline = Some(match cause.and_then(|(_, accepted)| *accepted) {
                None => BaselineState::New,
                Some(level) if finding.level > level => BaselineState::Risen,
                Some(_) => BaselineState::Known,
            });
        }
        report.gate.baseline = Some(self.name.clone());
        report.gate.absent = unclaimed.into_iter().cloned().collect();
        report.notes.extend(self.notes(report));
    }

    fn notes(&self, report: &Report) -> Vec<String> {
        let name = &self.name;
        let mut notes = vec![format!("the baseline is {name}, with {}", self.size())];
        notes.extend(self.caveat.iter().map(|it| format!("in the run that wrote {name}, {it}")));
        let is_hidden = |it: &Finding| {
            it.baseline == Some(BaselineState::Known) && key(it, self.version) != it.fingerprint
        };
        if report.findings.iter().any(is_hidden) {
            notes.push(format!(
                "{name} has version 1, which stores no callers, so one of its entries accepts \
                 several findings. Check that none of those is new, and write the baseline again"
            ));
        }
        if self.judged_as != report.judged_as {
            notes.push(match &self.judged_as {
                Some(stack) => format!("{name} was judged as {stack}, and this run was not"),
                None => format!("{name} was written without --as, and this run has it"),
            });
        }
        let saw_all =
            report.complete && report.job_failure.is_none() && report.unfinished().is_none();
        let fate = if saw_all { "no longer occurs" } else { "not seen in this partial run" };
        notes.extend(
            report.gate.absent.iter().map(|entry| format!("in {name}, but {fate}: {entry}")),
        );
        notes
    }
}

/// What stands for the finding's cause in a baseline of that version.
fn key(finding: &Finding, version: u64) -> &str {
    if version == 1 { finding.fingerprint_of_lines() } else { &finding.fingerprint }
}

/// An entry for each cause, the worst first.
fn entries<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    version: u64,
) -> Vec<BaselineEntry> {
    let entry = |worst: &Finding| BaselineEntry {
        rule: worst.rule.clone(),
        level: worst.level,
        fingerprint: key(worst, version).to_owned(),
        places: cause::sites(worst),
        callers: if version == 1 { Vec::new() } else { cause::callers(worst) },
    };
    let mut seen = BTreeSet::new();
    findings.into_iter().filter(|finding| seen.insert(key(finding, version))).map(entry).collect()
}

fn is_same_cause(a: &BaselineEntry, b: &BaselineEntry) -> bool {
    (&a.rule, &a.places, &a.callers) == (&b.rule, &b.places, &b.callers)
}

/// Allows for source lines that were not at hand.
fn could_be_same_cause(a: &BaselineEntry, b: &BaselineEntry) -> bool {
    let agree = |a: &[CauseSite], b: &[CauseSite]| a.iter().zip(b).all(|(a, b)| a.could_be(b));
    // How many callers a single place has depends on the other steps, which vary between runs.
    let has_as_many_callers = a.callers.len() == b.callers.len() || a.places.len() == 1;
    a.rule == b.rule
        && a.places.len() == b.places.len()
        && has_as_many_callers
        && agree(&a.places, &b.places)
        && agree(&a.callers, &b.callers)
}

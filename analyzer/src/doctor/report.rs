//! What `doctor` prints, and its exit status.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use super::machine::Machine;
use super::profile::Profile;
use super::{Diagnosis, Severity};
use crate::report::Status;
use crate::words::{counted, printable};

const SCHEMA: u32 = 1;
const WIDTH: usize = 100;

#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    machine: &'a Machine,
    /// The worst come first.
    diagnoses: Vec<Diagnosis>,
}

impl<'a> Report<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut diagnoses = profile.machine.diagnose();
        diagnoses.sort_by_key(|diagnosis| Reverse(diagnosis.severity));
        Self { schema: SCHEMA, machine: &profile.machine, diagnoses }
    }

    pub fn status(&self) -> Status {
        if self.count(Severity::Problem) > 0 { Status::Findings } else { Status::Passed }
    }

    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut *out, self)?;
        writeln!(out)
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        self.machine.write_text(out)?;
        for Diagnosis { code, severity, message, fixes } in &self.diagnoses {
            let severity = match severity {
                Severity::Problem => "problem",
                Severity::Advice => "advice",
                Severity::Unknown => "unknown",
            };
            writeln!(out)?;
            paragraph(out, &format!("{severity}[{code}]: "), 2, message)?;
            fixes.iter().try_for_each(|fix| paragraph(out, "  = fix: ", 9, fix))?;
        }
        writeln!(out, "\npinwatch: {}", self.verdict())
    }

    fn count(&self, severity: Severity) -> u64 {
        self.diagnoses.iter().filter(|diagnosis| diagnosis.severity == severity).count() as u64
    }

    fn verdict(&self) -> String {
        let mut parts = vec![match self.count(Severity::Problem) {
            0 => "no problem found".to_owned(),
            problems => counted(problems, "problem"),
        }];
        let (advice, unknown) = (self.count(Severity::Advice), self.count(Severity::Unknown));
        parts.extend((advice > 0).then(|| format!("{} of advice", counted(advice, "piece"))));
        parts.extend((unknown > 0).then(|| format!("{} not known", counted(unknown, "thing"))));
        parts.join(", ")
    }
}

/// Paths and settings stay whole, so that they can be copied.
pub fn paragraph(out: &mut dyn Write, lead: &str, indent: usize, text: &str) -> io::Result<()> {
    let indent = " ".repeat(indent);
    let wrapping = textwrap::Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    writeln!(out, "{}", textwrap::fill(&printable(text), wrapping))
}

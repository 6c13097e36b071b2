//! What `doctor` prints, and its exit status.

use std::cmp::Reverse;
use std::io::{self, Write};

use serde::Serialize;

use super::machine::Machine;
use super::profile::Profile;
use super::stack::{Stack, Verdicts};
use super::{Diagnosis, Severity};
use crate::output::wrapping::paragraph;
use crate::report::Status;
use crate::report::words::counted;

const SCHEMA: u32 = 1;
const NO_STACK: &str = "It did not test MPI; to do that, run `pinwatch doctor -- mpirun -n 2`.";

#[derive(Serialize)]
pub struct Report<'a> {
    schema: u32,
    machine: &'a Machine,
    stack: Option<&'a Stack>,
    #[serde(flatten)]
    verdicts: Verdicts<'a>,
    /// The worst come first.
    diagnoses: Vec<Diagnosis>,
}

impl<'a> Report<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let (machine, stack) = (&profile.machine, profile.stack.as_ref());
        let mut diagnoses = stack.map(Stack::diagnose).unwrap_or_default();
        diagnoses.extend(machine.diagnose());
        diagnoses.sort_by_key(|diagnosis| Reverse(diagnosis.severity));
        let verdicts = stack.map(Stack::verdicts).unwrap_or_default();
        Self { schema: SCHEMA, machine, stack, verdicts, diagnoses }
    }

    pub fn status(&self) -> Status {
        if self.count(Severity::Problem) > 0 {
            Status::Findings
        } else if self.has_proved_nothing() {
            Status::Incomplete
        } else {
            Status::Passed
        }
    }

    fn has_proved_nothing(&self) -> bool {
        self.stack.is_some_and(|stack| !stack.proves_anything())
    }

    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        paragraph(out, "", 0, &self.conclusion())?;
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
        if let Some(stack) = self.stack {
            writeln!(out)?;
            stack.write_text(out)?;
        }
        writeln!(out)?;
        self.machine.write_text(out)?;
        writeln!(out, "\npinwatch: {}", self.verdict())
    }

    fn conclusion(&self) -> String {
        let found = match self.count(Severity::Problem) {
            0 => "no problem".to_owned(),
            problems => counted(problems, "problem"),
        };
        let stack = self.stack.map_or(NO_STACK.into(), Stack::conclusion);
        format!("Conclusion: doctor found {found}. {stack}")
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
        parts.extend((unknown > 0).then(|| counted(unknown, "open question")));
        parts.extend(
            self.has_proved_nothing().then(|| "and nothing proved about the MPI stack".into()),
        );
        parts.join(", ")
    }
}

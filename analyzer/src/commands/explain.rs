//! `pinwatch explain`.

use std::io::{self, Write};

use anyhow::{Result, bail};

use crate::report::Status;
use crate::rules::{RULES, Rule};

const LEAVE_PINNED: &str = include_str!("leave_pinned.md");

#[derive(clap::Args)]
pub struct Explain {
    /// A rule's name, `rules` for all of them, or `leave-pinned`. With none, list the topics
    topic: Option<String>,
}

impl Explain {
    pub fn execute(self) -> Result<Status> {
        let topic = self.topic.map(|topic| topic.trim().to_ascii_lowercase().replace('_', "-"));
        match topic.as_deref() {
            None => super::print(list)?,
            Some("leave-pinned" | "mpi-leave-pinned") => {
                super::print(|out| write!(out, "{LEAVE_PINNED}"))?
            }
            Some("rules") => super::print(|out| {
                (0..).zip(RULES).try_for_each(|(number, rule)| {
                    write!(out, "{}", if number == 0 { "" } else { "\n" })
                        .and_then(|()| page(out, rule))
                })
            })?,
            Some(name) => match Rule::named(name) {
                Some(rule) => super::print(|out| page(out, rule))?,
                None => {
                    let names: Vec<_> = RULES.iter().map(|rule| rule.name).collect();
                    bail!(
                        "there is no topic {name:?}; choose leave-pinned or a rule: {}",
                        names.join(", ")
                    )
                }
            },
        }
        Ok(Status::Passed)
    }
}

fn list(out: &mut dyn Write) -> io::Result<()> {
    RULES.iter().try_for_each(|rule| writeln!(out, "{:<25}{}", rule.name, rule.summary))?;
    writeln!(
        out,
        "{:<25}What Open MPI's mpi_leave_pinned does, and who ignores it.",
        "leave-pinned"
    )
}

fn page(out: &mut dyn Write, rule: &Rule) -> io::Result<()> {
    write!(out, "# {}\n\n{}\n\n{}", rule.name, rule.summary, rule.explanation)
}

//! `pinwatch explain`.

use std::io::{self, Write};

use anyhow::{Result, bail};

use crate::report::Status;
use crate::rules::{RULES, Rule};

/// A page that is about no one rule.
struct Topic {
    /// The first is listed.
    names: &'static [&'static str],
    summary: &'static str,
    text: &'static str,
}

const TOPICS: [Topic; 2] = [
    Topic {
        names: &["levels", "level", "confirmed", "likely", "latent"],
        summary: "What confirmed, likely and latent mean.",
        text: include_str!("levels.md"),
    },
    Topic {
        names: &["leave-pinned", "mpi-leave-pinned"],
        summary: "What Open MPI's mpi_leave_pinned does, and which libraries ignore it.",
        text: include_str!("leave_pinned.md"),
    },
];

#[derive(clap::Args)]
pub struct Explain {
    /// A rule's name, `rules` for all of them, `levels` or `leave-pinned`. Without one, list them
    topic: Option<String>,
}

impl Explain {
    pub fn execute(self) -> Result<Status> {
        let topic = self.topic.map(|topic| topic.trim().to_ascii_lowercase().replace('_', "-"));
        match topic.as_deref() {
            None => super::print(list)?,
            Some("rules") => super::print(|out| {
                (0..).zip(RULES).try_for_each(|(number, rule)| {
                    write!(out, "{}", if number == 0 { "" } else { "\n" })
                        .and_then(|()| page(out, rule))
                })
            })?,
            Some(name) => {
                match (Rule::named(name), TOPICS.iter().find(|it| it.names.contains(&name))) {
                    (Some(rule), _) => super::print(|out| page(out, rule))?,
                    (_, Some(topic)) => super::print(|out| write!(out, "{}", topic.text))?,
                    _ => {
                        let names: Vec<_> = listed().map(|(name, _)| name).collect();
                        bail!("there is no topic {name:?}; choose one of: {}", names.join(", "))
                    }
                }
            }
        }
        Ok(Status::Passed)
    }
}

/// Each rule and topic, with its summary.
fn listed() -> impl Iterator<Item = (&'static str, &'static str)> {
    let rules = RULES.iter().map(|rule| (rule.name, rule.summary));
    rules.chain(TOPICS.iter().map(|topic| (topic.names[0], topic.summary)))
}

fn list(out: &mut dyn Write) -> io::Result<()> {
    listed().try_for_each(|(name, summary)| writeln!(out, "{name:<25}{summary}"))
}

fn page(out: &mut dyn Write, rule: &Rule) -> io::Result<()> {
    write!(out, "# {}\n\n{}\n\n{}", rule.name, rule.summary, rule.explanation)
}

//! `pinwatch completions` and `pinwatch man`, both made from the command line's definition.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::{Command, STATUSES};
use crate::report::Status;
use crate::rules::RULES;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell that will load the script
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<Status> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "pinwatch", &mut script);
        super::print(|out| out.write_all(&script))?;
        Ok(Status::Passed)
    }
}

pub fn print_man_page() -> Result<Status> {
    super::print(man_page)?;
    Ok(Status::Passed)
}

/// One page for all commands, so that there is one file to install.
fn man_page(out: &mut dyn Write) -> io::Result<()> {
    let mut program = Command::command().disable_help_subcommand(true);
    program.build();
    let page = Man::new(program.clone()).title("PINWATCH").date(" ");
    // Names and settings stay whole, so that they can be copied.
    writeln!(out, ".nr HY 0")?;
    page.render_title(out)?;
    writeln!(out, ".nh")?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    for command in program.get_subcommands() {
        let (page, mut parts) = (Man::new(command.clone()), Vec::new());
        page.render_synopsis_section(&mut parts)?;
        page.render_description_section(&mut parts)?;
        page.render_options_section(&mut parts)?;
        let parts = String::from_utf8_lossy(&parts);
        writeln!(out, ".SH PINWATCH {}", command.get_name().to_uppercase())?;
        for line in parts.lines() {
            writeln!(out, "{}", if line.starts_with(".SH") { ".PP" } else { line })?;
        }
    }
    let statuses = STATUSES.lines().skip(1).filter_map(|line| line.trim().split_once("  "));
    let mut section = list("EXIT STATUS", statuses);
    section.control("PP", []).text([roman(STATUSES.lines().last().unwrap_or_default())]);
    section.to_writer(out)?;
    list("RULES", RULES.iter().map(|rule| (rule.name, rule.summary))).to_writer(out)?;
    let files = [
        (
            "pinwatch.toml",
            "Findings to ignore, the levels that fail, and a limit on pinned memory.",
        ),
        (pinwatch_trace::DEFAULT_DIRECTORY, "The traces, in a directory for each run."),
    ];
    list("FILES", files.into_iter()).to_writer(out)
}

fn list<'a>(heading: &str, items: impl Iterator<Item = (&'a str, &'a str)>) -> Roff {
    let mut section = Roff::new();
    section.control("SH", [heading]);
    for (term, meaning) in items {
        section.control("TP", []).text([bold(term)]).text([roman(meaning)]);
    }
    section
}

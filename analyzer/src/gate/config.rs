//! `pinwatch.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::FailOn;
use super::budget::Budget;
use super::suppression::Matcher;
use super::toml_entries::{Document, Entry, fold};
use crate::input::text_file;
use crate::rules::RULES;

pub const FILE_NAME: &str = "pinwatch.toml";
const VERSION: u64 = 1;

#[derive(Default)]
pub struct Config {
    /// The path of the file, as a report shows it.
    pub(super) name: Option<String>,
    pub(super) default_level: Option<FailOn>,
    pub(super) rule_levels: BTreeMap<&'static str, FailOn>,
    pub(super) budget: Option<Budget>,
    pub(super) suppressions: Vec<Matcher>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let text = text_file::read(path).with_context(|| format!("cannot read {name}"))?;
        let document = Document { name: &name, text: &text };
        let table = document.parse()?;
        let entries = document.entries(&table);
        // First, since a newer file may well have keys that are unknown here.
        entries.iter().filter(|entry| fold(entry.key) == "version").try_for_each(check_version)?;

        let mut config = Self { name: Some(name.clone()), ..Self::default() };
        for entry in entries {
            match entry.choose("key", entry.key, &["version", "fail-on", "budget", "suppress"])? {
                "fail-on" => config.read_levels(&entry)?,
                "budget" => {
                    for (_, size) in entry.table("key", &["peak-pinned"])? {
                        let budget = Budget::read(&size, path, document.line(size.line))?;
                        if config.budget.replace(budget).is_some() {
                            return Err(size.error("there is a budget already"));
                        }
                    }
                }
                "suppress" => {
                    for table in entry.tables()? {
                        config.suppressions.push(Matcher::read(&table)?);
                    }
                }
                _ => {}
            }
        }
        Ok(config)
    }

    fn read_levels(&mut self, entry: &Entry) -> Result<()> {
        let levels = match entry.text() {
            Ok(_) => vec![("default", level(entry)?)],
            Err(_) => {
                let table = entry.table("rule", &[vec!["default"], rule_names()].concat())?;
                table.iter().map(|(rule, it)| Ok((*rule, level(it)?))).collect::<Result<_>>()?
            }
        };
        for (rule, level) in levels {
            let earlier = match rule {
                "default" => self.default_level.replace(level),
                _ => self.rule_levels.insert(rule, level),
            };
            earlier
                .map_or(Ok(()), |_| Err(entry.error(format!("`{rule}` has a level already"))))?;
        }
        Ok(())
    }
}

pub(super) fn rule_names() -> Vec<&'static str> {
    RULES.iter().map(|rule| rule.name).collect()
}

fn level(entry: &Entry) -> Result<FailOn> {
    let name = entry.choose("level", entry.text()?, &["confirmed", "likely", "latent", "never"])?;
    FailOn::from_str(name, false).map_err(|problem| entry.error(problem))
}

fn check_version(entry: &Entry) -> Result<()> {
    match entry.number() {
        Some(VERSION) => Ok(()),
        Some(newer @ VERSION..) => Err(entry.error(format!(
            "the file has version {newer}, and this pinwatch reads version {VERSION}: upgrade it"
        ))),
        _ => Err(entry.error(format!("write `version = {VERSION}`"))),
    }
}

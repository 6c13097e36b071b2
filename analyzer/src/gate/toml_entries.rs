//! Walks a TOML document, so that letter case does not matter and each mistake has its line.

use anyhow::{Error, Result, anyhow};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::input::text_file::{invisible_hint, line_at};

pub struct Document<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

/// A key and its value.
pub struct Entry<'a> {
    pub key: &'a str,
    pub line: u32,
    value: &'a DeValue<'a>,
    document: &'a Document<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(&self) -> Result<DeTable<'a>> {
        DeTable::parse(self.text).map(Spanned::into_inner).map_err(|error| {
            let line = self.line_at(error.span().map_or(0, |span| span.start));
            self.error(line, format!("{}, in `{}`", error.message(), self.line(line).trim()))
        })
    }

    /// In the order of the file.
    pub fn entries(&'a self, table: &'a DeTable<'a>) -> Vec<Entry<'a>> {
        let entry = |(key, value): (&'a Spanned<_>, &'a Spanned<_>)| Entry {
            key: std::borrow::Cow::as_ref(key.get_ref()),
            line: self.line_at(key.span().start),
            value: value.get_ref(),
            document: self,
        };
        let mut entries: Vec<_> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.line);
        entries
    }

    pub fn line(&self, number: u32) -> &'a str {
        self.text.lines().nth(number as usize - 1).unwrap_or_default()
    }

    fn error(&self, line: u32, problem: impl std::fmt::Display) -> Error {
        anyhow!("{}:{line}: {problem}{}", self.name, invisible_hint(self.line(line)))
    }

    fn line_at(&self, offset: usize) -> u32 {
        line_at(self.text.as_bytes(), offset)
    }
}

impl<'a> Entry<'a> {
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        self.document.error(self.line, problem)
    }

    /// Finds `word` among `known`. An error calls them by `noun`, and suggests the nearest.
    pub fn choose(&self, noun: &str, word: &str, known: &[&'static str]) -> Result<&'static str> {
        let folded = fold(word);
        known.iter().copied().find(|name| *name == folded).ok_or_else(|| {
            let scored = known.iter().map(|name| (strsim::jaro_winkler(&folded, name), name));
            match scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(score, _)| *score > 0.75) {
                Some((_, near)) => {
                    self.error(format!("unknown {noun} `{word}`: did you mean `{near}`?"))
                }
                None => {
                    self.error(format!("unknown {noun} `{word}`: choose from {}", known.join(", ")))
                }
            }
        })
    }

    /// The entries of a table, each with the item of `keys` that it matches.
    pub fn table(&self, noun: &str, keys: &[&'static str]) -> Result<Vec<(&'static str, Self)>> {
        let key = self.key;
        let table = self.value.as_table();
        let table =
            table.ok_or_else(|| self.error(format!("`{key}` is a table: write [{key}]")))?;
        let mut entries: Vec<(&str, Self)> = Vec::new();
        for entry in self.document.entries(table) {
            let name = entry.choose(noun, entry.key, keys)?;
            if let Some((_, first)) = entries.iter().find(|(known, _)| *known == name) {
                return Err(entry.error(format!("`{name}` was given on line {} too", first.line)));
            }
            entries.push((name, entry));
        }
        Ok(entries)
    }

    /// Each `[[key]]`, or the one `[key]`.
    pub fn tables(&self) -> Result<Vec<Self>> {
        let item = |item: &'a Spanned<_>| Self {
            line: self.document.line_at(item.span().start),
            value: item.get_ref(),
            ..*self
        };
        match self.value {
            DeValue::Array(items) if items.iter().all(|it| it.get_ref().is_table()) => {
                Ok(items.iter().map(item).collect())
            }
            DeValue::Table(_) => Ok(vec![Self { ..*self }]),
            _ => Err(self.error(format!("begin each `{0}` with [[{0}]]", self.key))),
        }
    }

    pub fn text(&self) -> Result<&'a str> {
        let text = self.value.as_str().map(str::trim).filter(|text| !text.is_empty());
        text.ok_or_else(|| {
            self.error(format!("`{}` takes one text in quotes, not empty", self.key))
        })
    }

    pub fn number(&self) -> Option<u64> {
        self.value.as_integer().and_then(|it| u64::from_str_radix(it.as_str(), it.radix()).ok())
    }
}

pub fn fold(word: &str) -> String {
    word.trim().to_lowercase().replace('_', "-")
}

//! Matches findings against the configuration's suppressions.

use anyhow::Result;
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

use super::config::rule_names;
use super::toml_entries::{Entry, fold};
use crate::report::{Finding, Location, Repository, Step, Suppression};

/// A suppression with its patterns compiled.
#[derive(Default)]
pub struct Matcher {
    pub written: Suppression,
    rule: Option<Pattern>,
    function: Option<Pattern>,
    file: Option<Pattern>,
    library: Option<Pattern>,
}

struct Pattern {
    text: String,
    globs: GlobSet,
}

impl Matcher {
    pub(super) fn read(table: &Entry) -> Result<Self> {
        let (mut new, mut reason) = (Self::default(), String::new());
        for (key, entry) in
            table.table("key", &["rule", "function", "file", "library", "reason"])?
        {
            match key {
                "rule" => new.rule = Some(Pattern::of_rule(&entry)?),
                "function" => new.function = Some(Pattern::of_function(&entry)?),
                "file" => new.file = Some(Pattern::of_path(&entry, &["", "/**"])?),
                "library" => new.library = Some(Pattern::of_path(&entry, &["", "/**", ".*"])?),
                _ => reason = entry.text()?.split_whitespace().collect::<Vec<_>>().join(" "),
            }
        }
        if new.rule.is_none() && !new.needs_frame() {
            return Err(
                table.error("this suppression needs a `rule`, `function`, `file` or `library`")
            );
        }
        if reason.is_empty() {
            return Err(table.error("this suppression needs a `reason`"));
        }
        let [rule, function, file, library] = [&new.rule, &new.function, &new.file, &new.library]
            .map(|pattern| pattern.as_ref().map(|it| it.text.clone()));
        let written = Suppression { line: table.line, reason, rule, function, file, library };
        Ok(Self { written, ..new })
    }

    fn needs_frame(&self) -> bool {
        self.function.is_some() || self.file.is_some() || self.library.is_some()
    }

    pub fn covers(&self, finding: &Finding, repository: &Repository) -> bool {
        let in_frame = |frame: &Location| self.covers_frame(frame, repository);
        let in_step = |step: &Step| {
            let steps = [step].into_iter().chain(&step.between);
            steps.flat_map(|step| step.site.iter().chain(&step.stack)).any(in_frame)
        };
        let in_story = || {
            // A match on the last step counts only if every other use matches too.
            finding.events.split_last().is_some_and(|(last, earlier)| {
                earlier.iter().any(in_step)
                    || (in_step(last)
                        && finding.other_uses.iter().all(in_frame)
                        && finding.other_stacks.values().all(|stack| stack.iter().any(in_frame)))
            })
        };
        self.rule.as_ref().is_none_or(|rule| rule.matches(&finding.rule))
            && (!self.needs_frame() || in_story())
    }

    fn covers_frame(&self, frame: &Location, repository: &Repository) -> bool {
        let in_path = |pattern: &Pattern, path: &String| match repository.relative(path) {
            // The directories above a checkout vary, so only an absolute pattern matches them.
            Some(inside) => {
                pattern.matches(&format!("/{inside}"))
                    || (pattern.text.starts_with('/') && pattern.matches(path))
            }
            None => pattern.matches(path),
        };
        self.function.as_ref().is_none_or(|it| frame.function.iter().any(|name| it.matches(name)))
            && self.file.as_ref().is_none_or(|it| frame.file.iter().any(|path| in_path(it, path)))
            && self
                .library
                .as_ref()
                .is_none_or(|it| frame.module.iter().any(|path| in_path(it, path)))
    }
}

impl Pattern {
    fn of_rule(entry: &Entry) -> Result<Self> {
        let (pattern, names) = (Self::new(entry, &[fold(entry.text()?)], false)?, rule_names());
        if !names.iter().any(|name| pattern.matches(name)) {
            entry.choose("rule", &pattern.text, &names)?;
        }
        Ok(pattern)
    }

    /// Matches a function's name with or without its namespaces.
    fn of_function(entry: &Entry) -> Result<Self> {
        let name = entry.text()?;
        let globs = [name.to_owned(), format!("*::{name}"), globset::escape(name)];
        // `operator[]` is no glob, but it is a name.
        let usable = if name.ends_with("[]") { &globs[2..] } else { &globs[..] };
        Self::new(entry, usable, false)
    }

    /// Matches a path at any depth, unless the pattern begins with a slash.
    fn of_path(entry: &Entry, endings: &[&str]) -> Result<Self> {
        let path = entry.text()?.trim_end_matches('/');
        let path = path.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(path);
        let start = if path.starts_with('/') { "" } else { "**/" };
        let globs: Vec<_> = endings.iter().map(|end| format!("{start}{path}{end}")).collect();
        Self::new(entry, &globs, true)
    }

    fn new(entry: &Entry, globs: &[String], is_path: bool) -> Result<Self> {
        let text = entry.text()?.to_owned();
        let build = || {
            let mut set = GlobSetBuilder::new();
            for glob in globs {
                set.add(
                    GlobBuilder::new(glob)
                        .case_insensitive(true)
                        .literal_separator(is_path)
                        .build()?,
                );
            }
            set.build()
        };
        let globs =
            build().map_err(|it| entry.error(format!("`{text}` is no glob: {}", it.kind())))?;
        Ok(Self { text, globs })
    }

    fn matches(&self, text: &str) -> bool {
        self.globs.is_match(text)
    }
}

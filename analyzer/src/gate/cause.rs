//! What stays the same of a finding from run to run.
//!
//! Stored baselines and code hosts keep these values, so a change here needs a new version of both.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::finding::{Finding, Step};
use crate::rules;

/// A call, with no address, line number or directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub call: String,
    pub function: Option<String>,
    /// The name of the source file, or else of the binary.
    pub file: Option<String>,
    /// The line with no spaces or comment, if the source was at hand.
    pub code: Option<String>,
}

impl Place {
    fn of(step: &Step) -> Self {
        let site = step.site.as_ref().or(step.stack.first());
        let name = |path: &String| path.rsplit('/').next().unwrap_or_default().to_owned();
        let unversioned = |name: String| name.split(".so.").next().unwrap_or_default().to_owned();
        let file = site.and_then(|site| site.file.as_ref().map(name));
        let code = step.source.as_ref().zip(file.as_ref()).map(|(line, file)| bare(line, file));
        Self {
            call: step.api.clone(),
            function: site.and_then(|site| site.function.clone()),
            file: file.or_else(|| site?.module.as_ref().map(name).map(unversioned)),
            code,
        }
    }

    /// Whether only the lack of a source file may tell them apart.
    pub fn could_be(&self, other: &Self) -> bool {
        (&self.call, &self.function, &self.file) == (&other.call, &other.function, &other.file)
            && (self.code.is_none() || other.code.is_none() || self.code == other.code)
    }
}

fn bare(line: &str, file: &str) -> String {
    let ending = file.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let comments: &[&str] = match ending.as_str() {
        "py" => &["#"],
        fortran if fortran.starts_with('f') || fortran == "cuf" => &["!"],
        _ => &["//", "/*"],
    };
    let end = comments.iter().filter_map(|start| line.find(start)).min();
    let code = end.map(|end| &line[..end]).filter(|code| !code.trim().is_empty());
    code.unwrap_or(line).split_whitespace().collect()
}

/// The steps of the cause. A release that no hook saw is replaced by the calls around it.
fn located_steps(finding: &Finding) -> impl Iterator<Item = &Step> {
    rules::cause_steps(finding).flat_map(|step| match &step.between[..] {
        [] => std::slice::from_ref(step),
        bounds => bounds,
    })
}

pub fn places(finding: &Finding) -> Vec<Place> {
    located_steps(finding).map(Place::of).collect()
}

/// Causes that differ only in their line numbers are numbered from the top of the file.
pub fn set_fingerprints(findings: &mut [Finding]) {
    let position = |finding: &Finding| -> Vec<_> {
        let line = |step: &Step| step.site.as_ref().and_then(|site| site.line);
        located_steps(finding).map(|step| (line(step), step.identity())).collect()
    };
    let causes: Vec<_> =
        findings.iter().map(|it| (digest(&it.rule, &places(it)), position(it))).collect();
    let mut positions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (digest, position) in &causes {
        positions.entry(digest).or_default().insert(position);
    }
    for (finding, (digest, position)) in findings.iter_mut().zip(&causes) {
        let above = positions[digest].iter().take_while(|&&other| other < position).count();
        finding.fingerprint = format!("{digest}:{}", above + 1);
    }
}

pub fn digest(rule: &str, places: &[Place]) -> String {
    let mut hash = Sha256::new_with_prefix(rule);
    for Place { call, function, file, code } in places {
        for part in [Some(call), function.as_ref(), file.as_ref(), code.as_ref()] {
            hash.update([0]);
            hash.update(part.map_or("", String::as_str));
        }
    }
    hash.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_and_comments_are_no_part_of_a_line() {
        assert_eq!(bare("\tif (!p) free( q ); // known", "a.cu"), "if(!p)free(q);");
        assert_eq!(bare("  call release(a // b) ! known", "a.F90"), "callrelease(a//b)");
        assert_eq!(bare("  send(a // 2)  # known", "a.py"), "send(a//2)");
        assert_eq!(bare(" /* first */ free(p);", "a.c"), "/*first*/free(p);");
    }
}

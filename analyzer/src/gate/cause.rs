//! Fingerprints: the part of a finding that stays the same from run to run.
//!
//! Stored baselines and code hosts keep these values, so a change here needs a new version of both.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::report::{CauseSite, Finding, Step};
use crate::rules;

fn site_of(step: &Step) -> CauseSite {
    let site = step.site.as_ref().or(step.stack.first());
    let name = |path: &String| path.rsplit('/').next().unwrap_or_default().to_owned();
    let unversioned = |name: String| name.split(".so.").next().unwrap_or_default().to_owned();
    let file = site.and_then(|site| site.file.as_ref().map(name));
    let code = step.source.as_ref().zip(file.as_ref()).map(|(line, file)| bare(line, file));
    CauseSite {
        call: step.api.clone(),
        function: site.and_then(|site| site.function.clone()),
        file: file.or_else(|| site?.module.as_ref().map(name).map(unversioned)),
        code,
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

pub fn sites(finding: &Finding) -> Vec<CauseSite> {
    located_steps(finding).map(site_of).collect()
}

/// Causes that differ only in their line numbers are numbered from the top of the file.
pub fn set_fingerprints(findings: &mut [Finding]) {
    let position = |finding: &Finding| -> Vec<_> {
        let line = |step: &Step| step.site.as_ref().and_then(|site| site.line);
        located_steps(finding).map(|step| (line(step), step.identity())).collect()
    };
    let causes: Vec<_> =
        findings.iter().map(|it| (digest(&it.rule, &sites(it)), position(it))).collect();
    let mut positions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (digest, position) in &causes {
        positions.entry(digest).or_default().insert(position);
    }
    for (finding, (digest, position)) in findings.iter_mut().zip(&causes) {
        let above = positions[digest].iter().take_while(|&&other| other < position).count();
        finding.fingerprint = format!("{digest}:{}", above + 1);
    }
}

pub fn digest(rule: &str, sites: &[CauseSite]) -> String {
    let mut hash = Sha256::new_with_prefix(rule);
    for CauseSite { call, function, file, code } in sites {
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

//! Fingerprints: the part of a finding that stays the same from run to run.
//!
//! Stored baselines and code hosts keep these values, so a change here needs a new version of both.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::report::{CauseSite, Finding, Location, Step, file_name};
use crate::rules;

fn site_of(call: &str, site: Option<&Location>, source: Option<&String>) -> CauseSite {
    let file = site.and_then(|site| site.file.as_deref().map(file_name));
    CauseSite {
        call: call.to_owned(),
        function: site.and_then(|site| site.function.clone()),
        file: file.or_else(|| site?.module_name()).map(String::from),
        code: source.zip(file).map(|(line, file)| bare(line, file)),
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
    let site = |step: &Step| {
        site_of(&step.api, step.site.as_ref().or(step.stack.first()), step.source.as_ref())
    };
    located_steps(finding).map(site).collect()
}

/// Each has the name of the call that it led to.
pub fn callers(finding: &Finding) -> Vec<CauseSite> {
    let of_program = rules::cause_steps(finding).flat_map(|step| {
        let callers = rules::cause_callers(finding, step);
        callers.map(|(frame, source)| site_of(&step.api, Some(frame), source))
    });
    let of_library = rules::hidden_library_frames(finding);
    of_library
        .map(|(step, frame)| site_of(&step.api, Some(frame), None))
        .chain(of_program)
        .collect()
}

/// A fingerprint is `DIGEST:N`. Causes that differ only in their line numbers are numbered from the
/// top of the file. Those that differ only in their callers get `.2`, `.3` and so on after that.
pub fn set_fingerprints(findings: &mut [Finding]) {
    let of_lines = ranks(findings.iter().map(|finding| {
        let line = |step: &Step| step.site.as_ref().and_then(|site| site.line);
        let lines: Vec<_> = located_steps(finding).map(|it| (line(it), it.identity())).collect();
        (digest(&finding.rule, &sites(finding)), lines)
    }));
    let of_callers = ranks(findings.iter().zip(of_lines).map(|(finding, (digest, rank, _))| {
        let frames = rules::cause_steps(finding).flat_map(|it| rules::cause_callers(finding, it));
        let lines: Vec<_> = frames.map(|(frame, _)| frame.line).collect();
        (format!("{digest}:{rank}"), (lines, rules::identity(finding)))
    }));
    for (finding, (of_lines, rank, causes)) in findings.iter_mut().zip(of_callers) {
        finding.fingerprint = if rank == 1 { of_lines } else { format!("{of_lines}.{rank}") };
        // A lone call may lie in no wrapper, so its callers are news only if they tell causes apart.
        if causes > 1 || rules::cause_steps(finding).count() > 1 {
            finding.called_from = outermost_callers(finding);
        }
    }
}

fn outermost_callers(finding: &Finding) -> Vec<Location> {
    let is_lone = rules::cause_steps(finding).count() == 1;
    let of_step = |step| {
        let callers: Vec<_> = rules::cause_callers(finding, step).map(|(it, _)| it).collect();
        let inner = if is_lone { 0 } else { callers.len().saturating_sub(1) };
        callers.into_iter().skip(inner).cloned()
    };
    let mut callers: Vec<Location> = rules::cause_steps(finding).flat_map(of_step).collect();
    callers.dedup_by_key(|frame| frame.identity());
    callers
}

/// For each item: its group, its rank among the group's distinct positions, and how many those are.
fn ranks<T: Ord>(items: impl Iterator<Item = (String, T)>) -> Vec<(String, usize, usize)> {
    let items: Vec<_> = items.collect();
    let mut groups: BTreeMap<&String, Vec<&T>> = BTreeMap::new();
    for (group, position) in items.iter().collect::<BTreeSet<_>>() {
        groups.entry(group).or_default().push(position);
    }
    let rank = |(group, position): &(String, T)| {
        let all = &groups[group];
        (group.clone(), all.partition_point(|&other| other <= position), all.len())
    };
    items.iter().map(rank).collect()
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

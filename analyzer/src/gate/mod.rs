//! Decides which findings fail a build: by their level, the configuration and the baseline.

pub mod baseline;
mod budget;
mod cause;
pub mod config;
mod suppression;
mod toml_entries;

use std::collections::BTreeSet;

use crate::report::{BaselineState, Finding, Level, Report, Repository, Suppressed};
use crate::rules;
use baseline::Baseline;
use config::Config;

/// The lowest level that fails the gate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum FailOn {
    Confirmed,
    #[default]
    Likely,
    Latent,
    Never,
}

impl FailOn {
    fn fails(self, level: Level) -> bool {
        match self {
            Self::Confirmed => level >= Level::Confirmed,
            Self::Likely => level >= Level::Likely,
            Self::Latent => true,
            Self::Never => false,
        }
    }
}

pub struct Gate {
    pub repository: Repository,
    /// From the command line.
    pub fail_on: Option<FailOn>,
    pub config: Config,
}

impl Gate {
    /// Returns the baseline that would accept the report's findings.
    pub fn apply(&self, report: &mut Report, baseline: Option<&Baseline>) -> Baseline {
        report.gate.repository = self.repository.clone();
        cause::set_fingerprints(&mut report.findings);
        report.findings.iter_mut().for_each(rules::name_culprit);
        self.suppress(report);
        rules::link_related(&mut report.findings);
        let suppressed = report.suppressed.iter_mut().map(|it| &mut it.finding);
        report.findings.iter_mut().chain(suppressed).for_each(Finding::shorten_other_uses);
        if let Some(baseline) = baseline {
            baseline.compare(report);
        }
        let accepted = Baseline::of(report);
        for finding in &mut report.findings {
            finding.fails_gate = finding.baseline != Some(BaselineState::Known)
                && self.level_for(&finding.rule).fails(finding.level);
        }
        // No suppression or baseline applies to the budget, or pinned memory could grow unseen.
        let overruns = self.config.budget.iter().flat_map(|budget| budget.overruns(report));
        let overruns = overruns.map(|finding| Finding {
            fails_gate: self.fail_on != Some(FailOn::Never),
            baseline: baseline.map(|_| BaselineState::New),
            ..finding
        });
        report.findings = [overruns.collect(), std::mem::take(&mut report.findings)].concat();
        report
            .notes
            .extend(self.config.budget.as_ref().and_then(|it| it.headroom(&report.processes)));
        accepted
    }

    fn level_for(&self, rule: &str) -> FailOn {
        let of_rule = self.config.rule_levels.get(rule).copied();
        let of_rule = of_rule.filter(|_| self.fail_on != Some(FailOn::Never));
        of_rule.or(self.fail_on).or(self.config.default_level).unwrap_or_default()
    }

    fn suppress(&self, report: &mut Report) {
        let Some(name) = &self.config.name else { return };
        let (suppressions, mut used) = (&self.config.suppressions, BTreeSet::new());
        for finding in std::mem::take(&mut report.findings) {
            let covers = |&index: &usize| suppressions[index].covers(&finding, &self.repository);
            let covering: Vec<usize> = (0..suppressions.len()).filter(covers).collect();
            match covering.first().map(|&first| suppressions[first].written.clone()) {
                Some(suppression) => report.suppressed.push(Suppressed { finding, suppression }),
                None => report.findings.push(finding),
            }
            used.extend(covering);
        }
        report.gate.config = Some(name.clone());
        report.notes.push(format!("the configuration is {name}"));
        for (_, unused) in suppressions.iter().enumerate().filter(|(it, _)| !used.contains(it)) {
            let unused = &unused.written;
            report.notes.push(format!("unused suppression at {name}:{}: {unused}", unused.line));
            report.gate.unused_suppressions.push(unused.clone());
        }
    }
}

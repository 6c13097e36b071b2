//! Pairs whose two directions compete for one link.

use super::{acs, diagnosis, listed};
use crate::doctor::machine::facts::{Acs, Machine};
use crate::doctor::machine::pair::Pair;
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};

/// Sound pairs reach 1.7 to 2 times their one-way rate, and those on a shared link about 1.05.
const LEAST_TWO_WAY_GAIN: f64 = 1.25;

/// The one-way and two-way rates with peer access on.
fn rates(machine: &Machine, pair: Pair) -> Option<(f64, f64)> {
    pair.lowest(&machine.peers_on.one_way_gbs).zip(pair.lowest(&machine.peers_on.both_ways_gbs))
}

/// Unknown unless both rates were measured.
pub fn shares_a_link(machine: &Machine, pair: Pair) -> Option<bool> {
    rates(machine, pair).map(|(one, both)| both < one * LEAST_TWO_WAY_GAIN)
}

pub fn upstream(machine: &Machine, tree: &Tree) -> Option<Diagnosis> {
    let is_hit = |pair: &Pair| pair.nvlinks() == 0 && shares_a_link(machine, *pair) == Some(true);
    let pairs: Vec<_> = machine.pairs().filter(is_hit).collect();
    let cases = listed(pairs.iter().filter_map(|&pair| {
        let (one, both) = rates(machine, pair)?;
        Some(format!("{pair} ({one:.1} GB/s one way, {both:.1} both ways)"))
    }))?;
    let (cause, fix) = cause_and_fix(machine, tree, &pairs);
    let message = format!(
        "copying both ways is no faster than one way: {cases}. Such a pair shares an upstream \
         link, and its traffic goes up to the root complex and back. {cause}"
    );
    Some(diagnosis("shared-upstream-link", Severity::Problem, &message, &[fix]))
}

/// Blames ACS only as far as it was seen.
fn cause_and_fix(machine: &Machine, tree: &Tree, pairs: &[Pair]) -> (&'static str, &'static str) {
    let count = |state| {
        let has_it = |pair: &&Pair| acs::ports_of(tree, **pair).iter().any(|it| it.acs == state);
        pairs.iter().filter(has_it).count()
    };
    if machine.is_guest() {
        (
            "ACS on the host's switch can do that, and Linux turns ACS on with the IOMMU; \
             a guest can see neither",
            "run pinwatch doctor as root on the host; or pair GPUs of different physical switches",
        )
    } else if count(Some(Acs::On)) == pairs.len() {
        ("ACS is on at their switch, and redirects it there", "see acs-redirect")
    } else if count(Some(Acs::On)) > 0 {
        ("ACS redirects it there for some of these pairs", "see acs-redirect")
    } else if count(None) > 0 {
        ("ACS can do that, but its state here is unknown", "run pinwatch doctor as root")
    } else {
        ("No ACS was seen to redirect it, so the cause is not known", "pair other GPUs")
    }
}

//! What the measured copies between GPUs show.

use super::{diagnosis, listed};
use crate::doctor::machine::facts::{Machine, PeerCopies};
use crate::doctor::machine::matrix::Matrix;
use crate::doctor::machine::pair::Pair;
use crate::doctor::machine::tree::Tree;
use crate::doctor::{Diagnosis, Severity};
use crate::report::words::counted;

/// Half of what a sound pair reaches on PCIe 3.0 x16.
const LEAST_GBS: f64 = 5.0;
const LEAST_SHARE_OF_PINNED: f64 = 1.0 / 3.0;
/// Half of what the slowest NVLink, the RTX 3090's, carries.
const LEAST_GBS_PER_NVLINK: f64 = 7.0;
const LEAST_ACCESS_GAIN: f64 = 1.1;

const BROKEN_PATH_FIXES: [&str; 2] = [
    "keep jobs from copying between these GPUs until this is fixed",
    "look in the kernel's log for IOMMU faults and Xid errors",
];

/// The pairs that fail a test, with peer access on or off.
fn failing(machine: &Machine, test: fn(&PeerCopies) -> &Matrix<bool>) -> Option<String> {
    let modes = [("on", &machine.peers_on), ("off", &machine.peers_off)];
    listed(machine.pairs().flat_map(|pair| {
        let failed = modes.iter().filter(move |(_, it)| pair.cells(test(it)).any(|ok| !ok));
        failed.map(move |(mode, _)| format!("{pair} with peer access {mode}"))
    }))
}

pub fn unfinished(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let cases = failing(machine, |copies| &copies.finished)?;
    let reason = machine.failures.cuda.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
    let message = format!("copies did not finish: {cases}{reason}");
    Some(diagnosis("failed-peer-copy", Severity::Problem, &message, &BROKEN_PATH_FIXES))
}

pub fn corrupt(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let cases = failing(machine, |copies| &copies.intact)?;
    let message = format!("a copy reported success and delivered wrong bytes: {cases}");
    Some(diagnosis("corrupt-peer-copy", Severity::Problem, &message, &BROKEN_PATH_FIXES))
}

/// The pair's rate, if that is too low.
pub fn slow_rate(pair: Pair) -> Option<f64> {
    let [a, b] = pair.gpus().map(|gpu| gpu.pinned.slower());
    let least = match pair.nvlinks() {
        0 => a.zip(b).map_or(0.0, |(a, b)| a.min(b) * LEAST_SHARE_OF_PINNED).max(LEAST_GBS),
        _ if pair.are_peers() == Some(false) => return None,
        links => f64::from(links) * LEAST_GBS_PER_NVLINK,
    };
    pair.rate().filter(|&rate| rate < least)
}

pub fn slow(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let pairs = machine.pairs().filter(|pair| pair.nvlinks() == 0);
    let cases = pairs.filter_map(|pair| Some(format!("{pair} ({:.1} GB/s)", slow_rate(pair)?)));
    let message = format!(
        "copies between GPUs run below {LEAST_GBS} GB/s, or below a third of their rate to the \
         host: {}",
        listed(cases)?
    );
    let fix = "compare the rates with peer access on and off, and the links on each GPU's path";
    Some(diagnosis("slow-peer-copy", Severity::Problem, &message, &[fix]))
}

pub fn slow_nvlink(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let cases = machine.pairs().filter(|pair| pair.nvlinks() > 0).filter_map(|pair| {
        let links = counted(pair.nvlinks().into(), "link");
        match pair.are_peers() {
            Some(false) => Some(format!("{pair} ({links}, but no peer access)")),
            _ => Some(format!("{pair} ({:.1} GB/s over {links})", slow_rate(pair)?)),
        }
    });
    let message = format!("copies do not get the rate of NVLink: {}", listed(cases)?);
    let fix = "check `nvidia-smi nvlink --status`, and with NVSwitch that the fabric manager runs";
    Some(diagnosis("slow-nvlink", Severity::Problem, &message, &[fix]))
}

pub fn no_access(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let pairs = machine.pairs().filter(|it| it.nvlinks() == 0 && it.are_peers() == Some(false));
    let message =
        format!("CUDA grants no peer access, so copies pass through the host: {}", listed(pairs)?);
    let fix = "give ranks that exchange much data GPUs that are peers, if any are";
    Some(diagnosis("no-peer-access", Severity::Advice, &message, &[fix]))
}

/// Sound machines have pairs that gain nothing, such as those on two sockets. So this asks that
/// no pair gains, and that one of them could be expected to.
pub fn no_gain(machine: &Machine, _: &Tree) -> Option<Diagnosis> {
    let (on, off) = (&machine.peers_on, &machine.peers_off);
    let gains = |pair: Pair| {
        let rate = pair.lowest(&on.one_way_gbs)? / pair.lowest(&off.one_way_gbs)?;
        let latency = pair.lowest(&off.latency_us)? / pair.lowest(&on.latency_us)?;
        Some(rate.max(latency) >= LEAST_ACCESS_GAIN)
    };
    if machine.pairs().any(|pair| gains(pair) == Some(true)) {
        return None;
    }
    let pairs = machine.pairs().filter(|&pair| !pair.spans_sockets() && gains(pair).is_some());
    let message = format!(
        "enabling peer access improves neither bandwidth nor latency for any measured pair: {}",
        listed(pairs)?
    );
    let fix = match machine.is_guest() {
        true => "run pinwatch doctor on the host, to see what the hardware can do",
        false => "check ACS and the IOMMU, which can lengthen the direct path",
    };
    Some(diagnosis("peer-access-no-gain", Severity::Advice, &message, &[fix]))
}

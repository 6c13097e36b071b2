//! Where the host memory went: who reserved it, when it became resident, and who pinned it.

mod amounts;
mod attribution;
mod call_site;
pub mod pinned;
mod series;
pub mod text;
mod totals;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use pinwatch_trace::{Affects, Event, Measure, Record, facts};
use serde::Serialize;

use self::amounts::Amounts;
use self::attribution::{Attribution, ResidentGrowth, SiteUsage};
use self::totals::{COLUMNS, ProcessUsage, Totals};
use crate::input::jobs::{self, Member};
use crate::input::{Selection, reading, workers};
use crate::report::{SCHEMA, words};
use crate::symbols::Symbols;

const NOT_MEASURED: &str = "record with --memory to see resident memory, and the address space \
    that was reserved before the first MPI or CUDA call or without going through libc";
const ACCOUNTS_FULL: &str = "there were too many call stacks or memory regions, so the later ones \
    are not attributed to a call; raising PINWATCH_MAX_MIB makes room for up to 4,096 stacks";

#[derive(Debug, Serialize)]
pub struct Report {
    pub schema: u32,
    pub complete: bool,
    pub incomplete: Vec<String>,
    pub notes: Vec<String>,
    /// How long each item of an `over_time` lasts.
    pub seconds_per_step: f64,
    /// The sums over all processes, largest first.
    pub sites: Vec<SiteUsage>,
    pub growth: Vec<ResidentGrowth>,
    pub unattributed: Amounts,
    pub processes: Vec<Process>,
    pub nodes: Vec<Node>,
}

#[derive(Debug, Serialize)]
pub struct Process {
    pub job: String,
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    #[serde(flatten)]
    pub totals: Totals,
    pub unattributed: Amounts,
}

#[derive(Debug, Serialize)]
pub struct Node {
    pub host: String,
    pub processes: usize,
    #[serde(flatten)]
    pub totals: Totals,
}

struct ProcessSummary {
    member: Member,
    usage: ProcessUsage,
    unattributed: Amounts,
    gaps: Vec<String>,
    notes: Vec<&'static str>,
}

/// With a `rank`, the others are left out.
pub fn analyze(selection: &Selection, symbols: &Symbols, rank: Option<u32>) -> Result<Report> {
    let (sum, is_wanted) =
        (Mutex::new(Attribution::default()), |it: &Member| rank.is_none_or(|rank| rank == it.rank));
    let read = |path: &Path| -> Result<ProcessSummary> {
        let counts = |it: &Record| {
            matches!(it.event, Event::Account(_) | Event::Level(_) | Event::Growth(_))
        };
        let trace = reading::only(path, counts)?;
        let (member, mut unattributed) = (Member::of(&trace), Amounts::default());
        if is_wanted(&member) {
            let attribution = Attribution::of(&trace, symbols, member.rank);
            unattributed = attribution.unattributed.clone();
            sum.lock().unwrap_or_else(PoisonError::into_inner).add(attribution);
        }
        let has = |fact| trace.catalog.fact(fact).is_some();
        let notes =
            [(!has(facts::MEASURED), NOT_MEASURED), (has(facts::ACCOUNTS_FULL), ACCOUNTS_FULL)];
        let notes = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
        let inexact = reading::dropped(&trace).filter(|&(affects, _)| affects == Affects::Amounts);
        Ok(ProcessSummary {
            member,
            usage: ProcessUsage::of(&trace),
            unattributed,
            gaps: [reading::losses(&trace), inexact.map(|(_, text)| text).collect()].concat(),
            notes,
        })
    };
    let outcomes = workers::for_each_file(&selection.files, read);
    let mut incomplete: Vec<String> =
        outcomes.iter().filter_map(|it| Some(format!("{:#}", it.as_ref().err()?))).collect();
    let all: Vec<&ProcessSummary> = outcomes.iter().flatten().collect();
    if let Some(problem) = incomplete.first().filter(|_| all.is_empty()) {
        return Err(selection.unreadable(problem));
    }
    incomplete.extend(all.is_empty().then(|| "no MPI or CUDA call was traced".to_owned()));
    let wanted = || all.iter().filter(|read| is_wanted(&read.member));
    if let Some(rank) = rank.filter(|_| wanted().next().is_none()) {
        return Err(selection.missing_rank(rank));
    }
    let run = wanted()
        .map(|it| it.usage.times)
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        .unwrap_or_default();

    let members: Vec<&Member> = all.iter().map(|read| &read.member).collect();
    let (mut processes, mut hosts) = (Vec::new(), BTreeMap::<&str, Vec<&ProcessUsage>>::new());
    for job in jobs::group(&members) {
        let missing = job.missing_ranks(&members);
        if !missing.is_empty() && rank.is_none() {
            incomplete.push(format!(
                "job {} has no trace of {}",
                job.name,
                words::rank_ranges(&missing)
            ));
        }
        for read in job.members.iter().map(|&index| all[index]).filter(|it| is_wanted(&it.member)) {
            let &Member { rank, pid, ref host, .. } = &read.member;
            incomplete.extend(
                read.gaps.iter().map(|gap| format!("job {}, rank {rank}: {gap}", job.name)),
            );
            hosts.entry(host).or_default().push(&read.usage);
            let (totals, unattributed) =
                (Totals::of(&[&read.usage], run), read.unattributed.clone());
            processes.push(Process {
                job: job.name.clone(),
                rank,
                host: host.clone(),
                pid,
                totals,
                unattributed,
            });
        }
    }
    let node = |(host, usages): (&str, Vec<&ProcessUsage>)| Node {
        host: host.to_owned(),
        processes: usages.len(),
        totals: Totals::of(&usages, run),
    };
    let mut notes: Vec<String> =
        wanted().flat_map(|read| &read.notes).map(|&it| it.to_owned()).collect();
    notes.sort();
    notes.dedup();

    let Attribution { sites, growth, unattributed } =
        sum.into_inner().unwrap_or_else(PoisonError::into_inner);
    let (mut sites, mut growth): (Vec<_>, Vec<_>) =
        (sites.into_values().collect(), growth.into_values().collect());
    sites.sort_by_key(|it| {
        Reverse(Measure::ALL.map(|measure| it.amounts.of(measure).peak).into_iter().max())
    });
    growth.sort_by_key(|growth| Reverse(growth.bytes));
    Ok(Report {
        schema: SCHEMA,
        complete: incomplete.is_empty(),
        incomplete,
        notes: [selection.notes.clone(), notes, symbols.notes()].concat(),
        seconds_per_step: (run.1 - run.0) as f64 / 1e9 / COLUMNS as f64,
        sites,
        growth,
        unattributed,
        processes,
        nodes: hosts.into_iter().map(node).collect(),
    })
}

//! Decides whether a job has failed, and says who died first and where the others were.

use std::collections::{BTreeMap, BTreeSet};

use super::Summary;
use super::waiting::Waiting;
use crate::report::post_mortem::{CurrentCall, Operation, Part, PostMortem, Row, call_and_site};
use crate::report::{Process, Report, words};

/// The `members` are the report's processes from `first` on.
pub fn add(report: &mut Report, job: &str, members: &[&Summary], first: usize) {
    let processes = &mut report.processes[first..];
    let deaths = processes.iter().enumerate().filter(|(_, it)| it.forked_from.is_none());
    let first_death =
        deaths.filter_map(|(at, it)| Some((it.death.as_ref()?.time, at))).min().map(|(_, at)| at);
    let is_stopped = |at: &usize| members[*at].has_whereabouts && !processes[*at].finished;
    let stopped: Vec<usize> = (0..members.len()).filter(is_stopped).collect();
    let waiting = Waiting::new(members, processes, !stopped.is_empty());
    let ranks = |is_wanted: fn(&Process) -> bool| -> Vec<u32> {
        stopped
            .iter()
            .map(|&at| &processes[at])
            .filter(|it| is_wanted(it))
            .map(|it| it.rank)
            .collect()
    };
    let (running, gone) = (ranks(|it| it.running), ranks(|it| !it.running));

    let death = first_death.map(|at| &processes[at]);
    let death =
        death.and_then(|it| Some(format!("rank {} {}", it.rank, it.death.as_ref()?.message)));
    let trouble =
        death.or((!gone.is_empty()).then(|| format!("{} did not finish", words::ranks(&gone))));
    let outcome = members.iter().find_map(|it| it.outcome);
    let failure = match outcome {
        // A command that succeeds may have expected the crash, as a test suite does.
        Some(outcome) => outcome.failure().or(outcome.interruption().filter(|_| trouble.is_some())),
        None => trouble.as_ref().map(|_| "the job failed".into()),
    };
    let failure =
        failure.map(|it| trouble.map_or(it.clone(), |trouble| format!("{it}: {trouble}")));

    if first_death.is_some() || !stopped.is_empty() {
        let others = stopped.iter().copied().filter(|&at| Some(at) != first_death);
        let mut rows = rows(processes, &waiting, others);
        if stopped.iter().any(|&at| members[at].may_lag) {
            rows.iter_mut().take(1).for_each(|row| row.details.push(LAGGING.into()));
        }
        let conclusion = first_death.is_none().then(|| waiting.conclusion(processes)).flatten();
        let first_death = first_death.map(|at| first + at);
        report.post_mortems.push(PostMortem {
            job: job.into(),
            has_ended: outcome.is_some(),
            first_death,
            rows,
            conclusion,
        });
    }
    report.job_failure = report.job_failure.take().or(failure);
    if !running.is_empty() {
        let ranks = words::ranks(&running);
        report.incomplete.push(format!("job {job}, {ranks}: the job is still running"));
    }
}

const LAGGING: &str = "on this file system a trace is written out once its rank has been quiet for \
    half a second, so a rank that was still busy is shown in an earlier call";

/// Ranks that are in the same call at the same line share a row.
fn rows(
    processes: &[Process],
    waiting: &Waiting,
    stopped: impl Iterator<Item = usize>,
) -> Vec<Row> {
    let mut alike: BTreeMap<String, Vec<(usize, Option<&CurrentCall>)>> = BTreeMap::new();
    for at in stopped {
        let Process { death, current_calls, running, .. } = &processes[at];
        let tense = if *running { "is in" } else { "was in" };
        let states = match (death, &current_calls[..]) {
            (Some(death), _) => {
                let site = death.step.site.as_ref().map(|site| format!(", in {site}"));
                vec![(format!("then {}{}", death.message, site.unwrap_or_default()), None)]
            }
            (None, []) => vec![(format!("{tense} no blocking MPI call"), None)],
            (None, calls) => calls
                .iter()
                .map(|it| (format!("{tense} {}", call_and_site(&it.step)), Some(it)))
                .collect(),
        };
        states
            .into_iter()
            .for_each(|(state, call)| alike.entry(state).or_default().push((at, call)));
    }
    let row = |(mut state, entries): (String, Vec<(usize, Option<&CurrentCall>)>)| {
        let mut ranks: Vec<u32> = entries.iter().map(|&(at, _)| processes[at].rank).collect();
        ranks.dedup();
        let calls: Vec<_> =
            entries.iter().filter_map(|&(at, it)| Some((processes[at].rank, it?))).collect();
        if ranks.len() > 1 {
            state = state.replacen("is in", "are in", usize::from(state.starts_with("is")));
            state = state.replacen("was in", "were in", usize::from(state.starts_with("was")));
        }
        let seconds = calls.iter().filter_map(|(_, call)| call.seconds).min();
        state.extend(seconds.map(|it| format!(", for {}", words::counted(it, "second"))));
        let waits_for = waiting.awaited_ranks(calls.iter().copied());
        Row { details: details(&calls, &waits_for), ranks, state, waits_for }
    };
    let mut rows: Vec<Row> = alike.into_iter().map(row).collect();
    rows.sort_by_key(|row| row.ranks[0]);
    rows
}

/// A line for each place that began operations, with the peers and tags of all these ranks.
fn details(calls: &[(u32, &CurrentCall)], waits_for: &[u32]) -> Vec<String> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for &(rank, call) in calls {
        for it in &call.operations {
            let origin = match it.step.identity() == call.step.identity() {
                true => String::new(),
                false => format!("{}: ", call_and_site(&it.step)),
            };
            alike.entry((it.part, origin, &it.communicator)).or_default().push((rank, it));
        }
    }
    let line = |((part, origin, communicator), all): (_, Vec<(u32, &Operation)>)| {
        let tags: BTreeSet<_> = all.iter().map(|(_, it)| it.tag).collect();
        let tag = |it: &Option<u32>| it.map_or("any tag".into(), |tag| format!("tag {tag}"));
        let tags = words::list_at_most(8, tags.iter().map(tag));
        match part {
            Part::Send => {
                format!("{origin}{}, with {tags}, on {communicator}", peers(&all, "sends to"))
            }
            Part::Receive => {
                format!("{origin}{}, with {tags}, on {communicator}", peers(&all, "receives from"))
            }
            Part::Collective => format!("{origin}a collective on {communicator}"),
            Part::Other => format!("{origin}its peers are not recorded"),
        }
    };
    let omitted = calls.iter().map(|(_, call)| call.omitted).max().filter(|&it| it > 0);
    let omitted = omitted.map(|it| format!("up to {it} more requests, which are not recorded"));
    let waits = (!waits_for.is_empty()).then(|| format!("waiting for {}", words::ranks(waits_for)));
    alike.into_iter().map(line).chain(omitted).chain(waits).collect()
}

/// As "each sends to rank 0" if all have the same peers, and otherwise rank by rank.
fn peers(all: &[(u32, &Operation)], verb: &str) -> String {
    let name = |&(_, it): &(u32, &Operation)| match (it.world_peer, it.peer) {
        (Some(rank), _) => format!("rank {rank}"),
        (None, Some(rank)) if it.is_on_world() => format!("rank {rank}"),
        (None, Some(rank)) => format!("that communicator's rank {rank}"),
        (None, None) => "any rank".into(),
    };
    let of_rank = |own: &[(u32, &Operation)]| {
        (own[0].0, words::list_at_most(8, own.iter().map(name).collect::<BTreeSet<_>>()))
    };
    let ranks: Vec<(u32, String)> = all.chunk_by(|a, b| a.0 == b.0).map(of_rank).collect();
    match &ranks[..] {
        [(_, peers), rest @ ..] if !rest.is_empty() && rest.iter().all(|(_, it)| it == peers) => {
            format!("each {verb} {peers}")
        }
        _ => words::list_at_most(
            4,
            ranks.iter().map(|(rank, it)| format!("rank {rank} {verb} {it}")),
        ),
    }
}
